package api

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keelq/keelq"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/apitest"
)

func TestOpenAgain(t *testing.T) {
	ctx, dir := t.Context(), filepath.Join(t.TempDir(), "new", "home")
	f := fixture{QueueManager: apitest.Open(t, dir, ""), t: t}
	f.put("q", "kept", "held")
	testkit.Check(t, f.Put(ctx, "q", &keelq.Message{Body: []byte("dropped"), Persistence: keelq.NonPersistent}))
	f.subscribe("t", &keelq.SubscribeOptions{Durable: "d"})
	testkit.Check(t, f.Publish(ctx, "t", text("published")))
	f.body("kept")(f.begin().Get(ctx, "q"))
	if _, err := keelq.Open(ctx, dir, nil); err == nil {
		t.Fatal("the queue manager was opened twice")
	}
	testkit.Check(t, f.Close())

	f.QueueManager = apitest.Open(t, dir, "")
	f.holds("q", "kept", "held")
	f.body("published")(f.subscribe("t", &keelq.SubscribeOptions{Durable: "d"}).Get(ctx))
}

func TestOpenLaysOutAHome(t *testing.T) {
	dir, logs := t.TempDir(), t.TempDir()
	qm, err := keelq.Open(t.Context(), dir, &keelq.Options{Name: "APP", LogFilePages: 64, LogPath: logs})
	testkit.Check(t, err)
	testkit.Check(t, qm.Close())
	testkit.Check(t, errorOf(os.Stat(filepath.Join(dir, "qmgrs", "APP", "qm.ini"))))
	extent, err := os.Stat(filepath.Join(logs, "active", "S0000000.LOG"))
	if testkit.Check(t, err); extent.Size() > 2*64*4096 {
		t.Errorf("an extent of 64 pages has %d bytes", extent.Size())
	}
}

func TestOpenRefusesBadOptions(t *testing.T) {
	dir := t.TempDir()
	for want, o := range map[string]*keelq.Options{
		"SSLCRLNL":     {LogFilePages: 64, MQSC: "ALTER QMGR DEADQ(D) SSLCRLNL(X)"},
		"line 2":       {LogFilePages: 64, MQSC: "DEFINE QLOCAL(A) REPLACE\nDEFINE QLOCAL(B) MAXDEPTH(lots)"},
		"line 1 of":    {LogFilePages: 64, MQSC: "DEFINE QLOCAL(C) +"},
		"two words":    {Name: "two words"},
		"LogFilePages": {Name: "OTHER", LogFilePages: -1},
	} {
		if _, err := keelq.Open(t.Context(), dir, o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v gave %v, want a mention of %s", o, err, want)
		}
	}
	wantReason(t, errorOf(keelq.Open(t.Context(), "", nil)), 2046)
	apitest.Open(t, dir, "") // a failed Open has let go of it
}
