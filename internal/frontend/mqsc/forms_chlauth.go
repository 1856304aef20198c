package mqsc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/chlauth"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/admin"
)

var ruleView = view{
	id: "AMQ8878I", title: "Display channel authentication record details", noneID: "AMQ8884E", nameKey: "CHLAUTH", untyped: true, unsorted: true,
	always: []string{"TYPE"}, brief: strings.Fields("SSLPEER SSLCERTI ADDRESS CLNTUSER QMNAME ADDRLIST USERLIST MCAUSER USERSRC"),
	list: func(a *admin.Admin, s *statement, q admin.Query) ([]admin.Object, error) {
		return a.Rules().List(admin.RuleQuery{Type: s.given["TYPE"], Match: s.given["MATCH"]}, q)
	},
}

func ruleForms() []*form {
	types := strings.Join(admin.RuleFields.Find("TYPE").Keywords, " ")
	return []*form{
		{
			verb: "SET", object: "CHLAUTH", name: profileName, help: "Adds, changes or removes a rule that refuses callers or gives them a user's rights",
			options: slices.Concat(admin.Fields(chlauth.Attrs), admin.Fields{
				keywordOption("ACTION", "ADD REPLACE REMOVE REMOVEALL", "ADD, the default, makes a map or extends a list; REMOVEALL removes the profile's rules of that TYPE"),
			}),
			lists: []string{"USERLIST", "ADDRLIST"}, check: func(s *statement) error { return ruleRequest(s).Check() }, run: setRule,
		},
		{
			verb: "DISPLAY", object: "CHLAUTH", name: profileName, help: "Shows rules, the strongest first", shows: admin.RuleFields,
			options: admin.Fields{
				keywordOption("TYPE", "ALL "+types, "The type of rule to show"),
				keywordOption("MATCH", "GENERIC EXACT ALL RUNCHECK", "EXACT takes * as itself; ALL adds the generic profiles that cover the name; RUNCHECK tries a caller"),
				trialOption("ADDRESS", "its IP address"), trialOption("CLNTUSER", "the user it has logged in as"), trialOption("QMNAME", "its name, if it is a queue manager"),
				trialOption("SSLPEER", "the subject of its certificate"), trialOption("SSLCERTI", "the issuer of its certificate"),
			},
			check: checkRuleDisplay, run: displayRules,
		},
	}
}

func ruleRequest(s *statement) admin.RuleRequest {
	attrs := maps.Clone(s.given)
	maps.DeleteFunc(attrs, func(keyword, _ string) bool { return keyword == "ACTION" || s.listed[keyword] != nil })
	return admin.RuleRequest{
		Profile: s.objectName, Type: s.given["TYPE"], Action: s.given["ACTION"], Attrs: attrs, Users: s.listed["USERLIST"], Addresses: s.listed["ADDRLIST"],
	}
}

func setRule(ctx context.Context, a *admin.Admin, s *statement) (Result, error) {
	change, err := a.Rules().Set(ctx, ruleRequest(s))
	if id := map[reason.Code]string{reason.ObjectExists: "AMQ8883E", reason.UnknownObject: "AMQ8884E"}[reason.Of(err)]; id != "" {
		r := report(Failed, id, "%v", err)
		r.Reason = reason.Of(err)
		return r, nil
	}
	return changed("AMQ8877I", "Channel authentication record set", change, err)
}

func trialOption(name, help string) *object.Attr {
	return &object.Attr{Name: name, Max: admin.RuleFields.Find(name).Max, Help: "For the caller that RUNCHECK tries, " + help}
}

func trialRequest(s *statement) admin.TrialRequest {
	return admin.TrialRequest{
		Channel: s.objectName, Address: s.given["ADDRESS"], User: s.given["CLNTUSER"], Partner: s.given["QMNAME"], Subject: s.given["SSLPEER"], Issuer: s.given["SSLCERTI"],
	}
}

func checkRuleDisplay(s *statement) error {
	switch trial := trialRequest(s); {
	case s.given["MATCH"] == "RUNCHECK" && cmp.Or(s.given["TYPE"], "ALL") != "ALL":
		return reason.OptionsError.Errorf("MATCH(RUNCHECK) tries the rules of every type; leave out TYPE")
	case s.given["MATCH"] == "RUNCHECK":
		return trial.Check()
	case trial != admin.TrialRequest{Channel: s.objectName}:
		return reason.OptionsError.Errorf("only MATCH(RUNCHECK) takes a caller; add that or, to filter, write as in WHERE(ADDRESS EQ '*')")
	}
	return nil
}

func displayRules(ctx context.Context, a *admin.Admin, s *statement) (Result, error) {
	if err := checkRuleDisplay(s); err != nil {
		return Result{}, err
	} else if s.given["MATCH"] != "RUNCHECK" {
		return ruleView.run(ctx, a, s)
	}
	trial, err := a.Rules().Try(trialRequest(s), admin.Query{Where: s.where, Attrs: ruleView.columns(s)})
	if err != nil {
		return Result{}, err
	}
	r := report(OK, "AMQ9783I", "Channel will run using MCAUSER(%s)", quote(trial.User)) // scripts look for these very words
	if trial.Refusal != "" {
		r = report(OK, "KLQ0822I", "The caller would be refused: %s", trial.Refusal)
	}
	r = r.withWarnings(trial.Warnings)
	r.shown = append(ruleView.show(trial.Rules, s).shown, r.Text)
	r.Text, r.Objects = strings.Join(r.shown, ""), trial.Rules
	return r, nil
}

// dumpRules writes each rule so that it is the same whatever it was before.
func (d dumper) dumpRules(a *admin.Admin, name string) (count int, err error) {
	rules, err := a.Rules().All()
	if errors.Is(err, reason.NotAuthorized) {
		fmt.Fprintln(d.out, "* Only an administrator's dump has the channel authentication rules.")
		return 0, nil
	}
	for _, r := range rules {
		if admin.MatchName(cmp.Or(name, "*"), r.Profile) {
			fmt.Fprintln(d.out, chlauth.Edit{Action: chlauth.Replace, Given: r})
			count++
		}
	}
	return count, err
}
