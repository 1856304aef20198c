package control

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/messaging"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// rig is a Server whose queue manager is on a simulated disk.
type rig struct {
	Host
	t   *testing.T
	dir string
	m   *engine.Manager
}

func (r *rig) Process() Process                  { return Process{Name: "QM1", State: Running} }
func (r *rig) Manager() (*engine.Manager, error) { return r.m, nil }

func newRig(t *testing.T, disk *simdisk.Disk) *rig {
	r := &rig{t: t, dir: t.TempDir()}
	qm := enginetest.Open(t, func(c *engine.Config) { c.FS, c.LogFilePages, c.AutoCreateQueues = disk, 256, true })
	r.m = qm.Manager
	l := testkit.Must(Listen(r.dir))
	s := Serve(l, r)
	t.Cleanup(func() {
		_ = r.m.Close(context.Background()) // before the server; it fails after a power cut
		l.Close()
		s.Close()
	})
	return r
}

func (r *rig) dial() *Client {
	c := testkit.Must(Dial(r.dir, "test"))
	r.t.Cleanup(func() { c.Close() })
	return c
}

func sendNumbers(n int) func(*Sender) error {
	return func(s *Sender) error {
		for i := range n {
			if err := s.Send(enginetest.Text(strconv.Itoa(i))); err != nil {
				return err
			}
		}
		return s.Flush()
	}
}

func (r *rig) fill(queue string, n int) {
	testkit.Must(r.dial().Put(r.t.Context(), PutParams{Queue: queue}, sendNumbers(n), func(int64) {}))
}

func (r *rig) numbers(queue string) (numbers []int) {
	testkit.Must(r.dial().Get(r.t.Context(), GetParams{Source: messaging.Source{Queue: queue}, Browse: true}, func(batch []Delivery, _ int64) (int, error) {
		for _, d := range batch {
			numbers = append(numbers, testkit.Must(strconv.Atoi(string(testkit.Must(d.Fields()).Body))))
		}
		return len(batch), nil
	}))
	return numbers
}

func (r *rig) await(queue string, holds func(engine.QueueStatus) bool) {
	r.t.Helper()
	testkit.Eventually(r.t, queue+" is in the expected state", func() bool {
		def := r.m.Object(object.QLocal, queue)
		if def == nil {
			return false
		}
		status, _ := r.m.QueueStatus(def.ID)
		return holds(status)
	})
}

func checkInOrder(t *testing.T, numbers []int) {
	t.Helper()
	for i, n := range numbers {
		if n != i {
			t.Fatalf("message %d is %d", i, n)
		}
	}
}

// cutAtSync cuts the power at the nth sync from now.
func cutAtSync(disk *simdisk.Disk, n int) {
	syncs := make(chan struct{}, n-1)
	disk.SetHook(func(op simdisk.Op) error {
		if op.Kind == simdisk.OpSync {
			select {
			case syncs <- struct{}{}:
			default:
				disk.PowerCut()
			}
		}
		return nil
	})
}

func TestPowerCutKeepsAPrefixWithAllThatWasConfirmed(t *testing.T) {
	for seed := range uint64(12) {
		disk, batch := simdisk.New(seed), int(seed%2)*50
		r := newRig(t, disk)
		r.fill("Q", 0)
		cutAtSync(disk, 1+int(seed/2))
		result, err := r.dial().Put(t.Context(), PutParams{Queue: "Q", Batch: batch}, sendNumbers(2000), func(int64) {})
		found := newRig(t, disk.PowerCut()).numbers("Q")
		checkInOrder(t, found)
		if extra := len(found) - int(result.Stored); extra < 0 || extra > 0 && !InDoubt(err) || batch > 0 && extra > batch {
			t.Errorf("seed %d: %d messages survived %+v, %v", seed, len(found), result, err)
		}
	}
}

