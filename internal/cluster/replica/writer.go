package replica

import (
	"slices"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/wal"
)

// writer takes what Raft wants stored to the log, in order, and holds back each
// answer until all before it is durable.
type writer struct {
	log   *wal.Log
	store *storage

	// queue[:appended] is with the log; the rest waits for room.
	queue    []write
	appended int
	movedAt  time.Time // when the queue last was empty, or the log reported a write
	// unanswered is set if the last durable write is an entry in the middle of its batch.
	unanswered bool

	// cursors has the log's places for a replay to begin, oldest first.
	cursors []cursor
	resume  wal.Cursor // a replay from here meets every entry above store.applied
}

// write is one record.
type write struct {
	entry     *pb.Entry
	hardState *roster.HardState
	local     *localRecord
	promised  bool
	answers   []*pb.Message
}

// cursor lies before every entry above last.
type cursor struct {
	wal.Cursor
	last uint64
}

// synced is one report of the log.
type synced struct {
	positions []wal.Pos
	resume    wal.Cursor
}

// voteRoom is left by entries, so that a member whose log is full can still vote.
const voteRoom = 32 << 10

func (w *writer) idle() bool { return len(w.queue) == 0 }

func (w *writer) push(next write) {
	if w.idle() {
		w.movedAt = time.Now()
	}
	w.queue = append(w.queue, next)
}

// pushAhead passes the writes that wait for room, which these have already.
func (w *writer) pushAhead(locals []*localRecord) {
	for i, local := range locals {
		if w.idle() {
			w.movedAt = time.Now()
		}
		w.queue = slices.Insert(w.queue, w.appended+i, write{local: local, promised: true})
	}
}

// answerAfter returns the answers if nothing is waiting to be durable.
func (w *writer) answerAfter(answers []*pb.Message) (now []*pb.Message) {
	if w.idle() {
		return answers
	}
	last := &w.queue[len(w.queue)-1]
	last.answers = append(last.answers, answers...)
	return nil
}

// append gives the log all that it has room for. If that leaves it with nothing to
// write, it returns the room that the next record needs.
func (w *writer) append() (need int64) {
	for ; w.appended < len(w.queue); w.appended++ {
		next, rec, spare := &w.queue[w.appended], wal.Record{}, int64(voteRoom)
		if next.entry != nil {
			rec = mustRecord(next.entry)
		} else if next.local != nil {
			rec = next.local.Record
		} else {
			rec.Header, rec.Payload, spare = wal.Header{Type: uint8(record.HardState), Version: record.Version}, next.hardState.Append(nil), 0
		}
		cost := w.log.Cost(len(rec.Payload))
		switch {
		case next.promised:
			w.log.AppendPromised(cost, rec.Header, rec.Payload)
		case w.log.Room() >= cost+spare:
			w.log.Append(rec.Header, rec.Payload)
		case w.appended > 0:
			return 0 // the log counts those at their worst, and gives the rest back
		default:
			return cost + spare
		}
	}
	return 0
}

// answerInPart is for when the rest of a batch waits for room. It answers for the part
// that is durable, since the log can be freed only of what has been applied.
func (w *writer) answerInPart() (answers []*pb.Message) {
	if !w.unanswered {
		return nil
	}
	w.unanswered = false
	end := slices.IndexFunc(w.queue, func(next write) bool { return len(next.answers) > 0 })
	if end < 0 {
		return nil
	}
	last := w.store.last()
	for _, m := range w.queue[end].answers {
		// One of an earlier term may speak of entries that this batch replaces.
		if m.GetTerm() != w.store.hardState.Term || m.GetReject() || m.GetIndex() <= last {
			continue
		}
		part := &pb.Message{Type: m.Type, From: m.From, To: m.To, Term: m.Term, Index: new(last)}
		switch m.GetType() {
		case pb.MsgStorageAppendResp:
			part.LogTerm = new(w.store.terms[w.store.termAt(last)].term)
		case pb.MsgAppResp:
		default:
			continue
		}
		answers = append(answers, part)
	}
	return answers
}

// durable takes a report, and returns the answers that may now go.
func (w *writer) durable(report synced) (answers []*pb.Message) {
	s := w.store
	for i, pos := range report.positions {
		done := &w.queue[i]
		if answers = append(answers, done.answers...); done.local != nil {
			done.local.durable <- pos
			continue
		}
		if w.unanswered = done.entry != nil && len(done.answers) == 0; done.entry == nil {
			s.hardState = done.hardState
			continue
		}
		index := done.entry.GetIndex()
		if index <= s.last() {
			w.cursors = slices.DeleteFunc(w.cursors, func(c cursor) bool { return c.last >= index })
		}
		s.add(index, done.entry.GetTerm(), pos)
		s.remember(done.entry)
	}
	w.queue = slices.Delete(w.queue, 0, len(report.positions))
	w.appended, w.movedAt = w.appended-len(report.positions), time.Now()
	if n := len(w.cursors); n > 0 && w.cursors[n-1].last == s.last() {
		w.cursors = w.cursors[:n-1]
	}
	w.cursors = append(w.cursors, cursor{report.resume, s.last()})
	return answers
}

// advance moves resume as far as the applied entries allow, and reports whether it moved.
func (w *writer) advance() bool {
	n := 0
	for ; n < len(w.cursors) && w.cursors[n].last <= w.store.applied; n++ {
		w.resume = w.cursors[n].Cursor
	}
	w.cursors = slices.Delete(w.cursors, 0, n)
	return n > 0
}
