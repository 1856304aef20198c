package mqsc

import (
	"fmt"
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

func TestNothingStartsAChannelThatHasAnExit(t *testing.T) {
	q := startSealed(t)
	q.must(t, `DEFINE CHANNEL(OPEN) CHLTYPE(RCVR)
		DEFINE CHANNEL(IN) CHLTYPE(RCVR) SCYEXIT('check(It)')
		DEFINE CHANNEL(COPY) CHLTYPE(RCVR) LIKE(IN)
		DEFINE CHANNEL(CLIENTS) CHLTYPE(SVRCONN) SCYEXIT('check(It)')
		DEFINE CHANNEL(OUT) CHLTYPE(SDR) XMITQ(X) CONNAME('localhost') TRPTYPE(LU62)`)
	for _, name := range strings.Fields("IN COPY CLIENTS OUT") {
		for _, command := range []string{"START CHANNEL(%s)", "STOP CHANNEL(%s) STATUS(INACTIVE)", "PING CHANNEL(%s)"} {
			if out, code := runScript(q.exec, fmt.Sprintf(command, name), Options{}); code != ExitFailed {
				t.Errorf("exit code %d:\n%s", code, out)
			}
		}
		if out, _ := runScript(q.exec, "DISPLAY CHSTATUS("+name+")", Options{}); !strings.Contains(out, "STATUS(STOPPED)") {
			t.Error(out)
		}
	}
	if out, code := runScript(q.exec, "ALTER CHANNEL(OPEN) CHLTYPE(RCVR) SCYEXIT('check(It)')", Options{}); code != ExitFailed {
		t.Errorf("a channel in use has gained an exit:\n%s", out)
	}
	q.must(t, "ALTER CHANNEL(IN) CHLTYPE(RCVR) SCYEXIT(' ')\nSTART CHANNEL(IN)")
}

func TestAStoredStandInSurvivesADump(t *testing.T) {
	q := startSealed(t)
	q.must(t, `ALTER QLOCAL(SYSTEM.ADMIN.QMGR.EVENT) DESCR('ours') DEFPSIST(NO)
		ALTER CHANNEL(SYSTEM.AUTO.SVRCONN) CHLTYPE(SVRCONN) SHARECNV(1)
		DEFINE CHANNEL(SYSTEM.AUTO.RECEIVER) CHLTYPE(SVRCONN)
		DEFINE QALIAS(SYSTEM.ADMIN.COMMAND.QUEUE) TARGET(SYSTEM.CHANNEL.SYNCQ)
		DEFINE TOPIC(SYSTEM.ADMIN.TOPIC) TOPICSTR('ours')
		START LISTENER(SYSTEM.LISTENER.TCP.1)`)
	checkReloads(t, q)
}

func TestWildcardBlockOutlastsARestart(t *testing.T) {
	q := start(t)
	q.must(t, `DEFINE SUB(WIDE) TOPICSTR('shop/#')
		DEFINE SUB(NARROW) TOPICSTR('shop/pay/#')
		DEFINE TOPIC(PAY) TOPICSTR('shop/pay') WILDCARD(BLOCK)
		DEFINE TOPIC(CARD) TOPICSTR('shop/pay/card')
		DEFINE QALIAS(TO.CARD) TARGET(CARD) TARGTYPE(TOPIC)`)
	for range 2 {
		if err := enginetest.Commit(testkit.Must(putInTransaction(t.Context(), q.session(t, "app"), "TO.CARD", 1))); err != nil {
			t.Fatal(err)
		}
		q = startOn(t, q.disk.PowerCut())
	}
	q.must(t, "DISPLAY SUB(WIDE) WHERE(CURDEPTH EQ 0)\nDISPLAY SUB(NARROW) WHERE(CURDEPTH EQ 2)")
}

// The first release stored the profile as it was written.
func TestAClassRecordOfTheFirstReleaseCanBeTakenAway(t *testing.T) {
	for _, command := range []string{"SET AUTHREC AUTHRMV(CRT)", "DELETE AUTHREC"} {
		q, makers := start(t), auth.Entity{Name: "makers", Group: true}
		for _, profile := range auth.ClassSpellings {
			r := auth.Record{Type: auth.Queue, Profile: profile, Entity: makers, Rights: auth.Create}
			if err := q.manager.Define(t.Context(), object.AuthRec, r.ObjectName(), func(*object.Def) (map[string]string, error) { return r.Attrs(), nil }); err != nil {
				t.Fatal(err)
			}
		}
		q.must(t, command+" PROFILE('@class') OBJTYPE(QUEUE) GROUP('makers')")
		if rights := q.manager.Directory().RightsOf(makers, auth.Queue, "A"); rights != 0 {
			t.Errorf("%s leaves %v", command, rights)
		}
	}
}

func TestASummaryCutsShortOnlyWhatIsNotAboutSecurity(t *testing.T) {
	w := newWarningSummary()
	for i := range 2 * maxWarningGroups {
		c := Command{Line: i, Text: fmt.Sprintf("DEFINE CHANNEL(C%d) PASSWORD('it')", i)}
		w.add(c, Result{Warnings: []string{fmt.Sprintf("it is odd in way %d", i), fmt.Sprintf("security: risk %d", i), "security: it is open"}})
	}
	var out strings.Builder
	printWarnings(&out, w.sorted(), 2)
	text := out.String()
	if strings.Count(text, "Security: risk") != 2*maxWarningGroups || strings.Count(text, "odd in way") != maxWarningGroups || !strings.Contains(text, "And 40 more") ||
		!strings.Contains(text, "C78, C79\n") || strings.LastIndex(text, "Security") > strings.Index(text, "odd") || strings.Contains(text, "C0 it") {
		t.Error(text)
	}
}
