package chlauth

import (
	"fmt"

	"github.com/keelq/keelq/internal/base/errlog"
)

// Refusal is the error log's entry for a caller that the rule keeps out. who describes the caller,
// as in "user ann at 10.1.2.3 on channel APP".
func (r *Rule) Refusal(who string) errlog.Entry {
	e := errlog.Entry{
		ID: "AMQ9777E", Text: fmt.Sprintf("The rule %v has refused %s.", r, who),
		Action: "If the caller should be admitted, change the rules with SET CHLAUTH. DISPLAY CHLAUTH with MATCH(RUNCHECK) tries them.",
	}
	switch r.Type {
	case BlockUser:
		e.ID = "AMQ9776E"
	case BlockAddr:
		e.ID = "KLQ0820E"
	default:
	}
	return e
}

// Report logs the verdict's warnings and its refusal, each once in the limiter's window for one
// who, which should therefore have no port.
func (v Verdict) Report(log *errlog.Limiter, who string) {
	for _, r := range v.Warnings {
		log.Record(r.String()+who, errlog.Entry{
			ID: "KLQ0821W", Text: fmt.Sprintf("The rule %v would have refused %s, but has WARN(YES).", r, who),
			Action: "To put the rule in force, set it again with WARN(NO) ACTION(REPLACE).",
		})
	}
	if v.Refuses() {
		log.Record(v.Rule.String()+who, v.Rule.Refusal(who))
	}
}
