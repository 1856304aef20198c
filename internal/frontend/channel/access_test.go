package channel

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/mqsc"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/testkit"
)

func grant(user, objectType, profile, rights string) string {
	return fmt.Sprintf("SET AUTHREC PROFILE('%s') OBJTYPE(%s) PRINCIPAL('%s') AUTHADD(%s)", profile, objectType, user, rights)
}

func loginAs(user string) string {
	return fmt.Sprintf("ALTER CHANNEL(A.B) USERID('%s') PASSWORD('%[1]s''s secret')", user)
}

func TestWhoMayCallAndWithWhoseRights(t *testing.T) {
	inEstate(t, func(e *estate, a, b *site) {
		b.addUser("branch", grant("branch", "QUEUE", "IN", "PUT"))
		b.addUser("operator", grant("operator", "CHANNEL", "A.*", "CTRL"))
		a.do(start)
		a.shows("A.B", "LASTERR(AMQ5540E")
		b.hasLogged("AMQ8077W")

		a.do("ALTER CHANNEL(A.B) USERID('branch') PASSWORD('wrong')")
		before := e.dialCount()
		pass(30 * time.Second)
		if a.shows("A.B", "LASTERR(AMQ5534E"); e.dialCount() > before+1 {
			t.Error("a wrong password is tried again before SHORTTMR")
		}
		b.hasLogged("AMQ5534W")

		a.do(loginAs("branch"))
		pass(5 * time.Second)
		a.shows("A.B", "LASTERR(AMQ9777E")
		b.hasLogged("AMQ9777E")

		a.do(loginAs("operator"))
		pass(5 * time.Second)
		a.Put("TO.B", "one")
		pass(time.Second)
		b.Holds(object.DeadLetterQueue, "one") // the caller may not put to IN

		b.do("ALTER CHANNEL(A.B) MCAUSER('branch')", "STOP CHANNEL(A.B) STATUS(INACTIVE)")
		crosses(a, b, "two")
		b.shows("A.B", "MCAUSER(branch)")
		b.do("DELETE AUTHREC PROFILE('A.*') OBJTYPE(CHANNEL) PRINCIPAL('operator')")
		b.shows("A.B", noStatus)
		a.do(loginAs("branch"))
		crosses(a, b, "three")

		if out := b.do("ALTER CHANNEL(A.B) MCAUSER(branch)").Text + b.do("ALTER CHANNEL(A.B) MCAUSER('branch')").Text; strings.Count(out, "is not a user") != 1 {
			t.Errorf("a name that has lost its case is not warned of once: %s", out)
		}
		a.do("ALTER CHANNEL(A.B) MCAUSER('nobody')", "STOP CHANNEL(A.B)")
		a.addUser("nobody", start)
		a.shows("A.B", retrying, "lacks the right GET")
	})
}

func TestTheRightToDefineAChannelReachesNoFurther(t *testing.T) {
	inEstate(t, func(_ *estate, a, _ *site) {
		a.addUser("eve", grant("eve", "CHANNEL", "**", "CRT,CHG,DSP"), grant("eve", "QUEUE", "OWN", "GET"))
		a.do(loginAs("branch"), "DEFINE CHANNEL(FETCH) CHLTYPE(RQSTR) CONNAME(B)", "DEFINE CHANNEL(AS.ROOT) CHLTYPE(RCVR) MCAUSER('root')")
		eve := a.admin().As(engine.Client{User: "eve"})
		for command, allowed := range map[string]bool{
			"DEFINE CHANNEL(E1) CHLTYPE(SDR) CONNAME(E) XMITQ(OWN)":       true,
			"DEFINE CHANNEL(E2) CHLTYPE(SDR) CONNAME(E) XMITQ(B)":         false,
			"DEFINE CHANNEL(E3) LIKE(A.B)":                                false,
			"DEFINE CHANNEL(E4) CHLTYPE(RQSTR) CONNAME(E)":                false,
			"DEFINE CHANNEL(E5) CHLTYPE(RQSTR) CONNAME(E) MCAUSER('eve')": true,
			"DEFINE CHANNEL(E6) CHLTYPE(RCVR) MCAUSER('root')":            false,
			"DEFINE CHANNEL(E7) LIKE(AS.ROOT)":                            false,
			"DEFINE CHANNEL(E8) CHLTYPE(RCVR)":                            true,
			"ALTER CHANNEL(A.B) CONNAME(E) PASSWORD('x')":                 false,
			"ALTER CHANNEL(FETCH) CONNAME(E)":                             false,
			"ALTER CHANNEL(A.B) BATCHSZ(10)":                              true,
			start:                                                         false,
			"PING CHANNEL(A.B)":                                           false,
			"RESET CHANNEL(A.B)":                                          false,
		} {
			if r := a.run(eve, command); allowed && r.Outcome != mqsc.OK || !allowed && r.ID != "AMQ8135E" {
				t.Errorf("%s\n%s", command, r.Text)
			}
		}
		for _, entry := range a.ErrorLog.Find("") {
			if strings.Contains(fmt.Sprint(entry.Text, entry.Explanation), "secret") {
				t.Errorf("the error log has a password: %v", entry)
			}
		}
	})
}

func TestTLS(t *testing.T) {
	inEstate(t, func(_ *estate, a, b *site) {
		a.cert, b.cert = nil, []tls.Certificate{testkit.SelfSigned("hq")}
		b.do("ALTER CHANNEL(A.B) SSLCIPH(ANY_TLS13) SSLPEER('CN=branch*')")
		trusting := func(cert []tls.Certificate) *x509.CertPool {
			pool := x509.NewCertPool()
			pool.AddCert(cert[0].Leaf)
			return pool
		}
		const ping = "PING CHANNEL(A.B)"
		a.fails(ping, "AMQ9639E")
		a.do("ALTER CHANNEL(A.B) SSLCIPH(ANY_TLS12_OR_HIGHER)")
		a.fails(ping, "AMQ9633E")
		a.trusted = trusting(b.cert)
		a.fails(ping, "AMQ9633E") // the certificate does not name the host
		a.do("ALTER CHANNEL(A.B) SSLPEER('CN=other')")
		a.fails(ping, "AMQ9636E")
		a.do("ALTER CHANNEL(A.B) SSLPEER('cn=HQ')")
		a.fails(ping, "AMQ9637E")
		b.hasLogged("AMQ9637E")

		a.cert = []tls.Certificate{testkit.SelfSigned("shop")}
		b.trusted = trusting([]tls.Certificate{testkit.SelfSigned("shop")})
		a.fails(ping, "AMQ9665E")
		b.trusted = trusting(a.cert)
		a.fails(ping, "AMQ9636E")
		a.cert = []tls.Certificate{testkit.SelfSigned("branch-7")}
		b.trusted = trusting(a.cert)
		b.addUser("branch-7", grant("branch-7", "QUEUE", "IN", "PUT"), "ALTER CHANNEL(A.B) MCAUSER('branch-7')")
		a.do(start)
		crosses(a, b, "one")
		a.shows("A.B", "SSLPEER(CN=hq)")
		b.shows("A.B", "SSLPEER(CN=branch-7)")
	})
}
