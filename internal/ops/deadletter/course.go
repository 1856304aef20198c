package deadletter

import (
	"hash/maphash"
	"slices"
)

// course is how far a letter has come through the table.
type course struct {
	// used has the attempts made under each rule, up to the last that was tried.
	used []int32
	// failure is why the last one came to nothing; nil before the first.
	failure error
	// looped says that an attempt has put the message, and that it became a dead letter again.
	looped bool
}

// next returns the first rule that matches and has attempts left, or -1.
//
// For IBM a put ends the matter, so a table's DISCARD was written for what cannot be put. It
// does not apply to a message that was put and has come back, unless MINCOUNT asks for that.
func (c *course) next(t *Table, l *letter) int {
	for i := range t.Rules {
		r := &t.Rules[i]
		spent := i < len(c.used) && c.used[i] >= r.attempts
		if !spent && (!c.looped || r.Action != Discard || r.minCount > 0) && r.matches(l) {
			return i
		}
	}
	return -1
}

func (c *course) hasTried(rule int) bool { return rule < len(c.used) && c.used[rule] > 0 }

func (c *course) count(rule int) {
	for len(c.used) <= rule {
		c.used = append(c.used, 0)
	}
	c.used[rule]++
}

// maxRemembered is how many letters that were sent on are remembered at least.
const maxRemembered = 1 << 16

// memory has the courses of the letters that were sent on lately, to know one that comes back.
type memory struct {
	seed          maphash.Seed
	recent, older map[uint64]sent
}

type sent struct {
	course
	// facts is a hash of what the letter said when it left.
	facts uint64
}

// key stands for a message while it is a dead letter for the count'th time.
func (m *memory) key(l *letter, count uint32) uint64 {
	type identity struct {
		id          string
		body, count uint32
	}
	return maphash.Comparable(m.seed, identity{l.msg.ID(), l.msg.BodySum(), count})
}

func (m *memory) remember(l *letter, c course) {
	if len(m.recent) == maxRemembered || m.recent == nil {
		m.older, m.recent = m.recent, map[uint64]sent{}
	}
	m.recent[m.key(l, l.Count)] = sent{c, maphash.Comparable(m.seed, l.DeadLetter)}
}

func (m *memory) find(key uint64) (sent, bool) {
	if s, ok := m.recent[key]; ok {
		return s, true
	}
	s, ok := m.older[key]
	return s, ok
}

// failedAgain returns the course of a letter that was sent on, and has since been set aside anew.
func (m *memory) failedAgain(l *letter) (course, bool) {
	if l.Count < 2 {
		return course{}, false
	}
	s, ok := m.find(m.key(l, l.Count-1))
	s.used = slices.Clone(s.used) // its copies may come back too
	return s.course, ok
}

// cameRound reports whether a letter is just like one that was sent on.
func (m *memory) cameRound(l *letter) bool {
	s, ok := m.find(m.key(l, l.Count))
	return ok && s.facts == maphash.Comparable(m.seed, l.DeadLetter)
}
