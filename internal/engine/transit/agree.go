package transit

import (
	"fmt"

	"github.com/keelq/keelq/internal/storage/record"
)

// Partner is what a receiver tells its sender at a start.
type Partner struct {
	Name string
	// Arrived is its position for this sender.
	Arrived record.Mark
	// Expects, unless it is 0, is the next number of a sender that an operator has told it to accept.
	Expects uint64
}

// MismatchError says that two positions cannot both be those of one channel's history.
type MismatchError struct {
	// Cause names the end that has changed, and what that means for messages.
	Cause string
	// Misnamed means that the partner is another queue manager than before.
	Misnamed bool
	// Next is the sender's next number, and InDoubt counts the messages that a reset would have it send again.
	Next, InDoubt uint64
}

func (e *MismatchError) Error() string { return e.Cause }

// Agreement is how a sender goes on.
type Agreement struct {
	// Arrived counts the first of its doubts, which the receiver has. It has none of the rest.
	Arrived uint64
	// Base is the mark from which it will number.
	Base record.Mark
	// Overruled is the mismatch that a reset has set aside, if any.
	Overruled *MismatchError
}

// Agree judges a sender's position against its receiver's. token is random.
func Agree(self string, p *record.Position, partner Partner, token uint64) (a Agreement, _ error) {
	a.Base = record.Mark{Start: max(p.Base.Start, partner.Arrived.Start) + 1, Token: token}
	switch theirs, m := partner.Arrived, mismatch(self, p, partner); {
	case m == nil && theirs.SameStart(p.Base):
		a.Arrived, a.Base.Number = theirs.Number-p.Base.Number, theirs.Number
	case m == nil:
		a.Base.Number = p.Base.Number
	case p.Released || partner.Expects == m.Next:
		a.Overruled, a.Base.Number = m, p.Base.Number
	default:
		return a, m
	}
	if p.Reset != 0 {
		a.Base.Number = p.Reset - 1
	}
	return a, nil
}

func mismatch(self string, p *record.Position, partner Partner) *MismatchError {
	theirs, name, none := partner.Arrived, partner.Name, record.Mark{}
	m := &MismatchError{Next: p.Base.Number + 1, InDoubt: p.InDoubt()}
	last := p.Base.Number + m.InDoubt
	switch {
	case p.To != "" && p.To != name:
		m.Cause, m.Misnamed = fmt.Sprintf("it has been sending to queue manager %s, and its partner is now %s", p.To, name), true
	case theirs == p.Arrived || theirs != none && theirs.SameStart(p.Base) && p.Base.Number <= theirs.Number && theirs.Number <= last:
		return nil
	case p.Base == none:
		m.Cause = fmt.Sprintf("the sending end on %s has been made anew, or is a second queue manager of that name: it has sent nothing, but %s has had messages up to number %d from %[1]s", self, name, theirs.Number)
	case theirs == none:
		m.Cause = fmt.Sprintf("the receiving end on %s has been made anew: it knows nothing of %s, which has delivered messages up to number %d there", name, self, p.Arrived.Number)
	case theirs.Start < p.Arrived.Start || theirs.SameStart(p.Arrived) && theirs.Number < p.Arrived.Number:
		m.Cause = fmt.Sprintf("the receiving end on %s has been restored from an earlier copy: it has messages up to number %d, but had confirmed up to %d, and lacks any between", name, theirs.Number, p.Arrived.Number)
	default:
		m.Cause = fmt.Sprintf("the sending end on %s has been restored from an earlier copy, or a copy of it has run: it has numbered messages up to %d, but %s has since had up to %d, and may have some that are still on the transmission queue", self, last, name, theirs.Number)
	}
	return m
}
