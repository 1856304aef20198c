package control

import (
	"cmp"
	"context"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/ops/messaging"
)

// GetParams say which messages to get or browse.
type GetParams struct {
	messaging.Source
	Browse bool `json:"browse,omitempty"`
	// Wait is how long to wait for each message; it may be Forever.
	Wait time.Duration `json:"wait,omitempty"`
	// Batch, if not 0, lowers the number of messages that are committed together.
	Batch int `json:"batch,omitempty"`
	// Handles asks for each message's Handle.
	Handles bool `json:"handles,omitempty"`
	// Paced makes batches no larger than the receiver gets through in a moment.
	Paced bool `json:"paced,omitempty"`
}

// GetResult says what a Get did.
type GetResult struct {
	// Taken counts the messages that the receiver took. Unless they were browsed,
	// Removed of them are known to have left the queue.
	Taken, Removed int64
	// PassedOver counts, for the whole of a queue, the messages that other
	// applications had locked. For another get that ran out of messages, it counts
	// those that are held back after a failure.
	PassedOver int64
}

// A batch ends at either limit, or when the queue has no more for now.
const (
	maxGetBatch      = 4096
	maxGetBatchBytes = 1 << 20
)

// The server sends a batch of messages and then an offer. The client answers with
// how many of them it has taken; the server removes those, returns the rest to
// their places, and confirms. Taking less than all ends the call.
type getNote struct {
	Offer    bool  `json:"offer,omitempty"`
	Expected int64 `json:"expected,omitempty"`
	Removed  int64 `json:"removed"`
}

var getOp = defineStream("get v2", serveGet)

// Receiver takes the first n of a batch of messages, and must take all or fail.
// expected is the number that the whole call should give, or 0 if that is unknown.
type Receiver func(batch []Delivery, expected int64) (n int, err error)

// Get passes messages to receive in batches, and removes only those that it takes.
// When ctx ends, Get finishes the batch in hand and returns ErrInterrupted.
func (c *Client) Get(ctx context.Context, p GetParams, receive Receiver) (GetResult, error) {
	var result GetResult
	var batch []Delivery
	var refusal error
	passedOver, err := getOp.exchange(ctx, c, p, func(f frame) error {
		if f.kind == kindMessage {
			d, err := decodeMessage(f.payload)
			batch = append(batch, d)
			return err
		}
		var note getNote
		if err := f.decode(&note); err != nil {
			return err
		}
		if result.Removed = note.Removed; !note.Offer {
			return nil
		}
		var n int
		n, refusal = receive(batch, note.Expected)
		result.Taken += int64(n)
		clear(batch)
		batch = batch[:0]
		_ = c.send(kindValue, getAnswer{Taken: n, Stop: refusal != nil}) // the server's reason may still be there to read
		return nil
	})
	result.PassedOver = passedOver
	if ctx.Err() != nil && !InDoubt(err) {
		err = ErrInterrupted
	}
	return result, cmp.Or(refusal, err)
}

type getAnswer struct {
	Taken int  `json:"taken"`
	Stop  bool `json:"stop,omitempty"`
}

type getter struct {
	*call
	GetParams
	from     *messaging.Reader
	batch    []*engine.Delivery
	pace     pace
	taken    int64
	removed  int64
	expected int64
}

func serveGet(c *call, p GetParams) (passedOver int64, err error) {
	from, err := c.open(p.Source, p.Browse)
	if err != nil {
		return 0, err
	}
	defer from.Close()
	g := &getter{call: c, GetParams: p, from: from, expected: from.Expected()}
	for g.Count == 0 || g.taken < g.Count {
		// What was read before a fault, such as damage, is still good.
		fault := g.fill()
		if len(g.batch) == 0 {
			return g.passedOver(), fault
		}
		if stop, err := g.offer(); stop || err != nil || fault != nil {
			return 0, cmp.Or(err, fault)
		}
	}
	return 0, nil
}

