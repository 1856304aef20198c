package engine

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
)

// rig is a queue manager on a simulated disk, with a log of 3+2 extents of 256 KiB.
type rig struct {
	testing.TB
	*Manager
	disk   *simdisk.Disk
	config Config
	s      *Session

	reportsMu sync.Mutex
	reported  []errlog.Entry
}

func newRig(t testing.TB, tune ...func(*Config)) *rig {
	r := &rig{TB: t, disk: simdisk.New(1)}
	r.config = Config{Name: "QM1", DataDir: "/data", LogDir: "/log/active", LogFilePages: 64, LogBufferPages: 16, AutoCreateQueues: true}
	r.config.Report = func(e errlog.Entry) {
		r.reportsMu.Lock()
		defer r.reportsMu.Unlock()
		r.reported = append(r.reported, e)
	}
	for _, f := range tune {
		f(&r.config)
	}
	r.start()
	t.Cleanup(func() { _ = r.Close(context.Background()) })
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) wantReason(err error, code reason.Code) {
	r.Helper()
	if reason.Of(err) != code {
		r.Fatalf("got %v, want reason %v", err, code)
	}
}

func (r *rig) start() {
	r.Helper()
	r.must(r.open())
	r.s = r.connect()
}

func (r *rig) connect() *Session {
	r.Helper()
	s, err := r.Connect(Client{Application: "test"})
	r.must(err)
	return s
}

func (r *rig) crash() {
	r.Helper()
	r.disk = r.disk.PowerCut()
	_ = r.Close(context.Background())
	r.start()
}

func (r *rig) stop() {
	r.Helper()
	r.must(r.Close(context.Background()))
}

func (r *rig) restart() {
	r.Helper()
	r.stop()
	r.start()
}

func (r *rig) checkpoint() {
	r.Helper()
	r.must(r.Checkpoint(context.Background()))
}

// said returns the error-log entries with that id. Call synctest.Wait or stop first.
func (r *rig) said(id string) []errlog.Entry {
	r.reportsMu.Lock()
	defer r.reportsMu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.reported), func(e errlog.Entry) bool { return !strings.HasPrefix(e.ID, id) })
}

// define takes attributes as "KEY=VALUE", and keeps those that the object has.
func (r *rig) define(kind object.Kind, name string, attributes ...string) {
	r.Helper()
	r.must(r.Define(context.Background(), kind, name, func(old *object.Def) (map[string]string, error) {
		attrs := map[string]string{}
		if old != nil {
			maps.Copy(attrs, old.Attrs)
		}
		for _, a := range attributes {
			key, value, _ := strings.Cut(a, "=")
			attrs[key] = value
		}
		return attrs, nil
	}))
}

func (r *rig) status(queue string) QueueStatus {
	s, _ := r.QueueStatus(r.Object(object.QLocal, queue).ID)
	return s
}

func build(f message.Fields, tune ...func(*message.Message)) *message.Message {
	m, err := message.Build(&f)
	if err != nil {
		panic(err)
	}
	for _, fn := range tune {
		fn(&m)
	}
	return &m
}

func text(body string, tune ...func(*message.Message)) *message.Message {
	return build(message.Fields{Body: []byte(body)}, tune...)
}

func volatile(m *message.Message) { m.Persistence = message.NonPersistent }

func bodyOf(m message.Message) string {
	f, err := m.Fields()
	if err != nil {
		panic(err)
	}
	return string(f.Body)
}

// await turns a call with a callback into one that waits.
func await(start func(done func(error)) error) error {
	result := make(chan error, 1)
	if err := start(func(err error) { result <- err }); err != nil {
		return err
	}
	return <-result
}

func putWith(p *Producer, m *message.Message) error {
	return await(func(done func(error)) error { return p.Put(context.Background(), m, done) })
}

func putOn(s *Session, queue string, m *message.Message) error {
	p, err := s.OpenProducer(context.Background(), queue)
	if err != nil {
		return err
	}
	defer p.Close()
	return putWith(p, m)
}

func putIn(tx *Tx, queue string, m *message.Message) error {
	p, err := tx.session.OpenProducer(context.Background(), queue)
	if err != nil {
		return err
	}
	defer p.Close()
	return tx.Put(context.Background(), p, m)
}

func commit(tx *Tx) error {
	return await(func(done func(error)) error { tx.Commit(done); return nil })
}

func ack(s *Session, deliveries ...*Delivery) error {
	return await(func(done func(error)) error { s.Ack(deliveries, done); return nil })
}

