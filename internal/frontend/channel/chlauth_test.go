package channel

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/testkit"
)

func TestARefusedPartnerKeepsItsMessages(t *testing.T) {
	inEstate(t, func(_ *estate, a, b *site) {
		const rule = "CHLAUTH('A.*') TYPE(QMGRMAP) QMNAME('A')"
		b.do("SET CHLAUTH(A.B) TYPE(ADDRESSMAP) ADDRESS(*) USERSRC(NOACCESS) WARN(YES)", "SET "+rule+" USERSRC(NOACCESS)", "SET CHLAUTH(*) TYPE(BLOCKUSER) USERLIST(*MQADMIN)")
		a.Put("TO.B", "one")
		a.do("ALTER CHANNEL(A.B) SHORTTMR(1) SHORTRTY(100)", start)
		pass(20 * time.Second)
		a.shows("A.B", retrying, "LASTERR(AMQ9777E", "a CHLAUTH rule on B refuses")
		if b.logged("AMQ9777E") != 1 || b.logged("KLQ0821W") != 1 || !strings.Contains(b.ErrorLog.Find("AMQ9777E")[0].Text, rule) {
			t.Errorf("the rules are not each named once: %v", b.ErrorLog.Find(""))
		}
		b.do("SET " + rule + " ACTION(REMOVE)")
		pass(5 * time.Second)
		b.Same(b.Drain("IN"), "one")

		b.do("SET " + rule + " USERSRC(NOACCESS)")
		crosses(a, b, "two") // it is running already
	})
}

func TestAMapGivesRightsAndNeverStandsInForALogin(t *testing.T) {
	for _, c := range []struct {
		login, rule string
		admitted    bool
	}{
		{"", "TYPE(QMGRMAP) QMNAME(A)", false}, {"", "TYPE(ADDRESSMAP) ADDRESS(*)", false},
		{"other", "TYPE(QMGRMAP) QMNAME(A)", false}, {"other", "TYPE(ADDRESSMAP) ADDRESS(*)", false},
		{"shared", "TYPE(QMGRMAP) QMNAME(A)", false}, {"shared", "TYPE(ADDRESSMAP) ADDRESS(*)", true},
		{"branch", "TYPE(QMGRMAP) QMNAME(A)", true}, {"branch", "TYPE(QMGRMAP) QMNAME(C)", false},
		{"branch", "TYPE(USERMAP) CLNTUSER('branch')", false}, {"operator", "TYPE(QMGRMAP) QMNAME(A)", true},
	} {
		t.Run(c.login+" "+c.rule, func(t *testing.T) {
			inEstate(t, func(_ *estate, a, b *site) {
				b.addUser("branch", grant("branch", "QUEUE", "IN", "PUT"), "ALTER CHANNEL(A.B) MCAUSER('shared')", "SET CHLAUTH(A.B) "+c.rule+" MCAUSER('branch')")
				if c.login != "" {
					a.do(loginAs(c.login))
				}
				if c.login != "" && c.login != "branch" {
					b.addUser(c.login, grant("operator", "CHANNEL", "A.B", "CTRL"))
				}
				if c.login != "" {
					said := b.do(fmt.Sprintf("DISPLAY CHLAUTH(A.B) MATCH(RUNCHECK) ADDRESS('::1') QMNAME(A) CLNTUSER('%s')", c.login)).Text
					if strings.Contains(said, "will run using MCAUSER('branch')") != c.admitted {
						t.Errorf("RUNCHECK says %s", said)
					}
				}
				if a.do(start); !c.admitted {
					a.shows("A.B", retrying)
					return
				}
				crosses(a, b, "one")
				b.shows("A.B", "MCAUSER(branch)")
				b.do("DELETE AUTHREC PROFILE(IN) OBJTYPE(QUEUE) PRINCIPAL('branch')")
				a.Put("TO.B", "two")
				pass(time.Second)
				b.Holds(object.DeadLetterQueue, "two")
			})
		})
	}
}

func TestAMappedCertificateIsAPartnersLogin(t *testing.T) {
	inEstate(t, func(_ *estate, a, b *site) {
		a.cert, b.cert = []tls.Certificate{testkit.SelfSigned("shop-7")}, []tls.Certificate{testkit.SelfSigned("hq")}
		a.trusted, b.trusted = x509.NewCertPool(), x509.NewCertPool()
		a.trusted.AddCert(b.cert[0].Leaf)
		b.trusted.AddCert(a.cert[0].Leaf)
		a.do("ALTER CHANNEL(A.B) SSLCIPH(ANY_TLS13) SSLPEER('CN=hq')")
		b.addUser("somebody", "SET CHLAUTH(OTHER) TYPE(SSLPEERMAP) SSLPEER('CN=shop*') MCAUSER('shops')", grant("shops", "QUEUE", "IN", "PUT"))
		const ping = "PING CHANNEL(A.B)"
		a.fails(ping, "AMQ9777E")
		b.do("SET CHLAUTH(A.B) TYPE(SSLPEERMAP) SSLPEER('CN=shop*') SSLCERTI('CN=another') MCAUSER('shops')")
		a.fails(ping, "AMQ9777E")
		b.do("SET CHLAUTH(A.B) TYPE(SSLPEERMAP) SSLPEER('CN=shop*') SSLCERTI('CN=shop-7') MCAUSER('shops')")
		a.fails(ping, "AMQ9777E") // shops may not connect
		b.do("SET AUTHREC OBJTYPE(QMGR) PRINCIPAL('shops') AUTHADD(CONNECT)")
		a.do(start)
		crosses(a, b, "one")
		b.shows("A.B", "MCAUSER(shops)")
	})
}

func TestAPartnerIsNoAdministratorByItsNameOrAddress(t *testing.T) {
	for _, rule := range []string{"TYPE(QMGRMAP) QMNAME(A)", "TYPE(ADDRESSMAP) ADDRESS(*)"} {
		inEstate(t, func(_ *estate, a, b *site) {
			b.addUser("branch", grant("branch", "QUEUE", "IN", "PUT"), grant("branch", "CHANNEL", "A.B", "CTRL"), "SET CHLAUTH(A.B) "+rule+" MCAUSER('mqm')")
			a.do(loginAs("branch"), start)
			crosses(a, b, "one")
			b.shows("A.B", "MCAUSER(branch)")
		})
	}
}
