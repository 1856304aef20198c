package rest

import (
	"strings"

	"github.com/keelq/keelq/internal/ops/admin"
)

func listUsers(a *admin.Admin, _ admin.Query) (rows []admin.Object, err error) {
	users, err := a.Security().Users()
	for _, u := range users {
		attrs := map[string]any{"groups": append([]string{}, u.Groups...), "admin": u.Admin, "certificateOnly": u.CertificateOnly}
		rows = append(rows, admin.Object{Type: "USER", Name: u.Name, Attrs: attrs})
	}
	return rows, err
}

func addUser(c *call, request admin.AddUserRequest) error {
	return c.created(c.admin().Security().AddUser(c.ctx(), request))
}

type newPassword struct {
	Password string `json:"password"`
}

func setPassword(c *call, request newPassword) error {
	change, err := c.admin().Security().SetPassword(c.ctx(), admin.PasswordRequest{Name: c.name(), Password: request.Password})
	if change.Warnings != nil {
		return c.result(change, err)
	}
	return c.done(err)
}

func (c *call) authRecRequest() admin.AuthRecRequest {
	q := c.query
	return admin.AuthRecRequest{ObjectType: strings.ToUpper(q.Get("objectType")), Profile: q.Get("profile"), Principals: q["principal"], Groups: q["group"]}
}

func listAuthRecs(c *call) error {
	q := c.query
	which := admin.AuthRecQuery{ObjectType: strings.ToUpper(q.Get("objectType")), Profile: q.Get("profile"), Principal: q.Get("principal"), Group: q.Get("group")}
	return paged(func(a *admin.Admin, q admin.Query) ([]admin.Object, error) { return a.Security().AuthRecs(which, q) })(c)
}

func setAuthRec(c *call, request admin.AuthRecRequest) error {
	return c.result(c.admin().Security().SetAuthRec(c.ctx(), request))
}

func deleteAuthRec(c *call) error {
	return c.done(c.admin().Security().DeleteAuthRec(c.ctx(), c.authRecRequest()))
}

func listRules(c *call) error {
	which := admin.RuleQuery{Type: c.query.Get("ruleType"), Match: c.query.Get("match")}
	return paged(func(a *admin.Admin, q admin.Query) ([]admin.Object, error) { return a.Rules().List(which, q) })(c)
}

func setRule(c *call, request admin.RuleRequest) error {
	return c.result(c.admin().Rules().Set(c.ctx(), request))
}

func listRights(c *call) error {
	return paged(func(a *admin.Admin, q admin.Query) ([]admin.Object, error) {
		return a.Security().EntityRights(c.ctx(), c.authRecRequest(), q)
	})(c)
}
