package replica

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/wire"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

var ctx = context.Background()

// rig is a group on simulated disks, with a fake clock and a network that loses
// only what a test tells it to. test/simulation does the random faults.
type rig struct {
	*testing.T
	names []string
	disks map[string]*simdisk.Disk
	tune  func(name string, cfg *Config)

	mu      sync.Mutex
	members map[string]*Member
	cut     map[[2]string]bool
	loses   func(*pb.Message) bool
	reports map[string][]errlog.Entry
	serving sync.WaitGroup
}

const (
	dataDir     = "/qm"
	logDir      = "/log/active"
	extentPages = 32
)

// scenario runs test on hosts a, b and c, of which none is started yet.
func scenario(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{
			T: t, names: []string{"a", "b", "c"}, disks: map[string]*simdisk.Disk{},
			members: map[string]*Member{}, cut: map[[2]string]bool{}, reports: map[string][]errlog.Entry{},
		}
		defer func() {
			for _, name := range r.running() {
				_ = r.stop(name)
			}
			r.serving.Wait()
		}()
		test(r)
	})
}

// inGroup runs test on three members that are level.
func inGroup(t *testing.T, test func(*rig)) {
	scenario(t, func(r *rig) {
		r.start(r.names...)
		r.level()
		test(r)
	})
}

func (r *rig) config(name string) engine.Config {
	if r.disks[name] == nil {
		r.disks[name] = simdisk.New(uint64(name[0]))
	}
	return engine.Config{
		Name: "QM1", FS: r.disks[name], DataDir: dataDir, LogDir: logDir, LogFilePages: extentPages, AutoCreateQueues: true,
		Report: func(e errlog.Entry) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.reports[name] = append(r.reports[name], e)
		},
	}
}

func peer(name string) roster.Peer { return roster.Peer{Name: name, Address: name + ":1"} }

func (r *rig) start(hosts ...string) {
	r.Helper()
	for _, host := range hosts {
		cfg := Config{QMgr: r.config(host), Node: host, Network: port{r, host}}
		for _, name := range r.names {
			cfg.Peers = append(cfg.Peers, peer(name))
		}
		if r.tune != nil {
			r.tune(host, &cfg)
		}
		m, err := Start(cfg)
		testkit.Check(r, err)
		r.mu.Lock()
		r.members[host] = m
		r.mu.Unlock()
	}
}

func (r *rig) member(name string) *Member {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.members[name]
}

func (r *rig) running() (names []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for name := range r.members {
		names = append(names, name)
	}
	slices.Sort(names)
	return names
}

func (r *rig) unplug(name string) *Member {
	r.mu.Lock()
	defer r.mu.Unlock()
	m := r.members[name]
	delete(r.members, name)
	return m
}

func (r *rig) stop(name string) error {
	defer r.unplug(name)
	return r.member(name).Close(ctx)
}

// crash cuts the power of all the hosts named at one moment. Closing a member can take
// an election timeout, in which one that still ran could begin a term.
func (r *rig) crash(names ...string) {
	var lost []*Member
	for _, name := range names {
		lost = append(lost, r.unplug(name))
		r.disks[name] = r.disks[name].PowerCut()
	}
	for _, m := range lost {
		_ = m.Close(ctx)
	}
}

// ends waits for a member to end by itself, and returns why.
func (r *rig) ends(name string) error {
	r.Helper()
	r.eventually(name+" ends", func() bool { return r.member(name).Err() != nil })
	return r.stop(name)
}

func (r *rig) isolate(name string, cut bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, other := range r.names {
		r.cut[[2]string{name, other}], r.cut[[2]string{other, name}] = cut, cut
	}
}

type port struct {
	*rig
	host string
}

func (p port) reach(address string) *Member {
	p.mu.Lock()
	defer p.mu.Unlock()
	to := strings.TrimSuffix(address, ":1")
	if p.cut[[2]string{p.host, to}] || p.members[p.host] == nil {
		return nil
	}
	return p.members[to]
}

func (p port) Send(address string, _ bool, parts [][]byte) bool {
	to, frame := p.reach(address), bytes.Join(parts, nil)
	if to != nil && !p.isLost(frame) {
		to.Receive(frame)
	}
	return to != nil
}

// lose drops the next count messages of a type.
func (r *rig) lose(count int, t pb.MessageType) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.loses = func(m *pb.Message) bool {
		if m.GetType() != t || count == 0 {
			return false
		}
		count--
		return true
	}
}

func (r *rig) isLost(frame []byte) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	reader := wire.NewReader(frame)
	e, err := readEnvelope(&reader)
	if r.loses == nil || err != nil || e.isPing {
		return false
	}
	m, err := readMessage(&e, &reader)
	return err == nil && r.loses(m)
}

