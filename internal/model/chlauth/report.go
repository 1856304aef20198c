package chlauth

import (
	"cmp"
	"fmt"

	"github.com/keelq/keelq/internal/base/errlog"
)

// RefusalID is that of the error log's entry for a caller that the rule keeps out.
func (r *Rule) RefusalID() string {
	return cmp.Or(map[Type]string{BlockUser: "AMQ9776E", BlockAddr: "KLQ0820E"}[r.Type], "AMQ9777E")
}

// Report logs the verdict's warnings and its refusal, each once in the limiter's window for one
// who. That describes the caller without its port, as in "user ann at 10.1.2.3 on channel APP".
func (v Verdict) Report(log *errlog.Limiter, who string) {
	for _, r := range v.Warnings {
		log.Record("WARN "+r.String()+who, errlog.Entry{
			ID: "KLQ0821W", Text: fmt.Sprintf("The rule %v would have refused %s, but has WARN(YES).", r, who),
			Action: "To put the rule in force, set it again with WARN(NO) ACTION(REPLACE).",
		})
	}
	if v.Refuses() {
		log.Record(v.Rule.String()+who, errlog.Entry{
			ID: v.Rule.RefusalID(), Text: fmt.Sprintf("The rule %v has refused %s.", v.Rule, who),
			Action: "If the caller should be admitted, change the rules with SET CHLAUTH. DISPLAY CHLAUTH with MATCH(RUNCHECK) tries them.",
		})
	}
}
