package simulation

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/base/chans"
	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/storage/wal"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

var federations = flag.Int("channels", 16, "how many seeds TestChannels runs")

const (
	inQueue        = "IN"
	maxChannelBody = 30_000
	// channelStorm is how long faults come.
	channelStorm = 15 * time.Second
)

// federation is one seed's queue managers. QA has channels to and from the hub, and so has QC if there is one.
type federation struct {
	post
	rng      *rand.Rand // the operator's
	wan      *wan
	branches []*branch
	links    []*link
	// victim, if not nil, will be restored from a copy or made anew.
	victim *branch

	working, storming context.Context
	// noticed is set once a channel has said that an end has changed.
	noticed atomic.Bool
}

// link is a channel. Its transmission queue has the name of the queue manager that it leads to.
type link struct {
	name     string
	from, to *branch
	// mismatched is set until the operator has reset it.
	mismatched atomic.Bool
}

func newFederation(seed uint64) *federation {
	rng := rand.New(rand.NewPCG(seed, 9))
	f := &federation{rng: rng, wan: &wan{
		branches: map[string]*branch{}, latency: 200 * time.Microsecond << rng.IntN(9), rng: rand.New(rand.NewPCG(seed, 10)),
		calm: true, cutUntil: map[[2]*branch]time.Time{},
	}}
	names := []string{"QA", "HUB", "QC"}[:2+rng.IntN(2)]
	victim := rng.IntN(4 * len(names))
	for i, name := range names {
		b := newBranch(name, f.wan, rng, i == victim)
		if f.branches, b.watch = append(f.branches, b), func(e errlog.Entry) { f.watch(b, e) }; i == victim {
			f.victim = b
		}
		b.script = []string{"DEFINE QLOCAL(BALLAST) DEFPSIST(YES) REPLACE", fmt.Sprintf("DEFINE QLOCAL(%s) MAXDEPTH(%d) REPLACE", inQueue, 3<<rng.IntN(5))}
	}
	a, hub := f.branches[0], f.branches[1]
	for _, spoke := range slices.Delete(slices.Clone(f.branches), 1, 2) {
		f.addLink(spoke, hub)
		f.addLink(hub, spoke)
		spoke.script = append(spoke.script, "ALTER QMGR DEFXMITQ(HUB)")
	}
	far := f.branches[len(names)-1]
	a.script = append(a.script, fmt.Sprintf("DEFINE QREMOTE(FAR) RNAME(%s) RQMNAME(%s) REPLACE", inQueue, far.qmgr))
	back := slices.Clone(f.branches)
	slices.Reverse(back)
	requests := f.addStream("FAR", inQueue, f.branches...)
	requests.replies = f.addStream("the replies", inQueue, back...)
	f.addStream("queue://HUB/"+inQueue, inQueue, a, hub)
	f.addStream("queue://"+back[1].qmgr+"/"+inQueue, inQueue, back[:2]...)
	f.addStream("queue://"+far.qmgr+"/MISSING", object.DeadLetterQueue, f.branches...)
	f.addStream("queue://HUB/TOO.LARGE", object.DeadLetterQueue, a).tooLarge = true
	return f
}

