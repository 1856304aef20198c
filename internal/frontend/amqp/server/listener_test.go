package server

import (
	"testing"

	"github.com/keelq/keelq/internal/frontend/amqp/frame"
)

func TestOnlyTheReleaseOfAJMSListenerIsAFailure(t *testing.T) {
	attached, detached := &consumerLink{link: &link{}}, &consumerLink{link: &link{stopped: true}}
	for name, c := range map[string]struct {
		jms, transacted, want bool
		id                    uint32
	}{
		"the oldest":                  {jms: true, id: 7, want: true},
		"behind one that is in use":   {jms: true, id: 8},
		"after a detach":              {jms: true, id: 6},
		"in a transacted session":     {jms: true, transacted: true, id: 7},
		"from another kind of client": {id: 7},
	} {
		s := &session{
			conn: &conn{qpidJMS: c.jms}, transacted: c.transacted,
			unsettled: map[uint32]sent{6: {link: detached}, 7: {link: attached}, 8: {link: attached}},
		}
		if got := s.listenerThrew(&frame.Disposition{First: c.id, Last: c.id, State: frame.State{Kind: frame.Released}}); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
