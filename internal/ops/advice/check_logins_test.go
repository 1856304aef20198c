package advice

import (
	"testing"

	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/ops/status"
	"github.com/keelq/keelq/internal/testkit"
)

func TestDefinitionsThatMakeEveryoneAnAdministrator(t *testing.T) {
	trial(t, nil, func(r *rig) {
		testkit.Must(admin.New(r.Manager).Security().AddUser(r.Context(), admin.AddUserRequest{User: admin.User{Name: "root", Admin: true, CertificateOnly: true}}))
		r.mqsc("DEFINE CHANNEL(X) CHLTYPE(SVRCONN) MCAUSER('root')\nDEFINE CHANNEL(IBM) CHLTYPE(SVRCONN) MCAUSER('mqm')")
		for _, command := range []string{"ALTER QMGR CONNAUTH(' ')", "SET CHLAUTH(*) TYPE(ADDRESSMAP) ADDRESS('10.*') MCAUSER('root')"} {
			r.healthy()
			r.mqsc(command)
			if d := Diagnose(r.Context(), status.For(r.Manager, func(d *object.Def) bool { return d.Kind != object.ChlAuth })); len(d.Findings) > 0 {
				t.Errorf("an ordinary user is told: %v", d.Findings)
			}
			r.apply(r.finds("access", Warning, "administrator").Fixes[0].Command)
		}
		r.healthy()
	})
}