// addLink has the senders to one queue manager share its receiver.
func (f *federation) addLink(from, to *branch) {
	rng := f.rng
	both := func() string {
		return fmt.Sprintf("BATCHSZ(%d) HBINT(%d) MAXMSGL(%d) REPLACE", 1+rng.IntN(2<<rng.IntN(6)), [...]int{1, 1, 1, 2, 300}[rng.IntN(5)], maxChannelBody)
	}
	calling := func(b *branch) string {
		return fmt.Sprintf("CONNAME('%s') SHORTRTY(999999) SHORTTMR(%d)", b.address(), 1+rng.IntN(2))
	}
	l := &link{name: "TO." + to.qmgr, from: from, to: to}
	sender, receiver := "CHLTYPE(SDR) "+calling(to), "CHLTYPE(RCVR)"
	if rng.IntN(3) == 0 {
		l.name, sender, receiver = from.qmgr+"."+to.qmgr, "CHLTYPE(SVR)", "CHLTYPE(RQSTR) "+calling(from)
	}
	f.links = append(f.links, l)
	// A channel comes after the queues, or what arrives meanwhile would have nowhere to go.
	from.script = slices.Insert(from.script, 0, fmt.Sprintf("DEFINE QLOCAL(%s) USAGE(XMITQ) MAXDEPTH(%d) NPMCLASS(%s) REPLACE",
		to.qmgr, 100<<rng.IntN(5), [...]string{"NORMAL", "HIGH"}[rng.IntN(2)]))
	from.script = append(from.script, fmt.Sprintf("DEFINE CHANNEL(%s) %s XMITQ(%s) DISCINT(%d) BATCHINT(%d) %s",
		l.name, sender, to.qmgr, [...]int{0, 1, 6000}[rng.IntN(3)], [...]int{0, 0, 30}[rng.IntN(3)], both()))
	to.script = append(to.script, fmt.Sprintf("DEFINE CHANNEL(%s) %s MRRTY(999999) %s", l.name, receiver, both()))
}

// watch allows a channel to say that an end has changed only of the one that has.
func (f *federation) watch(b *branch, e errlog.Entry) {
	if e.ID != "AMQ9526E" {
		return
	}
	var rebuilt *branch
	if f.change(func() { rebuilt = f.rebuilt }); rebuilt == nil || !strings.Contains(e.Text, " end on "+rebuilt.qmgr+" has been ") {
		b.fail(fmt.Errorf("%s says, without cause: %s", b.qmgr, e.Text))
	}
	f.noticed.Store(true)
	for _, l := range f.links {
		if l.from == b && strings.Contains(e.Text, "Channel "+l.name+" ") {
			l.mismatched.Store(true)
		}
	}
}

func (f *federation) failure() (err error) {
	for _, b := range f.branches {
		err = cmp.Or(err, b.failure())
	}
	return err
}

// await fails the seed unless try succeeds in time.
func (f *federation) await(try func() error) bool {
	for deadline := time.Now().Add(settleTimeout); f.failure() == nil; time.Sleep(200 * time.Millisecond) {
		err := try()
		if err == nil {
			return true
		} else if time.Now().Before(deadline) {
			continue
		}
		for _, b := range f.branches {
			said, _ := b.command("DISPLAY CHSTATUS(*) ALL")
			err = fmt.Errorf("%w\n%s: %s", err, b.qmgr, said)
		}
		f.branches[0].fail(fmt.Errorf("after %v: %w", settleTimeout, err))
	}
	return false
}

func (f *federation) insist(b *branch, commands ...string) bool {
	return f.await(func() error {
		_, err := b.command(commands...)
		return err
	})
}

func (l *link) start() string { return "START CHANNEL(" + l.name + ")" }

func (f *federation) startAll() {
	for _, l := range f.links {
		f.insist(l.to, l.start())
		f.insist(l.from, l.start())
	}
}

// reset is the operator's answer to a mismatch.
func (f *federation) reset() {
	for _, l := range f.links {
		if !l.mismatched.Load() {
			continue
		} else if _, err := l.from.command("STOP CHANNEL("+l.name+") MODE(FORCE)", "RESET CHANNEL("+l.name+")", l.start()); err == nil {
			l.mismatched.Store(false)
			l.from.count("resets")
		}
	}
}

// drained gives nil once the link has nothing to send, and nothing in doubt.
func (l *link) drained() error {
	s := l.from.service()
	if s == nil {
		return fmt.Errorf("%s: %w", l.from.qmgr, errNotServing)
	}
	for _, p := range s.manager.Channels().Positions(s.manager.Object(object.Channel, l.name).ID) {
		if p.InDoubt > 0 {
			return fmt.Errorf("channel %s of %s has %d messages in doubt", l.name, l.from.qmgr, p.InDoubt)
		}
	}
	return s.isEmpty(l.to.qmgr)
}

func (s *service) isEmpty(queue string) error {
	if status, _ := s.manager.QueueStatus(s.manager.Object(object.QLocal, queue).ID); status.Depth > 0 {
		return fmt.Errorf("%s of %s holds %d messages", queue, s.branch.qmgr, status.Depth)
	}
	return nil
}

