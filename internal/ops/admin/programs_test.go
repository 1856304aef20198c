package admin

import (
	"testing"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

func TestNoRightToDefineIsOneToRunAProgram(t *testing.T) {
	r, ctx := enginetest.Open(t), t.Context()
	r.Define(object.User, "ada")
	r.Define(object.Service, "S")
	r.Define(object.Process, "P")
	r.Define(object.QLocal, "Q", "INITQ=INIT", "PROCESS=P")
	grant := func(on auth.Type, profile string, rights auth.Rights) {
		record := auth.Record{Type: on, Profile: profile, Entity: auth.Entity{Name: "ada"}, Rights: rights}
		r.Must(r.Manager.Define(ctx, object.AuthRec, record.ObjectName(), func(*object.Def) (map[string]string, error) { return record.Attrs(), nil }))
	}
	ada := New(r.Manager).As(engine.Client{User: "ada"})
	alter := func(kind object.Kind, name string, values attrs) error {
		return errorOf(ada.Alter(ctx, AlterRequest{Kind: kind, Name: name, Attrs: values}))
	}
	grant(auth.QMgr, auth.Self, auth.Connect)
	grant(auth.Queue, "Q", auth.Change)
	r.Must(alter(object.QLocal, "Q", attrs{"TRIGGER": "YES", "TRIGDPTH": "5"}))
	for _, values := range []attrs{{"INITQ": "OTHER"}, {"PROCESS": "OTHER"}, {"TRIGDATA": "x"}, {"USAGE": "XMITQ"}} {
		r.WantReason(alter(object.QLocal, "Q", values), reason.NotAuthorized)
	}
	grant(auth.Queue, "OTHER", auth.Put)
	testkit.WantError(t, alter(object.QLocal, "Q", attrs{"INITQ": "OTHER"}), "CHG on process P")
	r.WantReason(ada.Services().StartService(ServiceRequest{Name: "S"}), reason.NotAuthorized)

	all := testkit.Must(auth.ParseRights([]string{"ALL", "CRT"}))
	for kind, name := range map[object.Kind]string{object.Process: "P", object.Service: "S"} {
		grant(auth.Type(kind.String()), "**", all)
		testkit.WantError(t, errorOf(ada.Define(ctx, DefineRequest{Kind: kind, Name: "NEW"})), "not an administrator")
		testkit.WantError(t, errorOf(ada.Define(ctx, DefineRequest{Kind: kind, Name: name, Replace: true})), "not an administrator")
		testkit.WantError(t, alter(kind, name, nil), "not an administrator")
	}
	r.Must(alter(object.QLocal, "Q", attrs{"INITQ": "OTHER"}))
	testkit.WantError(t, ada.Services().StartService(ServiceRequest{Name: "S"}), "embedded")
}
