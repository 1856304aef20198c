package mqsc

import (
	"context"
	"fmt"
	"strings"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/admin"
)

func logForms() []*form {
	archived := func(help string) *object.Attr {
		return &object.Attr{Name: "ARCHIVED", Type: object.String, Max: 48, Help: help}
	}
	return []*form{
		{
			verb: "SET", object: "LOG", help: "Says that an extent has been archived, under LogManagement=Archive",
			options: admin.Fields{archived("The extent, such as S0000012.LOG")},
			lacks:   strings.Fields("COMPLOG DEALLCT DEFAULT MAXARCH MAXCNOFF MAXRTU WRTHRSH ZHYLINK ZHYWRITE"), // of z/OS
			run: func(ctx context.Context, a *admin.Admin, s *statement) (Result, error) {
				return markArchived(ctx, a, s, false)
			},
		},
		{
			verb: "RESET", object: "QMGR", help: "Manages the extents of the log, or ends the statistics interval",
			options: admin.Fields{
				keywordOption("TYPE", "ADVANCELOG ARCHLOG REDUCELOG STATISTICS PUBSUB",
					"ADVANCELOG moves on to the next extent; ARCHLOG marks extents as archived; REDUCELOG removes spare ones; STATISTICS writes the queue statistics now. PUBSUB is not supported"),
				archived("With ARCHLOG: this extent and all before it have been archived"),
				keywordOption("REDUCE", "AUTO MAX ONE", "With REDUCELOG: ONE removes one spare extent; AUTO and MAX both remove all"),
			},
			lacks: []string{"CHILD", "PARENT"},
			check: checkResetType,
			run:   resetQMgr,
		},
	}
}

func markArchived(ctx context.Context, a *admin.Admin, s *statement, through bool) (Result, error) {
	extent := s.given["ARCHIVED"]
	if extent == "" {
		return Result{}, reason.OptionsError.Errorf("%s needs the extent, as in ARCHIVED(S0000012.LOG); DISPLAY QMSTATUS ARCHLOG shows the oldest that waits", s.form)
	}
	text := "Extent " + extent + " is marked as archived"
	if through {
		text = "The extents up to " + extent + " are marked as archived"
	}
	return done(idLogChanged, text, a.Log().MarkArchived(ctx, extent, through))
}

func checkResetType(s *statement) error {
	if kind := s.given["TYPE"]; kind == "PUBSUB" {
		return reason.NotSupported.Errorf("RESET QMGR TYPE(%s): there are no hierarchies. Nothing was done", kind)
	}
	return nil
}

func resetQMgr(ctx context.Context, a *admin.Admin, s *statement) (Result, error) {
	kind := s.given["TYPE"]
	for keyword, goesWith := range map[string]string{"ARCHIVED": "ARCHLOG", "REDUCE": "REDUCELOG"} {
		if _, given := s.given[keyword]; given && kind != goesWith {
			return Result{}, reason.OptionsError.Errorf("ARCHIVED goes only with TYPE(ARCHLOG), and REDUCE only with TYPE(REDUCELOG)")
		}
	}
	switch {
	case kind == "":
		return Result{}, reason.OptionsError.Errorf("RESET QMGR needs TYPE(ADVANCELOG), TYPE(ARCHLOG), TYPE(REDUCELOG) or TYPE(STATISTICS)")
	case kind == "ADVANCELOG":
		return done(idLogChanged, "The log has moved on to its next extent", a.Log().AdvanceLog(ctx))
	case kind == "STATISTICS":
		return done("AMQ8649I", "The statistics interval has ended", a.WriteStatistics(ctx))
	case kind == "ARCHLOG":
		return markArchived(ctx, a, s, true)
	case kind != "REDUCELOG":
		return Result{}, checkResetType(s)
	}
	removed, err := a.Log().ReduceLog(ctx, s.given["REDUCE"] == "ONE")
	return done(idLogChanged, fmt.Sprintf("The log is reduced; extents removed: %d", removed), err)
}
