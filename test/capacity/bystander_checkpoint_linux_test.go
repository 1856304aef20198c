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

// longTail takes a transaction, a large log and a high count, or checkpoints would come long before.
func longTail(s *stage, n int) {
	s.Stop()
	s.Config.CheckpointRecords, s.Config.LogPrimaryFiles = 4*n, 20
	s.Start()
	s.Define(object.QMgr, "", numbered("MAXUMSGS=", n))
	s.bystander = s.producer("BYSTANDER")
	p, tx := s.producer("Q"), s.Session.Begin()
	for range n {
		s.Must(tx.Put(s.Context(), p, newMessage(nil, "")))
	}
	s.Checkpoint()
	s.measure("commit", func() { s.Must(enginetest.Commit(tx)) })
	s.measure("checkpoint", s.Checkpoint)
}