var errEmpty = errors.New("no message")

func next(s *Session, queue string, o ConsumerOptions) (*Delivery, message.Message, error) {
	c, err := s.OpenConsumer(context.Background(), queue, o)
	if err != nil {
		return nil, message.Message{}, err
	}
	defer c.Close()
	d, m, err := c.Next()
	if d == nil && err == nil {
		err = errEmpty
	}
	return d, m, err
}

func (r *rig) put(queue string, bodies ...string) {
	r.Helper()
	for _, body := range bodies {
		r.must(putOn(r.s, queue, text(body)))
	}
}

// fill puts n messages without waiting for each.
func (r *rig) fill(queue string, n int, make func(i int) *message.Message) {
	r.Helper()
	p, err := r.s.OpenProducer(context.Background(), queue)
	r.must(err)
	defer p.Close()
	for i := range n - 1 {
		r.must(p.Put(context.Background(), make(i), nil))
	}
	r.must(putWith(p, make(n-1)))
}

// take locks the next message, and checks its body.
func (r *rig) take(s *Session, queue, want string) *Delivery {
	r.Helper()
	d, m, err := next(s, queue, ConsumerOptions{})
	r.must(err)
	if got := bodyOf(m); got != want {
		r.Fatalf("got %.40q from %s, want %.40q", got, queue, want)
	}
	return d
}

func (r *rig) consume(c *Consumer) (bodies []string, deliveries []*Delivery) {
	r.Helper()
	for {
		d, m, err := c.Next()
		r.must(err)
		if d == nil {
			return bodies, deliveries
		}
		bodies, deliveries = append(bodies, bodyOf(m)), append(deliveries, d)
	}
}

func (r *rig) read(queue string, o ConsumerOptions) []string {
	r.Helper()
	c, err := r.s.OpenConsumer(context.Background(), queue, o)
	r.must(err)
	defer c.Close()
	bodies, deliveries := r.consume(c)
	if !o.Browse {
		r.must(ack(r.s, deliveries...))
	}
	return bodies
}

func (r *rig) drain(queue string) []string { return r.read(queue, ConsumerOptions{}) }

func (r *rig) same(got []string, want ...string) {
	r.Helper()
	if !slices.Equal(got, want) {
		r.Fatalf("got %d messages %.30q, want %d %.30q", len(got), got[:min(len(got), 20)], len(want), want[:min(len(want), 20)])
	}
}

func (r *rig) expect(queue string, want ...string) {
	r.Helper()
	r.same(r.read(queue, ConsumerOptions{Browse: true}), want...)
}

// churn passes about that many bytes through a queue of its own.
func (r *rig) churn(bytes int) {
	r.Helper()
	body := strings.Repeat("c", 8<<10)
	for range bytes / len(body) {
		r.put("CHURN", body)
		r.must(ack(r.s, r.take(r.s, "CHURN", body)))
	}
}

func (r *rig) slowSyncs(d time.Duration) {
	r.disk.SetHook(func(op simdisk.Op) error {
		if op.Kind == simdisk.OpSync {
			time.Sleep(d)
		}
		return nil
	})
}

// cutPowerAt cuts the power at the nth change to the disk from now, and returns
// whether that has been reached.
func (r *rig) cutPowerAt(n int) (reached func() bool) {
	var ops atomic.Int64
	disk := r.disk
	disk.SetHook(func(op simdisk.Op) error {
		if op.Kind != simdisk.OpRead && ops.Add(1) == int64(n) {
			disk.PowerCut()
		}
		return nil
	})
	return func() bool { return ops.Load() >= int64(n) }
}

// files lists the files below dir.
func (r *rig) files(dir string) (paths []string) {
	entries, _ := r.disk.List(dir)
	for _, e := range entries {
		if path := dir + "/" + e.Name; e.IsDir {
			paths = append(paths, r.files(path)...)
		} else {
			paths = append(paths, path)
		}
	}
	return paths
}

func (r *rig) flip(path string, offset int64) {
	r.Helper()
	f, err := r.disk.Open(path)
	r.must(err)
	defer f.Close()
	b := []byte{0}
	_, err = f.ReadAt(b, offset)
	r.must(err)
	b[0] ^= 0x10
	_, err = f.WriteAt(b, offset)
	r.must(errors.Join(err, f.Sync()))
}

func (r *rig) open() error {
	r.config.FS = r.disk
	m, err := Open(context.Background(), r.config)
	if err == nil {
		r.Manager = m
	}
	return err
}
