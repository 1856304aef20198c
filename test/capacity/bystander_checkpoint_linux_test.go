package capacity

import (
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

// checkpointScenes are those in which a checkpoint is the heavy operation.
var checkpointScenes = []scene{
	{"IdleQueues", 5000, idleQueues},
	{"LongTail", 50_000, longTail},
}

// idleQueues each have a message in a queue file, and do not change.
func idleQueues(s *stage, n int) {
	for i := range n {
		s.Define(object.QLocal, numbered("Q", i))
	}
	for i := range n {
		p := s.producer(numbered("Q", i))
		s.Must(p.Put(s.Context(), smallMessage(i), nil))
		p.Close()
	}
	s.Fill("LAST", 1, smallMessage)
	s.Checkpoint()
	for range repeats {
		s.measure("checkpoint", s.Checkpoint)
	}
}

// longTail takes a transaction, since other puts are held up long before a tail is that long.
func longTail(s *stage, n int) {
	s.Define(object.QMgr, "", numbered("MAXUMSGS=", n))
	p, tx := s.producer("Q"), s.Session.Begin()
	for range n {
		s.Must(tx.Put(s.Context(), p, newMessage(nil, "")))
	}
	s.measure("checkpoint", func() {
		s.Must(enginetest.Commit(tx))
		s.Checkpoint()
	})
}
