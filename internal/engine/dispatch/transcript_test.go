package dispatch

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/engine/catalog"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/model/selector"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/segment"
	"github.com/keelq/keelq/internal/storage/state"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/transcript"
)

// TestTranscripts runs the files in testdata, on one queue. A message's name is also its id.
//
//	start [ATTRIBUTE=VALUE...] [slow-log]   a slow log shows its entries, and keeps them until "sync"
//	put NAME...|count=N [priority=N] [non-persistent] [group=G,...] [correlation=C] [type=T] [expires=TIME] [delay=TIME]
//	open CONSUMER... [client=C] [browse] [delayed] [unseen] [apart] [id=ID] [correlation=C] [type=T] [affinity=A] [default=OUTCOME]
//	get CONSUMER [n=N] [ack], drain CONSUMER, pause CONSUMER, close CONSUMER
//	looks CONSUMER                          how many messages it has considered since this was last asked
//	ack NAME..., join NAME... [keep], return NAME... as=OUTCOME, abandon NAME... why=ENDING
//	lose CONSUMER                           its client goes away with all that it holds, and connects again
//	after TIME, checkpoint, crash, overdue, found-full
//	alter [ATTRIBUTE=VALUE...], jump TIME [back], held   a jump moves only the wall clock
func TestTranscripts(t *testing.T) { transcript.Run(t, start) }

type script struct {
	*transcript.Step
	state   *state.State
	catalog *catalog.Catalog
	queue   *Queue
	now     time.Time
	jumped  time.Duration
	timers  []*timer

	slowLog  bool
	unsynced []func()
	messages map[record.Key]message.Message
	indexes  map[record.Lane][]segment.Entry // of the queue files

	clients    map[string]*Client
	consumers  map[string]*Consumer
	deliveries map[string]*Delivery
	looked     map[*Consumer]int
}

type timer struct {
	at time.Time
	fn func()
}

var (
	outcomes = map[string]Outcome{"released": Released, "failed": Failed, "rejected": Rejected, "accepted": Accepted, "not-here": Released | NotHere}
	endings  = map[string]Ending{"rollback": RolledBack, "timeout": TimedOut, "full-log": Aborted, "stop": ManagerStopped}
)

func known[T any](all map[string]T, name string) T {
	value, ok := all[name]
	if !ok {
		panic("unknown: " + name)
	}
	return value
}

func start(step *transcript.Step) func() { return newScript(step).run }

func newScript(step *transcript.Step) *script {
	s := &script{Step: step, state: state.New(), now: time.Unix(1e9, 0), messages: map[record.Key]message.Message{}, indexes: map[record.Lane][]segment.Entry{}}
	def := &object.Def{ID: 1, Kind: object.QLocal, Name: "Q", Attrs: s.Attributes()}
	s.state.Apply(&record.Entry{Type: record.Define, Def: def}, 0)
	s.catalog = catalog.New("QM1", s.state)
	s.catalog.Defined(def)
	s.startDispatcher()
	return s
}

func (s *script) startDispatcher() {
	d := New(Hooks{
		Notify: func(fn func()) { fn() }, Changed: func() {}, DeadlineMoved: func() {},
		After: func(delay time.Duration, fn func()) func() {
			t := &timer{s.now.Add(delay), fn}
			s.timers = append(s.timers, t)
			return func() { t.fn = func() {} }
		},
		Idle: func(q *Queue) {
			for _, change := range q.RetractSeen(true) {
				s.logSeen(change)
			}
		},
		Clocks:     func() (wall, steady int64) { return s.now.Add(s.jumped).UnixMilli(), s.now.UnixMilli() },
		LogIfRoom:  func(ops []record.Op) bool { s.apply(ops...); return true },
		CachedPage: func(*segment.Ref, uint64, segment.Want) ([]segment.Entry, bool) { return nil, false },
	})
	d.Defined(s.catalog.Queue(1))
	s.queue, s.slowLog, s.unsynced, s.timers = d.Queue(1), s.Flag("slow-log"), nil, nil
	s.clients, s.consumers, s.deliveries = map[string]*Client{}, map[string]*Consumer{}, map[string]*Delivery{}
	s.looked = map[*Consumer]int{}
	s.queue.InheritSeen()
	s.queue.Retries.Inherit()
}

