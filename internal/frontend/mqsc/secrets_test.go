package mqsc

import (
	"strings"
	"testing"
)

func TestNoOutputHasAPassword(t *testing.T) {
	q := start(t)
	const define = "DEFINE CHANNEL(C) CHLTYPE(SDR) CONNAME(H) XMITQ(Q) REPLACE USERID(U) "
	for _, script := range []string{
		define + "PASSWORD('hunter2')", define + "password ( hunter2 )", define + "PASSWORD(E'hunter2\\q')", define + "PASSWORD('it''s hunter2') NOSUCH",
		define + "PASSWORD('it's hunter2')", define + "PASSWORD('a')hunter2", define + "PASSWORD(a hunter2)", define + "PASSWORD('hunter2",
		define + "PASWORD('hunter2')", define + "PASSWORD=hunter2", define + "PASSWORD 'hunter2'", define + "PASSWORD(\"hunter2\")",
		define + "PASS+\n  WORD(+\n'hunter2+\n* a comment\n hunter2') NOSUCH", define + "PASSWORD('-\n  hunter2') PASSWORD('hunter2')",
		define + "DESCR('it's') PASSWORD('hunter2')", define + "NOSUCH PASSWORD('hunter2'); * PASSWORD('hunter2')", "* " + define + "PASSWORD('hunter2')",
		define + "PASSWORD hunter2", define + "password hunter2 DESCR(X)", "ALTER CHANNEL(C) CONNAME('amqp://u:hunter2@h:5672')",
		"ALTER AUTHINFO(A) LDAPPWD hunter2", "ALTER AUTHINFO(A) LDAPPW('hunter2')", "ALTER AUTHINFO(A) LDAPPASSWORD('hunter2')",
		"DISPLAY AUTHINFO(*) WHERE(LDAPPWD EQ 'hunter2')", "DISPLAY CHANNEL(*) WHERE(PASSWORD LK 'hunter2*')",
		"DEFINE CHANNEL(C) CHLTYPE(CLUSSDR) PASSWORD('hunter2')", define + "PASSWORD('" + strings.Repeat("hunter2", 200) + "')",
	} {
		for _, o := range []Options{{}, {JSON: true}, {SkipUnsupported: true}, {SkipUnsupported: true, JSON: true}} {
			if out, _ := runScript(q.exec, script, o); strings.Contains(strings.ToLower(out), "hunter") {
				t.Errorf("%q gives\n%s", script, out)
			}
		}
	}
	const harmless = "DEFINE QLOCAL(PASSWORD.RESET) DESCR('Resets a password') PASSWORD(' ')"
	if got := HideSecrets(harmless); got != harmless {
		t.Errorf("got %s", got)
	}
}