// drainFullDisks has a channel's first start find the disks of its sender full, and then those of its receiver.
func (f *federation) drainFullDisks() {
	l, oneHop, tooLarge := f.links[0], f.streams[2], f.streams[5]
	if slices.ContainsFunc(slices.Concat(l.from.all(), l.to.all()), func(m *machine) bool { return m.config.QMgr.LogRetention != wal.Circular }) {
		return // a linear log needs disk for a get too
	}
	bounded, cancel := context.WithTimeout(f.working, time.Minute)
	defer cancel()
	put := func(s *stream, count int) {
		l.from.use(bounded, func(on *service, session *engine.Session) error {
			_, _ = f.burst(bounded, s, on, session, f.rng, count) // it may be refused
			return nil
		})
	}
	put(tooLarge, f.rng.IntN(3))
	put(oneHop, 40)
	l.from.fillDisks()
	put(oneHop, 40)
	l.to.fillDisks()
	for _, b := range []*branch{l.to, l.from}[:f.rng.IntN(3)] {
		b.use(bounded, takeBallast)
	}
	time.Sleep(2 * time.Second)
	if f.insist(l.from, l.start()) && f.insist(l.to, l.start()) {
		time.Sleep(time.Duration(f.rng.Int64N(int64(15 * time.Second))))
		l.to.setCalm(true)
		f.insist(l.to, "CLEAR QLOCAL(BALLAST)")
		f.await(func() error { return f.missing(func(p *parcel) bool { return p.stream == oneHop }) })
		l.from.count("full disks that drain")
	}
	l.from.setCalm(true)
	f.insist(l.from, "CLEAR QLOCAL(BALLAST)")
}

// takeBallast uses up the reserve of a full disk.
func takeBallast(_ *service, session *engine.Session) error {
	for size := 40_000; size > 100; {
		if enginetest.Put(session, "BALLAST", enginetest.Text(strings.Repeat("x", size))) != nil {
			size /= 4
		}
	}
	return nil
}

func (f *federation) strike(operators *sync.WaitGroup) {
	rng := f.rng
	b, l, lasts := f.branches[rng.IntN(len(f.branches))], f.links[rng.IntN(len(f.links))], someTime(rng)
	switch n := rng.IntN(10); {
	case n < 3:
		b.trouble()
	case n < 4:
		b.setApart(2*time.Second + lasts)
	case n < 8:
		f.wan.strike()
	default:
		end := [...]*branch{l.from, l.to}[rng.IntN(2)]
		stop := fmt.Sprintf("STOP CHANNEL(%s) MODE(%s) STATUS(%s)", l.name, [...]string{"QUIESCE", "FORCE", "TERMINATE"}[rng.IntN(3)], [...]string{"STOPPED", "INACTIVE"}[rng.IntN(2)])
		operators.Go(func() {
			if _, err := end.command(stop); err == nil {
				end.count("stops")
			}
			time.Sleep(lasts / 2)
			_, _ = end.command(l.start()) // or else after the storm
		})
	}
}

// rebuildVictim puts an earlier copy in the place of its disk, or an empty one.
func (f *federation) rebuildVictim(rng *rand.Rand) {
	b, m := f.victim, f.victim.all()[0]
	time.Sleep(time.Duration(rng.Int64N(int64(channelStorm / 2))))
	disk, what := b.copyDisk(), "restores"
	if disk == nil || rng.IntN(3) == 0 {
		disk, what = simdisk.New(rng.Uint64()), "ends that are made anew"
		b.change(func() { m.config.QMgr.AutoCreateQueues = false })
	}
	time.Sleep(someTime(rng))
	b.count(what)
	b.logf("%s", what)
	b.change(func() {
		if m.run != nil {
			m.run.cutOff("replaced")
		}
		m.disk = disk
		f.rebuild(b)
	})
	lives := b.lives.Load()
	f.await(func() error {
		if b.lives.Load() == lives {
			return errNotServing
		}
		_, err := b.command(b.script...)
		return err
	})
	for _, l := range f.links {
		if l.from == b || l.to == b {
			f.insist(b, l.start())
		}
	}
}

