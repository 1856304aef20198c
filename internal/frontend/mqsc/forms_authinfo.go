package mqsc

import (
	"slices"

	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/admin"
)

func authInfoForms() []*form {
	d := definable{object.AuthInfo, "a way to check logins", "Authentication information object", "AMQ8563I", "AMQ8567I", "AMQ8564I"}
	return []*form{
		d.defineForm(), d.alterForm(), d.deleteForm(),
		{
			verb: "DISPLAY", object: "AUTHINFO", name: genericName, help: "Shows the ways to check logins", shows: admin.FieldsOf(object.AuthInfo),
			options: admin.Fields{keywordOption("AUTHTYPE", "ALL CRLLDAP IDPWLDAP IDPWOS OCSP", "The type to show")},
			run: view{
				id: "AMQ8566I", title: "Authentication information details", nameKey: "AUTHINFO", untyped: true,
				always: []string{"AUTHTYPE"}, list: listAuthInfos,
			}.run,
		},
	}
}

func listAuthInfos(a *admin.Admin, s *statement, q admin.Query) ([]admin.Object, error) {
	objects, err := a.List([]object.Kind{object.AuthInfo}, q)
	if wanted := s.given["AUTHTYPE"]; wanted != "" && wanted != "ALL" {
		objects = slices.DeleteFunc(objects, func(o admin.Object) bool { return o.Attrs["AUTHTYPE"] != wanted })
	}
	return objects, err
}
