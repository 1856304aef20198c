package mqsc

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
	"github.com/keelq/keelq/internal/testkit/repo"
)

func addUser(t *testing.T, a *admin.Admin, name string, groups ...string) {
	t.Helper()
	if _, err := a.Security().AddUser(t.Context(), admin.AddUserRequest{User: admin.User{Name: name, Groups: groups, CertificateOnly: true}}); err != nil {
		t.Fatal(err)
	}
}

func mustRun(t *testing.T, exec Executor, commands ...string) {
	t.Helper()
	for _, text := range commands {
		if r, err := exec(t.Context(), Command{Text: text}); err != nil || r.Outcome != OK {
			t.Fatalf("%s\n%s%v", text, r.Text, err)
		}
	}
}

func TestRealAuthorityRecordsAreEnforced(t *testing.T) {
	files, _ := filepath.Glob(filepath.Join(repo.Corpus(t, "mqsc"), "*"))
	if files == nil {
		t.Fatal("the corpus has no scripts")
	}
	q := start(t)
	records := regexp.MustCompile(`(?im)^\s*set\s+authrec.*\)`)
	for _, file := range files {
		script, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		mustRun(t, q.exec, records.FindAllString(string(script), -1)...)
	}
	mustRun(t, q.exec, "DEFINE QLOCAL(DEV.QUEUE.1)", "DEFINE QLOCAL(APP.MYAPP.Q1)", "DEFINE QLOCAL(APP.MYAPP.Q2)", "DEFINE QLOCAL(QUEUE1)")
	for user, groups := range map[string][]string{"app": nil, "rdqmuser": nil, "worker": {"APPLWORK"}, "reader": {"READADMINS"}, "owner": {"APPLADMINS"}} {
		addUser(t, q.admin, user, groups...)
	}
	for _, row := range []string{
		"app put DEV.QUEUE.1 yes", "app get DEV.QUEUE.1 yes", "app put QUEUE1 no", "app CLEAR DEV.QUEUE.1 no",
		"rdqmuser put QUEUE1 yes", "rdqmuser DELETE QUEUE1 no",
		"worker put APP.MYAPP.Q1 yes", "worker get APP.MYAPP.Q1 no", "worker get APP.MYAPP.Q2 yes", "worker put APP.MYAPP.Q2 no",
		"reader DISPLAY QUEUE1 yes", "reader ALTER QUEUE1 no", "reader get QUEUE1 no",
		"owner DEFINE APP.MYAPP.NEW yes", "owner DELETE APP.MYAPP.NEW yes", "owner DEFINE OTHER no",
	} {
		cells := strings.Fields(row)
		client, verb, queue := engine.Client{User: cells[0]}, cells[1], cells[2]
		s, err := q.manager.Connect(client)
		if err != nil {
			t.Fatal(err)
		}
		switch verb {
		case "put":
			_, err = s.OpenProducer(t.Context(), queue)
		case "get":
			_, err = s.OpenConsumer(t.Context(), queue, engine.ConsumerOptions{})
		default:
			if r, _ := NewExecutor(q.admin.As(client))(t.Context(), Command{Text: verb + " QLOCAL(" + queue + ")"}); r.Outcome != OK {
				err = r.Reason
			}
		}
		if s.Close(); cells[3] == "yes" && err != nil || cells[3] == "no" && !errors.Is(err, reason.NotAuthorized) {
			t.Errorf("%s: %v", row, err)
		}
	}
}

