package compat

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/mqsc"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/ops/offline"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
)

var write = flag.String("write", "", "write a new archive to this file")

var settings = map[string]home.Settings{
	"CIRCULAR":  {LogFilePages: 64},
	"LINEAR":    {LogType: home.Linear, LogManagement: home.Automatic, LogFilePages: 64},
	"SYNCPOINT": {LogType: "SYNCPOINT", MaxLogFileSize: 1 << 20},
}

const (
	password    = "a password of the fixture"
	farFuture   = 1 << 44 // Unix milliseconds
	definitions = `
DEFINE QLOCAL(ORDERS) MAXDEPTH(777) DESCR('kept as it was') BOTHRESH(9)
DEFINE QALIAS(ORDERS.IN) TARGET(ORDERS)
DEFINE QLOCAL(GONE)
DEFINE QMODEL(MODEL) DEFTYPE(PERMDYN)
DEFINE TOPIC(NEWS) TOPICSTR('news')
DEFINE SUB(AUDIT) TOPICSTR('news/#') SELECTOR('n = 7')
SET AUTHREC PROFILE('ORDERS.**') OBJTYPE(QUEUE) PRINCIPAL('app') AUTHADD(PUT)
DELETE QLOCAL(GONE)
`
)

// stored is a message as the fixture has it.
type stored struct {
	name     string
	size     int
	priority uint8
	delayed  bool
	backouts uint32
}

// orders is ORDERS, in the order of delivery.
var orders = []stored{
	{name: "urgent, in the log", priority: 9},
	{name: "backed out, in a queue file", backouts: 1},
	{name: "in a queue file"},
	{name: "committed across the checkpoint", size: 100 << 10},
	{name: "delayed", delayed: true},
}

func (s stored) fields() message.Fields {
	return message.Fields{
		ID: s.name, CorrelationID: "of " + s.name, ReplyTo: "REPLIES", Body: []byte(s.name + strings.Repeat(".", s.size)),
		Properties: map[string]any{"n": int64(7), "text": "é"},
	}
}

type client struct {
	*testing.T
	*home.Running
	session *engine.Session
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func open(t *testing.T, q *home.QMgr) *client {
	running := must(q.Open(t.Context(), nil))
	c := &client{t, running, must(running.Connect(engine.Client{Trusted: true}))}
	t.Cleanup(func() { c.check(running.Close(t.Context())) })
	return c
}

func (c *client) check(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func (c *client) putIn(tx *engine.Tx, p *engine.Producer, s stored) *engine.Tx {
	m := must(message.Build(new(s.fields())))
	if m.Priority, m.Expiry = s.priority, 2*farFuture; s.delayed {
		m.DeliverAt = farFuture
	}
	c.check(tx.Put(c.Context(), p, &m))
	return tx
}

func (c *client) commit(tx *engine.Tx) {
	result := make(chan error, 1)
	tx.Commit(func(err error) { result <- err })
	c.check(<-result)
}

func (c *client) fill() {
	ctx, s := c.Context(), c.session
	a := admin.New(c.Manager)
	var out bytes.Buffer
	if mqsc.Run(ctx, strings.NewReader(definitions), &out, mqsc.NewExecutor(a), mqsc.Options{}) != 0 {
		c.Fatal(&out)
	}
	must(a.AddUser(ctx, admin.AddUserRequest{User: admin.User{Name: "app"}, Password: password}))
	p := must(s.OpenProducer(ctx, "ORDERS.IN"))
	for _, m := range []stored{{name: "got after the checkpoint"}, orders[1], orders[2], orders[4]} {
		c.commit(c.putIn(s.Begin(), p, m))
	}
	c.commit(c.putIn(s.Begin(), must(s.OpenPublisher("news/today")), stored{name: "published"}))
	consumer := must(s.OpenConsumer(ctx, "ORDERS", engine.ConsumerOptions{}))
	spanning := c.putIn(s.Begin(), p, orders[3])
	for _, tx := range []*engine.Tx{spanning, s.Begin()} {
		d, _, err := consumer.Next()
		c.check(errors.Join(err, tx.Ack(d, false)))
		if tx != spanning {
			tx.Rollback()
		}
	}
	c.putIn(s.Begin(), p, stored{name: "never committed", size: 100 << 10})
	must(a.Define(ctx, admin.DefineRequest{Kind: object.QLocal, Name: "LAST"})) // so all before it is durable
	if def := c.Object(object.QLocal, "ORDERS"); c.Recovery().Recoverable(def) {
		c.check(c.Recovery().RecordImages(ctx, []object.ID{def.ID}))
	}
	c.check(c.Recovery().Checkpoint(ctx))
	c.commit(spanning)
	c.commit(c.putIn(s.Begin(), p, orders[0]))
}

func (c *client) expect(consumer *engine.Consumer, want ...stored) {
	c.Helper()
	for i := 0; ; i++ {
		d, m, err := consumer.Next()
		if c.check(err); (d == nil) != (i == len(want)) {
			c.Fatalf("message %d of %d: %v", i, len(want), d)
		} else if d == nil {
			return
		}
		got, w := must(m.Fields()), want[i]
		f := w.fields()
		if got.ID != f.ID || got.CorrelationID != f.CorrelationID || got.ReplyTo != f.ReplyTo || !bytes.Equal(got.Body, f.Body) ||
			!reflect.DeepEqual(got.Properties, f.Properties) || m.Priority != w.priority || d.Backouts != w.backouts ||
			m.Expiry != 2*farFuture || (m.DeliverAt == farFuture) != w.delayed {
			c.Fatalf("got %q, %+v, %d backouts; want %+v", got.ID, m.Meta, d.Backouts, w)
		}
	}
}

func (c *client) verify() {
	ctx, s := c.Context(), c.session
	def := c.Object(object.QLocal, "ORDERS")
	if c.Recovery().Recoverable(def) {
		must(c.Recovery().Recover(ctx, def.ID))
	}
	c.expect(must(s.OpenConsumer(ctx, "ORDERS.IN", engine.ConsumerOptions{Browse: true, Delayed: true})), orders...)
	c.expect(must(s.OpenConsumer(ctx, "ORDERS", engine.ConsumerOptions{CorrelationID: "of in a queue file"})), orders[2])
	c.expect(must(s.Subscribe(ctx, must(s.Subscription("", "AUDIT")), engine.ConsumerOptions{})), stored{name: "published"})
	if def.Int("MAXDEPTH") != 777 || def.Text("DESCR") != "kept as it was" || c.Object(object.QLocal, "GONE") != nil ||
		c.Object(object.QModel, "MODEL").Text("DEFTYPE") != "PERMDYN" || c.Object(object.Topic, "NEWS").Text("TOPICSTR") != "news" {
		c.Errorf("the definitions differ: %+v", def)
	}
	c.check(c.Login().Check(ctx, "app", password, "127.0.0.1:1"))
	app := must(c.Connect(engine.Client{User: "app"}))
	c.commit(c.putIn(app.Begin(), must(app.OpenProducer(ctx, "ORDERS.IN")), stored{name: "new"}))
}

func addTree(w *tar.Writer, fsys vfs.FS, root, dir string) {
	for _, e := range must(fsys.List(filepath.Join(root, dir))) {
		if name := dir + "/" + e.Name; e.IsDir && e.Name != "errors" {
			addTree(w, fsys, root, name)
		} else if !e.IsDir {
			data := must(vfs.ReadFile(fsys, filepath.Join(root, name)))
			must(0, w.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: int64(len(data))}))
			must(w.Write(data))
		}
	}
}

