package replica

import (
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/keelq/keelq/internal/base/bulk"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/wal"
)

// An entry is oversized if it is larger than maxInflightBytes. The loop also sends and answers
// heartbeats, so it never copies such an entry, nor reads one back for another member.

// standIn is proposed in the place of an oversized entry, since Raft copies what it is given.
// Raft treats the two alike: either travels alone, and nothing follows until it is answered.
// Nothing can take it for an entry, since no record has the type 0.
var standIn [maxInflightBytes]byte

// join puts an oversized proposal together, beside the loop.
func (box *mailbox) join(t record.Type, parts [][]byte, into *[]byte) {
	data := bulk.Append([]byte{byte(t), record.Version}, parts...)
	box.mu.Lock()
	*into = data
	box.joins--
	box.mu.Unlock()
	box.RoomChanged()
}

// replaceStandIns must see the first Ready after a proposal before any of it is acted on.
// Raft's log and all its messages share the entries that it asks to have written.
func (n *node) replaceStandIns(messages []*pb.Message) {
	for _, m := range messages {
		for _, e := range m.Entries {
			if m.GetType() == pb.MsgStorageAppend && len(e.Data) == len(standIn) && e.Data[0] == 0 {
				e.Data, n.oversized = *n.oversized[0], n.oversized[1:]
			}
		}
	}
	n.oversized = nil
}

// largeEntry is the last that was read back and is larger than a message. Raft asks
// for it at every heartbeat while it probes a member that has it next.
type largeEntry struct {
	pos  wal.Pos
	read chan struct{} // closed once entry and err are set; nil if the loop has read it

	entry *pb.Entry
	err   error

	asked  bool // since the last call of age
	served bool // so another may take its place
}

// age lets go of the large entry if nothing has asked for it since the last call.
func (s *storage) age() {
	if l := s.large; l != nil && l.asked {
		l.asked = false
	} else {
		s.large = nil
	}
}

// mayBeOversized goes by the distance to the next entry.
func (s *storage) mayBeOversized(index uint64) bool {
	from, to := s.position(index), s.log.End().Pos
	if index < s.last() {
		to = s.position(index + 1)
	}
	return int64(to.Extent()-from.Extent())*s.log.ExtentBytes()+to.Offset()-from.Offset() > maxInflightBytes
}

// readAside begins to read the entry at pos beside the loop, unless another still waits to be served.
func (s *storage) readAside(pos wal.Pos) {
	if s.large != nil && !s.large.served {
		return
	}
	l := &largeEntry{pos: pos, read: make(chan struct{}), asked: true}
	s.large = l
	s.readers.Go(func() {
		defer close(l.read)
		var rec wal.Record
		if rec, l.err = s.log.ReadAt(pos); l.err == nil {
			l.entry = entryOf(&rec)
		}
	})
}