func (s *script) run() {
	switch s.Verb {
	case "put":
		s.put()
	case "open":
		s.open()
	case "get":
		s.get(s.Name(), s.Number("n", 1), s.Flag("ack"))
	case "drain":
		s.get(s.Name(), 1000, false)
	case "looks":
		c := s.consumers[s.Name()]
		s.Say("%s has considered %d", s.Name(), c.looks-s.looked[c])
		s.looked[c] = c.looks
	case "pause":
		s.consumers[s.Name()].EndPause()
		s.consumers[s.Name()].Pause()
	case "close":
		s.consumers[s.Name()].Close()
	case "ack":
		s.remove(s.surrendered()...)
	case "join":
		keep := s.Flag("keep")
		for _, d := range s.named() {
			d.JoinTransaction(keep)
		}
	case "return":
		s.record(GiveBack(s.surrendered(), known(outcomes, s.Text("as")), true))
	case "abandon":
		s.record(Abandon(slices.DeleteFunc(s.named(), (*Delivery).KeepAfterRollback), known(endings, s.Text("why"))))
	case "lose":
		c, again := s.consumers[s.Name()], &Consumer{}
		c.Close()
		s.record(Abandon(c.client.TakeHeld(), ClientLost))
		s.consumers[s.Name()], s.clients[s.Name()], c.Options.Affinity = again, &Client{}, nil
		s.clients[s.Name()].Open(again, s.queue, c.Options)
	case "after":
		s.advance(s.now.Add(transcript.Duration(s.Name())))
	case "sync":
		for ; len(s.unsynced) > 0; s.unsynced = s.unsynced[1:] {
			s.unsynced[0]()
		}
	case "checkpoint":
		s.checkpoint()
	case "crash":
		for _, d := range s.deliveries {
			s.queue.Unlock(d.Key(), 0)
		}
		s.startDispatcher()
	case "alter":
		s.alter(s.Attributes())
	case "jump":
		by := transcript.Duration(s.Name())
		if s.Flag("back") {
			by = -by
		}
		s.jumped += by
	case "held":
		s.Say("%d held", s.queue.Retries.Held())
	case "overdue":
		s.queue.Overdue = true
	case "found-full":
		s.sayEvent(s.queue.FoundFull())
	default:
		panic("unknown step " + s.Verb)
	}
}

func (s *script) advance(to time.Time) {
	for {
		slices.SortStableFunc(s.timers, func(a, b *timer) int { return a.at.Compare(b.at) })
		if len(s.timers) == 0 || s.timers[0].at.After(to) {
			s.now = to
			return
		}
		due := s.timers[0]
		s.now, s.timers = due.at, s.timers[1:]
		due.fn()
	}
}

func (s *script) alter(attributes map[string]string) {
	def := &object.Def{ID: 1, Kind: object.QLocal, Name: "Q", Attrs: attributes}
	s.state.Apply(&record.Entry{Type: record.Define, Def: def}, 0)
	s.queue.dispatcher.Defined(s.catalog.Defined(def))
}

func (s *script) apply(ops ...record.Op) {
	s.state.Apply(&record.Entry{Type: record.Commit, Ops: ops}, 1)
}

func (s *script) log(what string, then func(), ops ...record.Op) {
	durable := func() { s.apply(ops...); then() }
	if !s.slowLog {
		durable()
		return
	}
	s.Say("logs %s", what)
	s.unsynced = append(s.unsynced, durable)
}