func (p port) Dial(_ context.Context, address string) (net.Conn, error) {
	to := p.reach(address)
	if to == nil {
		return nil, errors.New("connection refused")
	}
	near, far := net.Pipe()
	p.serving.Go(func() { to.Serve(far) })
	return near, nil
}

// eventually waits on the fake clock.
func (r *rig) eventually(what string, holds func() bool) {
	r.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			for _, name := range r.running() {
				r.Logf("%+v %v", r.member(name).Status(), r.member(name).Err())
			}
			r.Fatal("not yet: " + what)
		}
	}
}

// active waits for one of the members named, or of all, to serve.
func (r *rig) active(among ...string) (name string, m *engine.Manager) {
	r.Helper()
	r.eventually("a member is active", func() (found bool) {
		for _, name = range r.running() {
			if m, found = r.member(name).Manager(); found && (among == nil || slices.Contains(among, name)) {
				return true
			}
		}
		return false
	})
	return name, m
}

// replicas returns the running members but the active one.
func (r *rig) replicas() []string {
	active, _ := r.active()
	return slices.DeleteFunc(r.running(), func(name string) bool { return name == active })
}

// level waits until all running members vote, have applied the same, and know so.
func (r *rig) level() {
	r.Helper()
	r.eventually("the members are level", func() bool {
		name, m := r.active()
		for _, ms := range r.member(name).Status().Members {
			if other := r.member(ms.Name); other != nil && (!ms.InSync || ms.Damaged || ms.Index != m.Status().LogIndex || other.Status().Active != name || other.Status().Role == roster.Learner) {
				return false
			}
		}
		return true
	})
}

func (r *rig) said(name, id string) int {
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(slices.DeleteFunc(slices.Clone(r.reports[name]), func(e errlog.Entry) bool { return e.ID != id }))
}

func (r *rig) connect(m *engine.Manager) *engine.Session {
	r.Helper()
	s, err := m.Connect(engine.Client{Trusted: true})
	testkit.Check(r, err)
	return s
}

func (r *rig) producer(s *engine.Session, queue string) *engine.Producer {
	r.Helper()
	p, err := s.OpenProducer(ctx, queue)
	testkit.Check(r, err)
	return p
}

func (r *rig) putOn(m *engine.Manager, queue string, bodies ...string) {
	r.Helper()
	s := r.connect(m)
	defer s.Close()
	p := r.producer(s, queue)
	for _, body := range bodies {
		testkit.Check(r, enginetest.Send(p, enginetest.Text(body)))
	}
}

func (r *rig) put(queue string, bodies ...string) {
	r.Helper()
	_, m := r.active()
	r.putOn(m, queue, bodies...)
}

func (r *rig) drain(m *engine.Manager, queue string) []string {
	r.Helper()
	s := r.connect(m)
	defer s.Close()
	bodies, err := enginetest.Read(s, queue, engine.ConsumerOptions{})
	testkit.Check(r, err)
	return bodies
}

// expectOn makes a member the active one, and empties the queue there.
func (r *rig) expectOn(name, queue string, want ...string) {
	r.Helper()
	r.level()
	testkit.Check(r, r.member(name).HandOver(ctx, name))
	_, m := r.active(name)
	if got := r.drain(m, queue); !slices.Equal(got, want) {
		r.Fatalf("%s has %d messages on %s, %.80q; want %d, %.80q", name, len(got), queue, got, len(want), want)
	}
}

// churn passes that many extents' worth of messages through the log.
func (r *rig) churn(extents int) {
	r.Helper()
	_, m := r.active()
	for range extents * 4 {
		r.putOn(m, "CHURN", strings.Repeat("x", extentPages*vfs.PageSize/4))
		r.drain(m, "CHURN")
		time.Sleep(20 * time.Millisecond)
	}
}

func numbered(n, size int) (bodies []string) {
	for i := range n {
		bodies = append(bodies, fmt.Sprintf("%0*d", size, i))
	}
	return bodies
}

func (r *rig) copyOf(disk *simdisk.Disk) *simdisk.Disk {
	r.Helper()
	clone := simdisk.New(9)
	for _, name := range testkit.Files(disk, "/") {
		b, err := vfs.ReadFile(disk, name)
		testkit.Check(r, errors.Join(err, vfs.MkdirAll(clone, path.Dir(name)), vfs.WriteFileAtomic(clone, name, b)))
	}
	return clone
}

func (r *rig) flip(host, name string, offset int64) {
	r.Helper()
	testkit.FlipBit(r, r.disks[host], name, offset)
}
