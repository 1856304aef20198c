package mqsc

import (
	"strings"
	"testing"
)

func TestSkippingDropsNothingThatIsSupported(t *testing.T) {
	for _, c := range []struct {
		script string
		exit   int
		says   string
		// then is run afterwards, and must print shows.
		then, shows string
	}{
		{"ALTER QMGR DEADQ(D) SSLCRLNL(X)", ExitOK, "line 1: only SSLCRLNL of ALTER QMGR", "DIS QMGR DEADQ SSLCRLNL", "SSLCRLNL( )"},
		{"ALTER QMGR SSLFIPS(YES) +\n DESCR('é SSLCRLNL(X)'),SUITEB(128_BIT,192_BIT) +\n MAXHANDS(7) keyrpwd('a') ; * done", ExitOK,
			"only SSLFIPS, SUITEB, KEYRPWD of", "DIS QMGR DESCR", "DESCR(é SSLCRLNL(X))"},
		{"ALTER QMGR SSLCRLNL(X) DEADQ(D) SSLFIPS(NO)", ExitOK, "only SSLCRLNL of", "DIS QMGR DEADQ", "DEADQ(D)"},
		{"ALTER QMGR SSLCRLNL(X) FORCE", ExitOK, "line 1: ALTER QMGR", "", ""},
		{"ALTER QMGR SSLCRLNL(X) DEADQ(D) LOGGEREV(ENABLED)", ExitFailed, "AMQ8518E", "DIS QMGR DEADQ", "DEADQ( )"},

		{"DISPLAY QMGR VERSION MAXHANDS PLATFORM", ExitOK, "MAXHANDS(256)", "", ""},
		{"DISPLAY QMGR VERSION", ExitOK, "VERSION(09040000)", "", ""},
		// Without its condition, it would show other rows.
		{"DISPLAY QUEUE(*) CURDEPTH WHERE(QMID EQ X)", ExitOK, "line 1: DISPLAY QUEUE", "", ""},
		{"DISPLAY CONN(*) USERID EXTCONN(01)", ExitOK, "line 1: DISPLAY CONN", "", ""},

		{"DEFINE LISTENER(L) TRPTYPE(SPX) CONTROL(QMGR)", ExitOK, "line 1: DEFINE LISTENER", "DIS LISTENER(L)", "AMQ8147E"},
		{"STOP CONN(01) EXTCONN(02)", ExitFailed, "cannot be skipped", "", ""},
		{"RESET QMGR TYPE(PUBSUB) CHILD(QM2)", ExitOK, "line 1: RESET QMGR", "", ""},
		// keelq has these, and this queue manager could not do them.
		{"RESET QMGR TYPE(ADVANCELOG)", ExitFailed, "only a linear log", "", ""},
		{"DEFINE LISTENER(L) TRPTYPE(TCP) PORT(1414)\nSTART LISTENER(L)", ExitFailed, "embedded", "", ""},
	} {
		t.Run(c.script, func(t *testing.T) {
			q := start(t)
			if out, exit := runScript(q.exec, c.script, Options{NoEcho: true, SkipUnsupported: true}); exit != c.exit || !strings.Contains(out, c.says) {
				t.Errorf("exit code %d, want %d and %q:\n%s", exit, c.exit, c.says, out)
			}
			if out, _ := runScript(q.exec, c.then, Options{NoEcho: true}); !strings.Contains(out, c.shows) {
				t.Errorf("want %q:\n%s", c.shows, out)
			}
		})
	}
}

func TestWithoutSkippingACommandIsWholeOrNothing(t *testing.T) {
	q := start(t)
	out, exit := runScript(q.exec, "ALTER QMGR DEADQ(D) SSLCRLNL(X)\nDISPLAY QMGR DEADQ", Options{NoEcho: true})
	if exit != ExitFailed || !strings.Contains(out, "DEADQ( )") {
		t.Errorf("exit code %d:\n%s", exit, out)
	}
}