func TestPowerCutLeavesEachMovedMessageOnOneQueue(t *testing.T) {
	for seed := range uint64(6) {
		disk := simdisk.New(seed)
		r := newRig(t, disk)
		r.fill("FROM", 500)
		r.fill("TO", 0)
		cutAtSync(disk, 1+int(seed))
		var reported int64
		_, err := Move.Follow(t.Context(), r.dial(), messaging.MoveParams{Source: messaging.Source{Queue: "FROM"}, To: "TO", Batch: 50}, func(p Progress) { reported = p.Done })
		after := newRig(t, disk.PowerCut())
		moved := after.numbers("TO")
		all := append(moved, after.numbers("FROM")...)
		checkInOrder(t, all)
		if err == nil || len(all) != 500 || len(moved)%50 != 0 || len(moved) < int(reported) {
			t.Errorf("seed %d: %d of %d moved, %d reported, %v", seed, len(moved), len(all), reported, err)
		}
	}
}

func TestVanishedClientRollsBack(t *testing.T) {
	r := newRig(t, simdisk.New(1))
	putter := r.dial()
	_, err := putter.Put(t.Context(), PutParams{Queue: "Q", Batch: 10}, func(s *Sender) error {
		err := sendNumbers(25)(s)
		r.await("Q", func(q engine.QueueStatus) bool { return q.Depth == 20 && q.Uncommitted == 5 })
		return errors.Join(err, putter.Close())
	}, func(int64) {})
	if !InDoubt(err) {
		t.Errorf("the put: %v", err)
	}
	r.await("Q", func(q engine.QueueStatus) bool { return q.Putters == 0 && q.Uncommitted == 0 })

	getter := r.dial()
	_, err = getter.Get(t.Context(), GetParams{Source: messaging.Source{Queue: "Q"}}, func(batch []Delivery, _ int64) (int, error) {
		return len(batch), getter.Close()
	})
	if !InDoubt(err) {
		t.Errorf("the get: %v", err)
	}
	r.await("Q", func(q engine.QueueStatus) bool { return q.Getters == 0 && q.Available == 20 })
	checkInOrder(t, r.numbers("Q"))
}

func TestVanishedWaiterIsNoticed(t *testing.T) {
	r := newRig(t, simdisk.New(1))
	c := r.dial()
	testkit.Must(0, c.begin(getOp.name, GetParams{Source: messaging.Source{Queue: "Q"}, Wait: Forever}))
	r.await("Q", func(q engine.QueueStatus) bool { return q.Getters == 1 })
	c.Close()
	r.await("Q", func(q engine.QueueStatus) bool { return q.Getters == 0 })
}

func TestLockedMessagesAreCounted(t *testing.T) {
	r := newRig(t, simdisk.New(1))
	r.fill("Q", 10)
	consumer := testkit.Must(testkit.Must(r.m.Connect(engine.Client{})).OpenConsumer(t.Context(), "Q", engine.ConsumerOptions{}))
	for range 3 {
		_, _, err := consumer.Next()
		testkit.Must(0, err)
	}
	c := r.dial()
	if s := testkit.Must(Summarize.Call(t.Context(), c, []string{"Q"}))[0]; s.Messages != 10 || s.Unread != 3 || s.MessageBytes != 7 {
		t.Errorf("summary: %+v", s)
	}
	for _, browse := range []bool{true, false} {
		result := testkit.Must(c.Get(t.Context(), GetParams{Source: messaging.Source{Queue: "Q", Whole: true}, Browse: browse}, func(batch []Delivery, _ int64) (int, error) { return len(batch), nil }))
		if result.Taken != 7 || result.PassedOver != 3 {
			t.Errorf("browse %v: %+v", browse, result)
		}
	}
}

func TestConnectionOutlivesFailedCalls(t *testing.T) {
	c := newRig(t, simdisk.New(1)).dial()
	if _, err := (Op[None, None]{"later"}).Call(t.Context(), c, None{}); !errors.Is(err, reason.NotSupported) {
		t.Errorf("an unknown call: %v", err)
	}
	malformed := func(s *Sender) error {
		return errors.Join(s.Send(&message.Message{Content: []byte("not AMQP")}), sendNumbers(5000)(s))
	}
	if result, err := c.Put(t.Context(), PutParams{Queue: "Q"}, malformed, func(int64) {}); result.Stored != 0 || !errors.Is(err, reason.MessageError) {
		t.Errorf("a malformed message: %+v, %v", result, err)
	}
	if report := testkit.Must(GetStatus.Call(t.Context(), c, None{})); report.Puts != 0 {
		t.Errorf("afterwards: %+v", report.QMgr)
	}
}

