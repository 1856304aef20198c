package simulation

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

// ledger is what a source's only client has committed, as the contents of the queues after each
// commit. Every commit puts a new message, so no two of those are the same.
type ledger struct {
	pages []page
	// floor is the earliest page that the site which serves may be at.
	floor  int
	lastID int
}

type page struct {
	queues      contents
	confirmedAt time.Time // zero if the outcome is unknown
}

// contents has each queue's bodies, in order.
type contents map[string][]string

var ledgerQueues = []string{"A", "B", "LARGE"}

func (c contents) equal(other contents) bool {
	return !slices.ContainsFunc(ledgerQueues, func(q string) bool { return !slices.Equal(c[q], other[q]) })
}

func (c contents) String() string {
	var b strings.Builder
	for _, q := range ledgerQueues {
		fmt.Fprintf(&b, "%s%.6s ", q, c[q])
	}
	return b.String()
}

// readContents needs no session. from limits it as in ReadIntactFrom.
func readContents(m *engine.Manager, from func(*object.Def) map[record.Lane]uint64) (contents, error) {
	found := contents{}
	for _, name := range ledgerQueues {
		def := m.Object(object.QLocal, name)
		if def == nil {
			continue
		}
		lost, err := m.Recovery().ReadIntactFrom(ctx, def.ID, from(def), func(msg *message.Message) error {
			found[name] = append(found[name], enginetest.Body(*msg))
			return nil
		})
		if err != nil || lost > 0 {
			return nil, cmp.Or(err, fmt.Errorf("%d messages of %s cannot be read", lost, name))
		}
	}
	return found, nil
}

func wholeQueue(*object.Def) map[record.Lane]uint64 { return nil }

func (l *ledger) last() contents { return l.pages[len(l.pages)-1].queues }

// find returns the page that has just those contents, or -1.
func (l *ledger) find(c contents) int {
	for i, p := range slices.Backward(l.pages) {
		if p.queues.equal(c) {
			return i
		}
	}
	return -1
}

// resume goes on from what a source holds.
func (l *ledger) resume(found contents) error {
	i := l.find(found)
	if i < 0 {
		return fmt.Errorf("it holds what no commit has left:\n%v\nthe last left\n%v", found, l.last())
	} else if i < l.floor {
		return fmt.Errorf("it has %d commits, and must have %d", i, l.floor)
	}
	l.pages, l.floor = l.pages[:i+1], i
	return nil
}

// loseAfter allows the commits that were not confirmed before then to be lost.
func (l *ledger) loseAfter(asOf time.Time) {
	for l.floor > 0 && (l.pages[l.floor].confirmedAt.IsZero() || !l.pages[l.floor].confirmedAt.Before(asOf)) {
		l.floor--
	}
}

// clerk is the client. Beside its small transactions it keeps a large one open, whose pieces are in the log.
type clerk struct {
	*ledger
	rng     *rand.Rand
	session *engine.Session
	large   *engine.Tx
	inLarge []string
}

func (c *clerk) put(tx *engine.Tx, queue string, size int) (body string, err error) {
	c.lastID++
	body = fmt.Sprintf("%06d", c.lastID) + strings.Repeat(string(rune('a'+c.lastID%26)), size)
	return body, enginetest.PutIn(c.session, tx, queue, enginetest.Text(body))
}

func (c *clerk) step() error {
	if c.rng.IntN(3) > 0 {
		return c.commitSmall()
	}
	if c.large == nil {
		c.large, c.inLarge = c.session.Begin(), nil
	}
	body, err := c.put(c.large, "LARGE", 6000+c.rng.IntN(14000))
	if c.inLarge = append(c.inLarge, body); err != nil || len(c.inLarge) < 2+c.rng.IntN(3) {
		return err
	}
	tx, next := c.large, maps.Clone(c.last())
	if c.large = nil; c.rng.IntN(5) == 0 {
		tx.Rollback()
		return nil
	}
	next["LARGE"] = slices.Concat(next["LARGE"], c.inLarge)
	return c.commit(tx, next)
}

// commitSmall gets from the queues that are long, and puts to two.
func (c *clerk) commitSmall() error {
	tx, next := c.session.Begin(), maps.Clone(c.last())
	for queue, keep := range map[string]int{"A": 12, "B": 3, "LARGE": 3} {
		for len(next[queue]) > keep {
			d, m, err := enginetest.Next(c.session, queue, engine.ConsumerOptions{})
			if err != nil {
				return err
			} else if body := enginetest.Body(m); body != next[queue][0] {
				return fmt.Errorf("%w: %s gave %.6s, and not %.6s", errWrongMessage, queue, body, next[queue][0])
			} else if err := tx.Ack(d, false); err != nil {
				return err
			}
			next[queue] = next[queue][1:]
		}
	}
	for _, queue := range ledgerQueues[:2] {
		body, err := c.put(tx, queue, c.rng.IntN(1<<c.rng.IntN(12)))
		if err != nil {
			return err
		}
		next[queue] = append(slices.Clip(next[queue]), body)
	}
	return c.commit(tx, next)
}

var errWrongMessage = errors.New("a get has the wrong message")

// clear comes before the clerk has opened the queue.
func (c *clerk) clear(m *engine.Manager, queue string) error {
	next := maps.Clone(c.last())
	delete(next, queue)
	return c.enter(next, func() error { return m.Clear(ctx, queue) })
}

func (c *clerk) commit(tx *engine.Tx, next contents) error {
	return c.enter(next, func() error { return enginetest.Commit(tx) })
}

func (c *clerk) enter(next contents, change func() error) error {
	c.pages = append(c.pages, page{queues: next})
	if err := change(); err != nil {
		return err
	}
	c.floor = len(c.pages) - 1
	c.pages[c.floor].confirmedAt = time.Now()
	return nil
}