func (f *federation) newRng() *rand.Rand { return rand.New(rand.NewPCG(f.rng.Uint64(), 11)) }

func (f *federation) setCalm(calm bool) {
	f.wan.change(func() { f.wan.calm = calm })
	for _, b := range f.branches {
		b.setCalm(calm)
	}
}

func (f *federation) storm() {
	var operators sync.WaitGroup
	f.setCalm(false)
	for _, b := range f.branches {
		if rng := f.newRng(); b == f.victim {
			operators.Go(func() { f.rebuildVictim(rng) })
		} else if b.machines["far"] != nil {
			operators.Go(func() { b.keepSwitching(f.storming) })
		}
	}
	for f.failure() == nil && !chans.Wait(f.storming.Done(), someTime(f.rng)/2) {
		f.strike(&operators)
		f.reset()
	}
	f.setCalm(true)
	operators.Wait()
	f.setCalm(true) // again, after the last switch
}

// settled gives nil once all that was put has come as far as it will.
func (f *federation) settled() error {
	f.reset()
	err := f.missing(func(p *parcel) bool { return !p.old })
	for _, l := range f.links {
		err = cmp.Or(err, l.drained())
	}
	for _, b := range f.branches {
		if s := b.service(); s != nil {
			err = cmp.Or(err, s.isEmpty(inQueue), s.isEmpty(object.DeadLetterQueue))
		}
	}
	return err
}

func (f *federation) work(clients *sync.WaitGroup) {
	for _, b := range f.branches {
		f.insist(b, b.script...)
	}
	var calm context.CancelFunc
	f.storming, calm = context.WithCancel(f.working)
	defer calm()
	for _, b := range f.branches {
		for _, queue := range []string{inQueue, object.DeadLetterQueue} {
			rng := f.newRng()
			clients.Go(func() { f.consume(b, queue, rng) })
		}
	}
	if f.rng.IntN(3) > 0 && f.failure() == nil {
		f.drainFullDisks()
	}
	f.startAll()
	var producing atomic.Int32
	for _, s := range f.streams {
		if rng := f.newRng(); s != f.streams[0].replies {
			producing.Add(1)
			clients.Go(func() { f.produce(s, rng); producing.Add(-1) })
		}
	}
	time.AfterFunc(channelStorm, calm)
	f.storm()
	f.startAll()
	f.await(func() error {
		if err := f.settled(); err != nil || producing.Load() == 0 {
			return err
		}
		return errors.New("a producer cannot put")
	})
}

func (f *federation) run() error {
	var clients sync.WaitGroup
	var stop context.CancelFunc
	f.working, stop = context.WithCancel(ctx)
	for _, b := range f.branches {
		b.background.Go(b.tend)
	}
	f.work(&clients)
	stop()
	for _, b := range f.branches {
		b.end()
	}
	clients.Wait()
	f.wan.carrying.Wait()
	harm := cmp.Or(f.harm, f.missing(func(p *parcel) bool { return p.old && p.persistent && p.path[0] != f.rebuilt }))
	if f.noticed.Load() {
		f.branches[0].count("changed ends that are noticed")
	} else if harm != nil {
		return cmp.Or(f.failure(), fmt.Errorf("no channel has noticed that %s has changed, and %w", f.rebuilt.qmgr, harm))
	}
	return f.failure()
}

func TestChannels(t *testing.T) {
	simulateEstates(t, *federations, []string{
		"messages", "power cuts", "planned switches", "active members that are cut off", "partitions", "connections that are reset",
		"half-dead connections", "connections that arrive late", "connections that break as a disk hangs", "stops", "full disks that drain",
		"KLQ0702W", "restores", "ends that are made anew", "changed ends that are noticed", "resets",
	}, func(seed uint64) (all []*estate, _ error) {
		f := newFederation(seed)
		for _, b := range f.branches {
			all = append(all, b.estate)
		}
		return all, f.run()
	})
}