// A user who owns the names MINE.** must not reach anything else through a definition.
func TestDefinitionsCannotWidenRights(t *testing.T) {
	q := start(t)
	addUser(t, q.admin, "ada")
	mustRun(t, q.exec, "DEFINE QLOCAL(SECRET)", "DEFINE TOPIC(MINE.T) TOPICSTR('mine')", "DEFINE SUB(OTHERS) TOPICSTR('secret')",
		"DEFINE QALIAS(MINE.TOPIC) TARGTYPE(TOPIC) TARGET(SECRET)", "DEFINE QLOCAL(MINE.LIMITED)",
		"SET AUTHREC PROFILE(MINE.**) OBJTYPE(QUEUE) PRINCIPAL('ada') AUTHADD(ALL, CRT)",
		"SET AUTHREC PROFILE(MINE.LIMITED) OBJTYPE(QUEUE) PRINCIPAL('ada') AUTHADD(DLT)",
		"SET AUTHREC PROFILE(MINE.**) OBJTYPE(TOPIC) PRINCIPAL('ada') AUTHADD(ALL, CRT)")
	ada := NewExecutor(q.admin.As(engine.Client{User: "ada"}))
	mustRun(t, ada, "DEFINE QLOCAL(MINE.Q) BOQNAME(MINE.BAD)", "DEFINE QALIAS(MINE.A) TARGET(MINE.Q)", "DEFINE TOPIC(MINE.U) TOPICSTR('mine/u')",
		"DEFINE SUB(S) TOPICSTR('mine/#') DEST(MINE.Q)", "DELETE QLOCAL(MINE.LIMITED)")
	for _, text := range []string{
		"DEFINE QALIAS(MINE.B) TARGET(SECRET)", "ALTER QALIAS(MINE.A) TARGET(SECRET)", "ALTER QALIAS(MINE.TOPIC) TARGTYPE(QUEUE)",
		"ALTER QLOCAL(MINE.Q) BOQNAME(SECRET)", "DEFINE QLOCAL(MINE.R) LIKE(SECRET)", "DEFINE QLOCAL(MINE.LIMITED)",
		"DEFINE TOPIC(MINE.V) TOPICSTR('secret')", "DEFINE SUB(T) TOPICSTR('#') DEST(MINE.Q)", "ALTER SUB(S) DEST(SECRET)",
		"DEFINE SUB(OTHERS) TOPICSTR('mine') REPLACE", "DELETE SUB(OTHERS)",
		"SET AUTHREC PROFILE(SECRET) OBJTYPE(QUEUE) PRINCIPAL('ada') AUTHADD(GET)",
		"DISPLAY QLOCAL(SECRET)", "DISPLAY QLOCAL(MISSING)", "DISPLAY QSTATUS(SECRET)", "DELETE QLOCAL(MISSING)",
	} {
		if r, err := ada(t.Context(), Command{Text: text}); r.ID != "AMQ8135E" {
			t.Errorf("%s\n%s%v", text, r.Text, err)
		}
	}
	var dump strings.Builder
	if err := Dump(q.admin.As(engine.Client{User: "ada"}), &dump, DumpOptions{Type: "qlocal"}); err != nil || strings.Count(dump.String(), "DEFINE") != 1 {
		t.Errorf("she sees: %s%v", &dump, err)
	}
}

func TestRoutesAndCopiesCannotWidenRights(t *testing.T) {
	q := start(t)
	addUser(t, q.admin, "ada")
	mustRun(t, q.exec, "DEFINE QLOCAL(SECRET)", "DEFINE TOPIC(SECRET) TOPICSTR('secret')", "DEFINE TOPIC(MINE.T) TOPICSTR('mine')", "DEFINE QREMOTE(ME)",
		"DEFINE QLOCAL(QM2) USAGE(XMITQ)", "DEFINE QLOCAL(QM3) USAGE(XMITQ)", "ALTER QMGR DEFXMITQ(QM3)",
		"SET AUTHREC PROFILE(MINE.**) OBJTYPE(QUEUE) PRINCIPAL('ada') AUTHADD(ALL, CRT)",
		"SET AUTHREC PROFILE(SYSTEM.DEFAULT.LOCAL.QUEUE) OBJTYPE(QUEUE) PRINCIPAL('ada') AUTHADD(CHG)",
		"SET AUTHREC PROFILE(MINE.T) OBJTYPE(TOPIC) PRINCIPAL('ada') AUTHADD(ALL)",
		"SET AUTHREC PROFILE(QM2) OBJTYPE(RQMNAME) PRINCIPAL('ada') AUTHADD(PUT)")
	ada := NewExecutor(q.admin.As(engine.Client{User: "ada"}))
	mustRun(t, ada, "DEFINE QREMOTE(MINE.R) RNAME(IN) RQMNAME(QM2)", "DEFINE QREMOTE(MINE.QM) RQMNAME(QM2)", "DEFINE QREMOTE(MINE.REPLY) RNAME(MINE.Q)",
		"DEFINE SUB(S) TOPICSTR('mine') DEST(SECRET) DESTQMGR(QM2)", "DEFINE QALIAS(MINE.SECRET) TARGTYPE(TOPIC) TARGET(SECRET)",
		"DEFINE QALIAS(MINE.ALL) TARGTYPE(TOPIC) TARGET(MINE.T)", "DEFINE QLOCAL(MINE.Q) STREAMQ(MINE.ALL)", "DEFINE QLOCAL(MINE.P) STREAMQ(MINE.LATER)")
	for _, text := range []string{
		"ALTER QREMOTE(MINE.R) RQMNAME(QM3)", "ALTER QREMOTE(MINE.R) XMITQ(QM3)", "ALTER QREMOTE(MINE.R) RQMNAME(MINE.ELSEWHERE)",
		"ALTER QREMOTE(MINE.R) RNAME(SECRET) RQMNAME(ME)", "ALTER QREMOTE(MINE.QM) RQMNAME('')", "ALTER QREMOTE(MINE.QM) RQMNAME(ME)",
		"ALTER SUB(S) DESTQMGR('')", "ALTER SUB(S) DESTQMGR(ME)", "ALTER SUB(S) DESTQMGR(QM3)",
		"ALTER QLOCAL(MINE.Q) STREAMQ(SECRET)", "DEFINE QMODEL(MINE.M) STREAMQ(SECRET)", "ALTER QLOCAL(MINE.Q) STREAMQ(MINE.SECRET)",
		"ALTER QALIAS(MINE.ALL) TARGET(SECRET)", "DEFINE QALIAS(MINE.LATER) TARGTYPE(TOPIC) TARGET(SECRET)",
		"ALTER QLOCAL(SECRET) STREAMQ(MINE.R)", "ALTER QLOCAL(SYSTEM.DEFAULT.LOCAL.QUEUE) STREAMQ(MINE.R)",
	} {
		if r, err := ada(t.Context(), Command{Text: text}); r.ID != "AMQ8135E" {
			t.Errorf("%s\n%s%v", text, r.Text, err)
		}
	}
}

