package rest

import (
	"crypto/rand"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/message"
)

// leases keep deliveries between requests. They live in memory only: after a
// restart the messages are simply on their queues.
type leases struct {
	limit int

	mu      sync.Mutex
	count   int // of places taken, which includes those of leases being settled
	byID    map[string]*lease
	holders map[holderKey][]*holder
}

type holderKey struct{ user, login, host string }

func keyOf(client engine.Client) holderKey {
	return holderKey{client.User, client.Login.User, client.Host()}
}

// holder is the session that one user's leases from one host share, so that one
// transaction can acknowledge any of them. It ends when nothing uses it.
type holder struct {
	key holderKey
	// outside gives the session its rights. One name may come with other groups, or from another source.
	outside *auth.Outside
	session *engine.Session
	users   int // leases and requests
	// byMessage has the leases whose messages came with a receipt, by message id.
	byMessage map[string]*lease
}

type lease struct {
	id       string
	holder   *holder
	delivery *engine.Delivery
	expires  time.Time
	timer    *time.Timer
	page     []*lease // those that one request was given

	messageID string
	receipt   message.Receipt
}

// hold returns the client's holder, which the caller must let go.
func (ls *leases) hold(m *engine.Manager, client engine.Client) (*holder, error) {
	client.Application = "REST leases"
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.holders == nil {
		ls.holders, ls.byID = map[holderKey][]*holder{}, map[string]*lease{}
	}
	key := keyOf(client)
	var h *holder
	for _, other := range ls.holders[key] {
		if other.session.Err() == nil && other.outside.Equal(client.Login.Outside) {
			h = other
		}
	}
	if h == nil {
		session, err := m.Connect(client)
		if err != nil {
			return nil, err
		}
		h = &holder{key: key, outside: client.Login.Outside, session: session, byMessage: map[string]*lease{}}
		ls.holders[key] = append(ls.holders[key], h)
	} else if err := h.session.TakesMore(); err != nil {
		return nil, err
	}
	h.users++
	return h, nil
}

func (ls *leases) letGo(h *holder) {
	ls.mu.Lock()
	h.users--
	unused := h.users == 0
	if unused {
		if ls.holders[h.key] = slices.DeleteFunc(ls.holders[h.key], func(other *holder) bool { return other == h }); len(ls.holders[h.key]) == 0 {
			delete(ls.holders, h.key)
		}
	}
	ls.mu.Unlock()
	if unused {
		h.session.Close()
	}
}

// grant returns a lease that is the caller's alone, as if from take.
func (ls *leases) grant(h *holder, d *engine.Delivery, m *message.Message, period time.Duration) (*lease, error) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.count >= ls.limit {
		return nil, reason.HandleNotAvailable.Errorf("%d messages are leased, which is the limit; acknowledge or release some", ls.limit)
	}
	ls.count++
	h.users++
	l := &lease{id: rand.Text(), holder: h, delivery: d, expires: time.Now().Add(period), receipt: m.Receipt}
	if m.Receipt != message.NoReceipt {
		l.messageID = message.IDKey(m.ID())
		h.byMessage[l.messageID] = l
	}
	return l, nil
}

// receipt is that of the message with m's id which the client has leased, if any.
// Each request has a session of its own, which would not know of it.
func (ls *leases) receipt(client engine.Client, m *message.Message) message.Receipt {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for _, h := range slices.Backward(ls.holders[keyOf(client)]) {
		if len(h.byMessage) == 0 {
			continue
		}
		if l := h.byMessage[message.IDKey(m.ID())]; l != nil {
			return l.receipt
		}
	}
	return message.NoReceipt
}

// keep lets leases be found, until they expire.
func (ls *leases) keep(list ...*lease) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for _, l := range list {
		ls.byID[l.id] = l
		l.timer = time.AfterFunc(time.Until(l.expires), func() { ls.expire(l) })
	}
}

// expire gives up on the reader of a page, so that a message which kills its readers
// is moved aside, and the others are not.
func (ls *leases) expire(expired *lease) {
	var due []*lease
	ls.mu.Lock()
	now := time.Now()
	for _, l := range expired.page {
		if ls.byID[l.id] == l && !now.Before(l.expires) {
			l.timer.Stop()
			delete(ls.byID, l.id)
			due = append(due, l)
		}
	}
	ls.mu.Unlock()
	if len(due) > 0 {
		ls.giveBack(engine.Lost, due...)
	}
}

// take makes all of the leases the caller's alone, or none. The caller must keep or
// end them.
func (ls *leases) take(user string, ids ...string) ([]*lease, error) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	list := make([]*lease, len(ids))
	for i, id := range ids {
		l := ls.byID[id]
		if l == nil || l.holder.key.user != user || l.holder.session.Err() != nil {
			return nil, refuse(http.StatusGone, "you hold no lease %.40q: it has been settled, or it has ended and its message is on the queue again; get the next message", id)
		}
		list[i] = l
	}
	for _, l := range list {
		l.timer.Stop()
		delete(ls.byID, l.id)
	}
	return list, nil
}

// end forgets leases whose deliveries have been settled.
func (ls *leases) end(list ...*lease) {
	ls.mu.Lock()
	ls.count -= len(list)
	for _, l := range list {
		if l.holder.byMessage[l.messageID] == l {
			delete(l.holder.byMessage, l.messageID)
		}
	}
	ls.mu.Unlock()
	for _, l := range list {
		ls.letGo(l.holder)
	}
}

func (ls *leases) giveBack(outcome engine.Outcome, list ...*lease) {
	byHolder := map[*holder][]*engine.Delivery{}
	for _, l := range list {
		byHolder[l.holder] = append(byHolder[l.holder], l.delivery)
	}
	for h, deliveries := range byHolder {
		h.session.Return(deliveries, outcome)
	}
	ls.end(list...)
}