func writeNew(t *testing.T, path string, archive []byte) {
	f := must(os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644))
	must(f.Write(archive))
	if err := f.Close(); err != nil {
		t.Fatal(err)
	}
}

// build returns a home, copied while its queue managers are running.
func build(t *testing.T) []byte {
	h := home.Home{FS: simdisk.New(1), Dir: "/var/lib/keelq"} // a backup names its source
	var archive bytes.Buffer
	zipped := must(gzip.NewWriterLevel(&archive, gzip.BestCompression))
	w := tar.NewWriter(zipped)
	add := func(dir string) { addTree(w, h.FS, h.Dir, dir) }
	for name, s := range settings {
		q := must(h.Create(name, s))
		c := open(t, q)
		c.fill()
		add("log/" + name)
		add("qmgrs/" + name)
		if name == "LINEAR" {
			must(offline.BackUp(t.Context(), q, c.Manager, filepath.Join(h.Dir, "backup"), nil))
			add("backup")
		}
	}
	if err := errors.Join(w.Close(), zipped.Close()); err != nil {
		t.Fatal(err)
	}
	return archive.Bytes()
}

func unpack(t *testing.T, archive []byte) home.Home {
	h := must(home.New(t.TempDir()))
	r := tar.NewReader(must(gzip.NewReader(bytes.NewReader(archive))))
	for header, err := r.Next(); err == nil; header, err = r.Next() {
		var data bytes.Buffer
		must(data.ReadFrom(r))
		path := filepath.Join(h.Dir, header.Name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, data.Bytes(), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	return h
}

func TestStoredDataOpensWhole(t *testing.T) {
	if *write != "" {
		writeNew(t, *write, build(t))
	}
	archives := must(filepath.Glob("testdata/*.tar.gz"))
	if len(archives) == 0 {
		t.Fatal("there is no archive in testdata")
	}
	for _, archive := range archives {
		h := unpack(t, must(os.ReadFile(archive)))
		must(offline.Restore(t.Context(), h, filepath.Join(h.Dir, "backup"), offline.RestoreOptions{Name: "RESTORED"}))
		for _, name := range []string{"CIRCULAR", "LINEAR", "SYNCPOINT", "RESTORED"} {
			t.Run(fmt.Sprint(filepath.Base(archive), "/", name), func(t *testing.T) { open(t, must(h.Load(name))).verify() })
		}
	}
}