func (g *getter) passedOver() int64 {
	if !g.Whole && !g.Browse {
		return g.heldBack()
	} else if !g.Whole || g.Chooses() {
		return 0
	}
	status := g.from.Status()
	unavailable := g.from.Withheld(&status)
	if !g.Browse {
		return unavailable
	}
	// Delayed messages are unavailable too, but have been browsed.
	return max(0, min(unavailable, status.Depth-g.taken))
}

// heldBack counts the messages that the get would have had, but for a BODELAY. Among chosen
// ones it takes any member of a message group to be behind one that is held.
func (g *getter) heldBack() (n int64) {
	held := g.from.Status().Held
	if held == 0 || !g.Chooses() {
		return held
	}
	rest, err := g.open(g.Source, true)
	if err != nil {
		return held
	}
	defer rest.Close()
	for d, m, _ := rest.Take(g.ctx, 0); d != nil; d, m, _ = rest.Take(g.ctx, 0) {
		if d.HeldUntil() != 0 || m.GroupHash != 0 {
			n++
		}
	}
	return n
}

// fill sends a batch, waiting only for its first message.
func (g *getter) fill() error {
	limit := int64(min(cmp.Or(g.Batch, maxGetBatch), maxGetBatch))
	if g.Count > 0 {
		limit = min(limit, g.Count-g.taken)
	}
	if g.Paced {
		limit = min(limit, g.pace.limit())
	}
	g.batch = g.batch[:0]
	defer g.from.Pause()
	for bytes := 0; int64(len(g.batch)) < limit && bytes < maxGetBatchBytes; {
		d, m, err := g.next()
		if d == nil {
			return err
		}
		g.batch = append(g.batch, d)
		bytes += len(m.Content)
		if err := g.sendMessage(&m); err != nil {
			return err
		}
	}
	return nil
}

func (g *getter) next() (d *engine.Delivery, m Delivery, err error) {
	if d, m.Message, err = g.from.Take(g.ctx, 0); d == nil && err == nil && len(g.batch) == 0 && g.Wait != 0 {
		g.watch()
		d, m.Message, err = g.from.Take(g.ctx, g.Wait)
	}
	if d != nil {
		if m.Backouts, m.HeldUntil = d.Backouts, d.HeldUntil(); g.Handles {
			m.Handle = g.from.Handle(d, &m.Message).String()
		}
	}
	return d, m, err
}

func (c *conn) sendMessage(d *Delivery) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.head = appendMessageHead(c.head[:0], d)
	return writeFrame(c.w, kindMessage, c.head, d.Content)
}

// offer settles the batch. After an error, the end of the session returns it.
func (g *getter) offer() (stop bool, err error) {
	if err := g.send(kindValue, getNote{Offer: true, Expected: g.expected, Removed: g.removed}); err != nil {
		return true, err
	}
	offered := time.Now()
	answer, err := g.answer()
	if err != nil {
		return true, err
	}
	g.pace.observe(answer.Taken, time.Since(offered))
	g.taken += int64(answer.Taken)
	if g.Browse {
		return answer.Stop, nil
	}
	g.from.Session.Return(g.batch[answer.Taken:], engine.Released)
	if answer.Taken == 0 {
		return answer.Stop, nil
	}
	if err := messaging.Remove(g.from.Session, g.batch[:answer.Taken]...); err != nil {
		return true, err
	}
	g.removed = g.taken
	return answer.Stop, g.send(kindValue, getNote{Removed: g.removed})
}

func (g *getter) answer() (a getAnswer, err error) {
	f, err := g.read()
	if err == nil && f.kind == kindEnd {
		g.interrupt(ErrInterrupted)
		f, err = g.read()
	}
	if err != nil {
		return a, err
	}
	if f.kind != kindValue || f.decode(&a) != nil || a.Taken < 0 || a.Taken > len(g.batch) || a.Taken < len(g.batch) && !a.Stop {
		g.from.Session.Close()
		return a, errProtocol
	}
	return a, nil
}
