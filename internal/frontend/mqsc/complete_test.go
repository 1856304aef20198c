package mqsc

import (
	"slices"
	"strings"
	"testing"
)

func TestCompletion(t *testing.T) {
	q := start(t)
	q.must(t, "DEF QL(ORDERS)\nDEF QL('orders eu')\nDEF QA(ORDERS.IN)\n")
	for typed, want := range map[string][]string{
		"de":                           {"define ", "delete "},
		"DIS QM":                       {"DIS QMGR ", "DIS QMODEL(", "DIS QMSTATUS "},
		"DEF QL(A) MAXD":               {"DEF QL(A) MAXDEPTH("},
		"DEF QL(A) nosh":               {"DEF QL(A) noshare "},
		"DIS QL(A) MAXD":               {"DIS QL(A) MAXDEPTH "},
		"ALTER QL(A) PUT(D":            {"ALTER QL(A) PUT(DISABLED) "},
		"clear ql(or":                  {"clear ql(ORDERS) ", "clear ql('orders eu') "},
		"DIS QS('orders e":             {"DIS QS('orders eu') "},
		"ALTER QMGR DEADQ(ORDERS.":     {"ALTER QMGR DEADQ(ORDERS.IN) "},
		"DIS Q(*) WHERE(CURD":          {"DIS Q(*) WHERE(CURDEPTH "},
		"HELP DEFINE TO":               {"HELP DEFINE TOPIC("},
		"DEFINE COMMINFO(A) NAM":       nil,
		"DEFINE QL(A) DESCR('one MAXD": nil,
	} {
		start, got := Complete(t.Context(), q.exec, typed)
		for i := range got {
			got[i] = typed[:start] + got[i]
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: got %s", typed, strings.Join(got, "|"))
		}
	}
}
