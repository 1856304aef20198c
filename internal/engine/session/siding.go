package session

import (
	"time"

	"github.com/keelq/keelq/internal/engine/dispatch"
	"github.com/keelq/keelq/internal/model/message"
)

// asideTime is how long a dead letter that has found no room waits for its next try.
const asideTime = 5 * time.Second

// Siding takes the messages that a channel cannot send out of the way of the others, since a
// full disk drains through its channels. It serves one goroutine, and ends with its session.
type Siding struct {
	session *Session
	aside   []*dispatch.Delivery
	due     time.Time
}

// NewSiding is for the deliveries of this session.
func (s *Session) NewSiding() *Siding { return &Siding{session: s} }

// DeadLetter returns once the letter has durably taken the place of the delivery's message. It has the room
// that is kept for poison messages. If that is too little, the message is set aside, and the error says why.
func (g *Siding) DeadLetter(d *dispatch.Delivery, letter *message.Message) (setAside bool, _ error) {
	s := g.session
	s.lock()
	defer s.unlock()
	if err := s.holds(d); err != nil {
		return false, err
	}
	s.gets.Surrender(d)
	forRoom, err := s.hub.Mover.DeadLetter(d, letter)
	if setAside = forRoom && s.err == nil && len(g.aside) < maxDoubts && d.Reclaim(); setAside {
		g.aside, g.due = append(g.aside, d), time.Now().Add(asideTime)
	}
	return setAside, err
}

// Due is when to Reconsider. It is zero unless a message has been set aside.
func (g *Siding) Due() time.Time { return g.due }

// Reconsider returns the messages that have been set aside to their places, if that is due.
func (g *Siding) Reconsider() {
	if len(g.aside) > 0 && !time.Now().Before(g.due) {
		g.session.Return(g.aside, dispatch.Released)
		g.aside, g.due = nil, time.Time{}
	}
}