func (s *script) logSeen(change SeenChange) {
	s.log(fmt.Sprint("a seen mark at ", change.below), change.End, change.Op())
}

func (s *script) sayEvent(e Event, due bool) {
	if due {
		s.Say("%s at %d", e.Name, s.queue.Depth)
	}
}

// put numbers the messages that have no names.
func (s *script) put() {
	persistence, now := message.Persistent, s.now.UnixMilli()
	if s.Flag("non-persistent") {
		persistence = message.NonPersistent
	}
	names := s.Names()
	for i := range int(s.Number("count", 0)) {
		names = append(names, fmt.Sprint(len(s.messages)+i+1))
	}
	groups := strings.Split(s.Text("group"), ",") // in turn
	for i, name := range names {
		msg := testkit.Must(message.Build(&message.Fields{ID: name, GroupID: groups[i%len(groups)], CorrelationID: s.Text("correlation"), Subject: s.Text("type")}))
		msg.Persistence, msg.Priority, msg.DeliverAt = persistence, uint8(s.Number("priority", 4)), now+transcript.Duration(s.Text("delay")).Milliseconds()
		if life := transcript.Duration(s.Text("expires")); life > 0 {
			msg.Expiry = now + life.Milliseconds()
		}
		s.store(&msg)
	}
}

func (s *script) store(msg *message.Message) record.Key {
	op := s.queue.PutOp(msg, s.queue.PutPolicy, s.now.UnixMilli())
	s.apply(op)
	key := record.Key{Lane: op.Lane, Seq: s.queue.Lane(op.Lane).Next() - 1}
	s.messages[key] = op.Message
	if s.sayEvent(s.queue.DepthEvent()); !op.Lane.IsWaiting() {
		s.queue.Offer(msg.IDHash, msg.CorrelationHash, msg.GroupHash, s.now.UnixMilli())
	}
	return key
}

func (s *script) open() {
	o := Options{
		Browse: s.Flag("browse"), Delayed: s.Flag("delayed"), Unseen: s.Flag("unseen"), Apart: s.Flag("apart"),
		MessageID: s.Text("id"), CorrelationID: s.Text("correlation"),
	}
	if affinity := s.Text("affinity"); affinity != "" {
		o.Affinity = affinity
	}
	if kind := s.Text("type"); kind != "" {
		o.Selector = testkit.Must(selector.Parse("JMSType = '" + kind + "'"))
	}
	if outcome := s.Text("default"); outcome != "" {
		o.Default = new(known(outcomes, outcome))
	}
	for _, name := range s.Names() {
		client := cmp.Or(s.Text("client"), name)
		s.clients[client], s.consumers[name] = cmp.Or(s.clients[client], &Client{}), &Consumer{}
		o.Notify = func() { s.Say("%s is woken", name) }
		s.clients[client].Open(s.consumers[name], s.queue, o)
	}
}

// get prints the messages, and after a series of them what they have in common.
func (s *script) get(consumer string, n int64, ack bool) {
	var series []string
	var names, note string
	endSeries := func() {
		if names != "" {
			series, names = append(series, names[1:]+note), ""
		}
	}
	for range n {
		d, msg, obstacle := s.next(s.consumers[consumer])
		if d == nil {
			endSeries()
			series = append(series, obstacle)
			break
		}
		if next := describe(d, &msg); next != note {
			endSeries()
			note = next
		}
		if names += " " + msg.ID(); ack && d.client.Surrender(d) {
			s.remove(d)
		}
	}
	endSeries()
	s.Say("%s: %s", consumer, strings.Join(series, ", "))
}

func describe(d *Delivery, msg *message.Message) string {
	var notes []string
	if d.Backouts > 0 {
		notes = append(notes, fmt.Sprint("count ", d.Backouts))
	}
	if msg.Redelivered {
		notes = append(notes, "redelivered")
	}
	if d.OnTrial() {
		notes = append(notes, "on trial")
	}
	if notes == nil {
		return ""
	}
	return " (" + strings.Join(notes, ", ") + ")"
}

