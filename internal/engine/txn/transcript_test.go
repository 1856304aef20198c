package txn

import (
	"cmp"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/engine/catalog"
	"github.com/keelq/keelq/internal/engine/dispatch"
	"github.com/keelq/keelq/internal/engine/meter"
	"github.com/keelq/keelq/internal/engine/space"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/state"
	"github.com/keelq/keelq/internal/storage/wal"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/transcript"
)

// TestTranscripts runs the files in testdata, on the queues A and B. The log has 3+2 extents of
// 1M, so a piece is 64K. An entry costs 1,000 bytes more than its size, which is 31 bytes, 66 more
// than each put's size, and 27 for each get.
//
//	start [ATTRIBUTE=VALUE...] [copies=N]   copies are those that other transactions hold
//	put [tx=T] [to=AB] [size=N] [id=ID] [body=TEXT] [non-persistent] [delayed] [connection=C] [as-received]
//	get [tx=T] [connection=C] [keep]        from A
//	commit T, rollback T, after TIME, restart clock=SHIFT
//	show                                    all that is not zero
func TestTranscripts(t *testing.T) { transcript.Run(t, start) }

type script struct {
	*transcript.Step
	state  *state.State
	budget *space.Budget
	table  *Table
	now    time.Time
	logged wal.Pos

	client   dispatch.Client
	consumer dispatch.Consumer
	received message.Receipt // with the last get
	txs      map[string]*Tx
	receipts map[string]*Receipts
}

func (s *script) Room() int64         { return 3 << 20 }
func (s *script) Cost(size int) int64 { return int64(size) + 1000 }

func start(step *transcript.Step) func() {
	s := &script{Step: step, state: state.New(), now: time.Unix(1e9, 0), txs: map[string]*Tx{}, receipts: map[string]*Receipts{}}
	s.state.ResidentBudget = 1 << 20 // so that a get finds its message in memory
	limits := space.Limits{Name: "QM1", Layout: space.Circular{}, ExtentSize: 1 << 20, Extents: 5, Primary: 3 << 20, Total: 5 << 20}
	s.budget = space.New(limits, space.View{State: s.state, Log: s, Backlog: func() space.Backlog { return space.Backlog{} }}, space.Signals{})
	c := catalog.New("QM1", s.state)
	s.table = NewTable(s.state, c, s.budget, &meter.Meter{Started: s.now})
	s.table.extraCopies = s.Number("copies", 0)
	c.Defined(&object.Def{Kind: object.QMgr, Attrs: s.Attributes()})
	for i, name := range []string{"A", "B"} {
		def := &object.Def{ID: object.ID(i + 1), Kind: object.QLocal, Name: name, Attrs: s.Attributes()}
		s.state.Apply(&record.Entry{Type: record.Define, Def: def}, 0)
		s.table.Defined(c.Defined(def))
	}
	d := dispatch.New(dispatch.Hooks{DeadlineMoved: func() {}})
	d.Defined(c.Queue(1))
	s.client.Open(&s.consumer, d.Queue(1), dispatch.Options{Delayed: true})
	return s.run
}

func (s *script) run() {
	var err error
	switch s.Verb {
	case "put":
		err = s.put(s.tx(), s.connection())
	case "get":
		err = s.get(s.tx(), s.connection(), s.Flag("keep"))
	case "commit":
		s.commit(s.Name()+" commits", s.txs[s.Name()].ID(), s.txs[s.Name()].Commit())
	case "rollback":
		tx := s.txs[s.Name()]
		tx.LeaveKept()
		gets := tx.Discard()
		s.Say("%s rolls back, and returns %d", s.Name(), len(gets))
		if dispatch.GiveBack(gets, dispatch.Released, false); tx.ID() != 0 {
			s.apply(&record.Entry{Type: record.Rollback, Tx: tx.ID()})
		}
	case "after":
		s.now = s.now.Add(transcript.Duration(s.Name()))
	case "restart":
		s.now = s.now.Add(transcript.Duration(s.Text("clock")))
		s.table = NewTable(s.state, s.table.catalog, s.budget, &meter.Meter{Started: s.now})
		for q := range s.table.catalog.Queues() {
			s.table.Defined(q)
		}
	case "show":
		s.show()
	default:
		panic("unknown step " + s.Verb)
	}
	if err != nil {
		s.Say("%s", transcript.Refusal(err))
	}
}

func (s *script) tx() *Tx {
	name := s.Text("tx")
	if name != "" && s.txs[name] == nil {
		s.txs[name] = new(s.table.Begin(nil))
	}
	return s.txs[name]
}

func (s *script) connection() *Receipts {
	name := s.Text("connection")
	s.receipts[name] = cmp.Or(s.receipts[name], &Receipts{})
	return s.receipts[name]
}

func (s *script) apply(e *record.Entry) {
	s.logged++
	s.state.Apply(e, s.logged)
}