func TestResettingStatisticsNeedsDisplayAndChange(t *testing.T) {
	q := start(t)
	addUser(t, q.admin, "ann")
	for queue, rights := range map[string]string{"A.BOTH": "DSP,CHG", "A.SEEN": "DSP", "B.BOTH": "DSP,CHG", "B.UNSEEN": "CHG"} {
		mustRun(t, q.exec, "DEFINE QLOCAL("+queue+")", "SET AUTHREC PROFILE("+queue+") OBJTYPE(QUEUE) PRINCIPAL('ann') AUTHADD("+rights+")")
	}
	if err := enginetest.Put(testkit.Must(q.manager.Connect(engine.Client{Trusted: true})), "A.BOTH", enginetest.Text("a")); err != nil {
		t.Fatal(err)
	}
	exec := NewExecutor(q.admin.As(engine.Client{User: "ann"}))
	for _, what := range []string{"QSTATS(A.*)", "QSTATS(A.SEEN)", "QSTATS(B.UNSEEN)", "QMGR TYPE(STATISTICS)"} {
		if r, _ := exec(t.Context(), Command{Text: "RESET " + what}); r.Reason != reason.NotAuthorized {
			t.Errorf("%s: %s", what, r.Text)
		}
	}
	for name, puts := range map[string]int64{"A.BOTH": 1, "B.*": 0} {
		if r, _ := exec(t.Context(), Command{Text: "RESET QSTATS(" + name + ")"}); len(r.Objects) != 1 || r.Objects[0].Attrs["MSGSIN"] != puts {
			t.Errorf("%s: %s", name, r.Text)
		}
	}
}

// An alias under the name of the statistics queue would be sent every queue's statistics.
func TestTheRightToCreateTakesOverNoStandIn(t *testing.T) {
	q := start(t)
	addUser(t, q.admin, "ada")
	mustRun(t, q.exec, "SET AUTHREC PROFILE('@class') OBJTYPE(QUEUE) PRINCIPAL('ada') AUTHADD(CRT)",
		"SET AUTHREC PROFILE(MINE.**) OBJTYPE(QUEUE) PRINCIPAL('ada') AUTHADD(ALL)",
		"SET AUTHREC PROFILE(SYSTEM.BROKER.**) OBJTYPE(QUEUE) PRINCIPAL('ada') AUTHADD(CHG)")
	ada := NewExecutor(q.admin.As(engine.Client{User: "ada"}))
	mustRun(t, ada, "DEFINE QLOCAL(MINE.Q)", "DEFINE QLOCAL(SYSTEM.BROKER.DEFAULT.STREAM) MAXDEPTH(1) REPLACE")
	for _, text := range []string{
		"DEFINE QALIAS(SYSTEM.ADMIN.STATISTICS.QUEUE) TARGET(MINE.Q)", "DEFINE QLOCAL(SYSTEM.ADMIN.QMGR.EVENT) MAXDEPTH(0) REPLACE",
	} {
		if r, err := ada(t.Context(), Command{Text: text}); r.ID != "AMQ8135E" {
			t.Errorf("%s\n%s%v", text, r.Text, err)
		}
	}
}