// next is session.Consumer.Poll, without its waits.
func (s *script) next(c *Consumer) (d *Delivery, msg message.Message, obstacle string) {
	found, ok, err := c.Find(s.now.UnixMilli())
	switch msg = s.messages[found.Key]; {
	case errors.Is(err, ErrYield):
		return nil, msg, "yields the lock"
	case errors.Is(err, ErrPageWanted):
		r := c.WantedPage()
		entries := segment.EntriesFrom(s.indexes[r.From.Lane], r.From.Seq)
		c.GivePage(r, entries[:min(len(entries), 2)])
		s.Say("reads the index from %d", r.From.Seq)
		return s.next(c)
	case !ok:
		c.Arm(false)
		return nil, msg, "nothing"
	case !c.Matches(&msg, 0):
		c.Pass(found.Key)
		return s.next(c)
	case c.Options.Browse:
		d = c.Browse(found.Key, s.queue.Backouts(found.Key))
	default:
		in := c.Obstacle(found)
		if in == Taken {
			return s.next(c)
		} else if in == None && c.Shows() && !s.markSeen(found.Key) {
			in = Counting
		}
		if in != None {
			c.StandBy()
			return nil, msg, map[Obstacle]string{OnTrial: "held back", Counting: "waits for the log", Pausing: "waits out a pause"}[in]
		}
		d = c.Take(found)
		c.Deliver(d, &msg)
		s.deliveries[msg.ID()] = d
	}
	c.Served()
	return d, msg, ""
}

func (s *script) markSeen(key record.Key) bool {
	if s.queue.MarkIsNear(key) {
		change, _ := s.queue.MarkAhead(key, true, s.now)
		s.logSeen(change)
	}
	return s.queue.IsMarked(key)
}

func (s *script) named() (deliveries []*Delivery) {
	for _, name := range s.Names() {
		deliveries = append(deliveries, known(s.deliveries, name))
	}
	return deliveries
}

func (s *script) surrendered() []*Delivery {
	return slices.DeleteFunc(s.named(), func(d *Delivery) bool { return !d.client.Surrender(d) })
}

func (s *script) remove(deliveries ...*Delivery) {
	for _, d := range deliveries {
		s.apply(d.RemoveOp(record.Got))
		d.Removed()
		s.sayEvent(s.queue.DepthEvent())
	}
}

func (s *script) record(r Returned) {
	for _, d := range r.Failed {
		ops := d.BeginCount(nil)
		s.log(fmt.Sprint("a count of ", ops[0].Count), func() { d.EndCount(true) }, ops...)
	}
	for _, d := range r.Accepted {
		s.Say("%s is removed", new(s.messages[d.Key()]).ID())
	}
	for _, d := range r.Poison {
		s.Say("%s moves to the backout queue with count %d", new(s.messages[d.Key()]).ID(), d.Count())
	}
	s.remove(slices.Concat(r.Accepted, r.Poison)...)
}

// checkpoint moves each lane's messages to a run, whose index has two entries to a page.
func (s *script) checkpoint() {
	cut := &s.state.Freeze(func(*object.Def) bool { return false }).Objects[0]
	for i := range cut.Lanes {
		lane := &cut.Lanes[i]
		ref := segment.Ref{Queue: 1, Lane: uint8(lane.ID)}
		for seq, m := range lane.Survivors {
			ref.Count++
			ref.First, ref.Last, ref.Bytes = cmp.Or(ref.First, seq), seq, ref.Bytes+int64(m.Size)
			s.indexes[lane.ID] = append(s.indexes[lane.ID], EntryOf(lane.ID, seq, m))
		}
		if lane.Tail = nil; ref.Count > 0 {
			lane.Runs = append(lane.Runs, state.NewRun(ref))
		}
	}
	s.state.Install(cut)
}