func TestOtherVersionIsRefused(t *testing.T) {
	conn := testkit.Must(dial(newRig(t, simdisk.New(1)).dir))
	c := &Client{conn: conn, r: bufio.NewReader(conn), w: bufio.NewWriter(conn)}
	defer c.Close()
	testkit.Must(0, c.send(kindHello, hello{Version: protocolVersion + 1}))
	if err := c.await(&None{}, nil); !errors.Is(err, reason.NotSupported) {
		t.Error(err)
	}
}

// An upgrade stops a queue manager of one release with the command of the next.
func TestTheFirstReleaseCanDescribeButNotMoveMessages(t *testing.T) {
	conn := testkit.Must(dial(newRig(t, simdisk.New(1)).dir))
	c := &Client{conn: conn, r: bufio.NewReader(conn), w: bufio.NewWriter(conn)}
	defer c.Close()
	testkit.Must(0, c.send(kindHello, hello{Version: 1}))
	testkit.Must(0, c.await(&None{}, nil))
	testkit.Must(Describe.Call(t.Context(), c, None{}))
	for _, name := range []string{"put", "get", "move", "read intact"} {
		if _, err := (Op[None, None]{name}).Call(t.Context(), c, None{}); !errors.Is(err, reason.NotSupported) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestSocketIsPrivateAtAnyDepth(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no permission bits")
	}
	dir := filepath.Join(t.TempDir(), strings.Repeat("deep/", 60))
	testkit.Must(0, os.MkdirAll(dir, 0o755))
	l := testkit.Must(Listen(dir))
	for _, path := range []string{dir, filepath.Join(dir, socketName)} {
		if mode := testkit.Must(os.Stat(path)).Mode(); mode&0o077 != 0 {
			t.Errorf("%s has mode %v", path, mode)
		}
	}
	testkit.Must(dial(dir)).Close()
	// This is the way on systems without /proc.
	testkit.Must(0, withLink(dir, func(path string) error { return testkit.Must(net.Dial("unix", path)).Close() }))
	testkit.Must(0, l.Close())
	if _, err := Dial(dir, "test"); !errors.Is(err, ErrNotRunning) {
		t.Errorf("after Close: %v", err)
	}
}

func FuzzFrames(f *testing.F) {
	var seed bytes.Buffer
	w := bufio.NewWriter(&seed)
	d := Delivery{Message: testkit.Must(message.Build(&message.Fields{ID: "a", Body: []byte("b")})), Backouts: 3}
	testkit.Must(0, writeFrame(w, kindMessage, appendMessageHead(nil, &d), d.Content))
	testkit.Must(0, writeJSON(w, kindEnd, None{}))
	f.Add(seed.Bytes())
	f.Add([]byte("GET / HTTP/1.1\r\n"))
	f.Add([]byte{byte(kindMessage), 0xff, 0xff, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, input []byte) {
		r := bufio.NewReader(bytes.NewReader(input))
		for frame, err := readFrame(r); err == nil; frame, err = readFrame(r) {
			d, err := decodeMessage(frame.payload)
			if err != nil {
				continue
			}
			again := testkit.Must(decodeMessage(append(appendMessageHead(nil, &d), d.Content...)))
			if again.Meta != d.Meta || again.Backouts != d.Backouts || !bytes.Equal(again.Content, d.Content) {
				t.Errorf("%+v came back as %+v", d, again)
			}
		}
	})
}

func TestALetterThatItsFactsTookPastTheLimitCanBeImported(t *testing.T) {
	r := newRig(t, simdisk.New(1))
	put := func(size int) error {
		m := testkit.Must(message.Rebuild(&message.Fields{Properties: map[string]any{"p": make([]byte, size)}}))
		m = m.AsDeadLetter(message.DeadLetter{DestQueue: "A", Words: strings.Repeat("why ", 999)})
		m.Persistence = message.NonPersistent // the log is small
		_, err := r.dial().Put(t.Context(), PutParams{Queue: "Q"}, func(s *Sender) error { return s.Send(&m) }, func(int64) {})
		return err
	}
	testkit.Check(t, put(message.MaxOverhead-32))
	testkit.WantError(t, put(message.MaxOverhead+64<<10), "properties and annotations")
}
