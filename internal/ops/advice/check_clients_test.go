package advice

import (
	"slices"
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/ops/status"
	"github.com/keelq/keelq/internal/testkit"
)

// notes wants a healthy queue manager with one note for each text.
func (r *rig) notes(texts ...string) {
	r.Helper()
	r.healthy()
	if notes := r.diagnose().Notes; !slices.EqualFunc(notes, texts, strings.Contains) {
		r.Fatalf("got %q, want %q", notes, texts)
	}
}

func TestTheDefaultChannelIsShutByAccidentOrOnPurpose(t *testing.T) {
	for fix, notes := range [][]string{nil, {"shuts SYSTEM.DEF.AMQP"}} {
		trial(t, nil, func(r *rig) {
			testkit.Must(admin.New(r.Manager).Security().AddUser(r.Context(), admin.AddUserRequest{User: admin.User{Name: "o'neil", Admin: true, CertificateOnly: true}}))
			r.mqsc("SET CHLAUTH(SYSTEM.*) TYPE(ADDRESSMAP) ADDRESS(*) USERSRC(NOACCESS)\nSET CHLAUTH(*) TYPE(USERMAP) CLNTUSER('weaker') USERSRC(CHANNEL)")
			r.apply(r.finds("client-channel", Warning, "shuts SYSTEM.DEF.AMQP").Fixes[fix].Command)
			r.notes(notes...)
		})
	}
}

type tlsFiles struct {
	engine.Network
	own, authority bool
}

func (f *tlsFiles) Certificates() (own, authority bool) { return f.own, f.authority }
func (*tlsFiles) StopListener(string) bool              { return false }

func TestAChannelThatDemandsMoreTLSThanThereIs(t *testing.T) {
	files := &tlsFiles{}
	trial(t, func(c *engine.Config) { c.Network = files }, func(r *rig) {
		r.mqsc("DEFINE CHANNEL(APP) CHLTYPE(SVRCONN) SSLCIPH(ANY)")
		r.finds("client-channel", Warning, "APP")
		files.own = true
		r.apply(r.finds("client-channel", Warning, "APP").Fixes[1].Command)
		r.notes("APP is stopped")
		if all := status.Of(r.Manager).Report().Channels; len(all) != 1 || all[0].State != channel.Stopped {
			t.Errorf("the status has %+v", all)
		}
		files.authority = true
		r.mqsc("START CHANNEL(APP)")
		r.notes()
	})
}