func (s *script) parseMessage() (msg message.Message) {
	if id := s.Text("id"); id != "" {
		msg = testkit.Must(message.Build(&message.Fields{ID: id, Body: []byte(s.Text("body"))}))
	} else {
		msg.Content = make([]byte, s.Number("size", 1000))
	}
	if msg.Persistence = message.Persistent; s.Flag("non-persistent") {
		msg.Persistence = message.NonPersistent
	}
	if s.Flag("delayed") {
		msg.DeliverAt = s.now.Add(time.Hour).UnixMilli()
	}
	if s.Flag("as-received") {
		msg.Receipt = s.received
	}
	return msg
}

// put is what session.Producer and traffic.Mover do, given room in the log and on the disk.
func (s *script) put(tx *Tx, senders *Receipts) error {
	msg, to := s.parseMessage(), cmp.Or(s.Text("to"), "A")
	var put Put
	for i, name := range to {
		q, nth := s.table.Queue(object.ID(name-'A'+1)), strings.Count(to[:i], string(name))
		op := q.PutOp(&msg, q.PutPolicy, s.now.UnixMilli())
		if q.Window() != nil {
			if resend, err := q.IsResend(&op, nth, msg.BodySum(), msg.Receipt, senders, s.table.WindowClock(s.now)); err != nil {
				return err
			} else if resend {
				s.Say("a resend to %c", name)
				continue
			}
		}
		if err := q.HasRoom(nth+1, len(msg.Content)); err != nil {
			return err
		}
		put.Ops, put.Queues, put.Remembered = append(put.Ops, op), append(put.Queues, q), put.Remembered || op.Once != nil
	}
	if tx == nil {
		w := Work{Ops: put.Ops, Remembered: put.Remembered}
		for i := range put.Ops {
			w.Claims = append(w.Claims, s.table.Claim(put.Queues[i], &put.Ops[i], nil))
		}
		if len(w.Ops) > 0 {
			s.commit("put", 0, w)
		}
		return nil
	}
	plan, err := tx.Plan(put.Ops)
	if err != nil {
		return err
	}
	if piece := tx.Put(&put, plan, s.now); piece != nil {
		s.Say("logs a piece of transaction %d, with %d", tx.ID(), len(piece))
		s.apply(&record.Entry{Type: record.Piece, Tx: tx.ID(), Ops: piece})
	}
	return nil
}

func (s *script) get(tx *Tx, getters *Receipts, keep bool) error {
	found, _, _ := s.consumer.Find(s.now.UnixMilli())
	slot, _ := s.consumer.Queue.Lane(found.Key.Lane).Locate(found.Key.Seq)
	d, msg := s.consumer.Take(found), slot.Message
	s.consumer.Deliver(d, &msg)
	s.table.GiveReceipt(getters, 1, found.Key, &msg)
	if s.received = msg.Receipt; tx == nil {
		s.client.Surrender(d)
		s.apply(&record.Entry{Type: record.Commit, Ops: []record.Op{d.RemoveOp(record.Got)}})
		d.Removed()
		return nil
	}
	if err := tx.TakesMore(); err != nil {
		return err
	}
	return tx.Get(d, keep, s.now)
}

func (s *script) commit(what string, id uint64, w Work) {
	e := &record.Entry{Type: record.Commit, Tx: id, Ops: w.Ops}
	if w.Remembered {
		e.Clock = s.table.WindowClock(s.now)
	}
	s.apply(e)
	s.budget.Log.Reserve(&w.Reserved, 0)
	var stored int64
	for i := range w.Claims {
		if s.table.Release(&w.Claims[i]); w.Claims[i].Stored() {
			stored++
		}
	}
	for _, d := range w.Gets {
		d.Removed()
	}
	s.sayCounts(what, count{stored, "stored"}, count{int64(len(w.Claims)) - stored, "dropped as a resend"}, count{int64(len(w.Gets)), "removed"})
}

type count struct {
	n  int64
	of string
}

func (s *script) sayCounts(what string, counts ...count) {
	var parts []string
	for _, c := range counts {
		if c.n != 0 {
			parts = append(parts, fmt.Sprint(c.n, " ", c.of))
		}
	}
	s.Say("%s: %s", what, cmp.Or(strings.Join(parts, ", "), "nothing"))
}

func (s *script) show() {
	t, claimed := s.table, s.budget.Claimed()
	var counts []count
	for _, q := range []*Queue{t.Queue(1), t.Queue(2)} {
		all, uncommitted := q.Claimed()
		counts = append(counts, count{q.Depth, "on " + q.Def.Name}, count{int64(uncommitted), "uncommitted for " + q.Def.Name},
			count{all - int64(uncommitted), "other claims"}, count{int64(len(q.windowWork().admitted)), "ids on their way"})
	}
	s.sayCounts("queues", counts...)
	s.sayCounts("bytes", count{t.Buffered(), "in memory"}, count{s.budget.Log.Reserved(), "reserved"},
		count{claimed.Persistent, "claimed"}, count{claimed.Volatile, "claimed in memory"})
	if id, from := t.Oldest(); id != 0 || t.AnyLogged() {
		s.Say("transaction %d holds the log from entry %d", id, uint64(from))
	}
}
