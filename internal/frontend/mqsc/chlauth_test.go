package mqsc

import (
	"fmt"
	"reflect"
	"strings"
	"sync"
	"testing"

	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/testkit"
)

func TestADumpRebuildsTheSameRules(t *testing.T) {
	q := start(t)
	q.must(t, "ALTER QMGR CHLAUTH(DISABLED)")
	for _, text := range hostileTexts {
		for _, r := range []admin.RuleRequest{
			{Profile: text, Type: "USERMAP", Attrs: map[string]string{"CLNTUSER": text, "MCAUSER": text, "DESCR": text, "CHCKCLNT": "REQDADM"}},
			{Profile: "*", Type: "BLOCKUSER", Users: []string{text}, Attrs: map[string]string{"CUSTOM": text, "WARN": "YES"}},
		} {
			_, _ = q.admin.Rules().Set(t.Context(), r) // what is refused need not be dumped
		}
	}
	var script strings.Builder
	testkit.Check(t, Dump(q.admin, &script, DumpOptions{}))
	rebuilt := start(t)
	rebuilt.must(t, script.String())
	q.must(t, script.String())
	every := admin.Query{Attrs: strings.Fields("TYPE CLNTUSER MCAUSER DESCR CUSTOM CHCKCLNT USERLIST USERSRC WARN")}
	got, want := testkit.Must(rebuilt.admin.Rules().List(admin.RuleQuery{}, every)), testkit.Must(q.admin.Rules().List(admin.RuleQuery{}, every))
	if len(want) < 4 || !reflect.DeepEqual(got, want) || !strings.Contains(script.String(), "CHLAUTH(DISABLED)") {
		t.Errorf("got %v\nwant %v\nfrom %s", got, want, &script)
	}
}

func TestChangesToOneListAtOnceAreAllKept(t *testing.T) {
	q := start(t)
	var all sync.WaitGroup
	for i := range 8 {
		all.Go(func() {
			for _, action := range strings.Fields("ADD REMOVE ADD REMOVE ADD") {
				_, err := q.admin.Rules().Set(t.Context(), admin.RuleRequest{Profile: "*", Type: "BLOCKUSER", Action: action, Users: []string{fmt.Sprint("user", i)}})
				testkit.Check(t, err)
			}
		})
	}
	all.Wait()
	if users := testkit.Must(q.admin.Rules().All())[0].Users(); len(users) != 8 {
		t.Errorf("the list has %v", users)
	}
}
