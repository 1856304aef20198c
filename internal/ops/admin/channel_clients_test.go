package admin

import (
	"strings"
	"testing"
	"testing/synctest"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

func TestAClientChannelStopsAndStartsOnAFullDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := enginetest.New(t)
		a, client := New(r.Manager), engine.Client{Channel: object.DefaultClientChannel}
		request := ChannelRequest{Name: client.Channel}
		testkit.Must(a.Define(t.Context(), DefineRequest{Kind: object.QLocal, Name: "FULL"}))
		r.FillDisk("FULL", strings.Repeat("x", 50_000))
		session := testkit.Must(r.Connect(client))
		testkit.Must(a.Channels().StopChannel(t.Context(), StopChannelRequest{ChannelRequest: request}))
		testkit.WantReason(t, session.Err(), reason.ConnectionBroken)
		testkit.WantReason(t, errorOf(r.Connect(client)), reason.ChannelNotAvailable)
		testkit.Must(a.Channels().StartChannel(t.Context(), request))
		testkit.Must(r.Connect(client))
	})
}

func TestOnlyAnAdministratorHandsOutIBMsAdministrator(t *testing.T) {
	a := start(t)
	testkit.Must(a.Security().AddUser(t.Context(), AddUserRequest{User: User{Name: "ada"}, Password: "x"}))
	for _, record := range []auth.Record{
		{Type: auth.QMgr, Profile: auth.Self, Entity: auth.Entity{Name: "mqm"}, Rights: auth.Connect},
		{Type: auth.Channel, Profile: "**", Entity: auth.Entity{Name: "mqm"}, Rights: auth.Create},
	} {
		testkit.Check(t, a.m.Define(t.Context(), object.AuthRec, record.ObjectName(), func(*object.Def) (attrs, error) { return record.Attrs(), nil }))
	}
	outsider := a.As(engine.Client{User: "mqm", Outside: &auth.Outside{}})
	define := func(name string, given attrs) error {
		return errorOf(outsider.Define(t.Context(), DefineRequest{Kind: object.Channel, Name: name, Attrs: given}))
	}
	testkit.Check(t, define("PLAIN", attrs{"CHLTYPE": "AMQP"}))
	testkit.WantReason(t, define("ROOT", attrs{"CHLTYPE": "AMQP", "MCAUSER": "mqm"}), reason.NotAuthorized)
	testkit.WantReason(t, define("PORT", attrs{"CHLTYPE": "AMQP", "PORT": "5673"}), reason.NotAuthorized)
}
