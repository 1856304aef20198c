package replica

import (
	"cmp"
	"errors"
	"slices"
	"sync"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/keelq/keelq/internal/base/chans"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/storage/wal"
)

// storage is the log as Raft reads it: where each durable entry lies. The log is
// only appended to, so an entry that replaces others cuts this index back.
type storage struct {
	log *wal.Log

	// base <= applied <= last. Entries above base are held in the log.
	base, applied uint64
	positions     []wal.Pos // ascending; of base+1 to last
	terms         []termStart
	// recent are the last entries, all that are unapplied and were written in this incarnation among them.
	recent      []*pb.Entry
	recentBytes int

	large   *largeEntry
	readers *sync.WaitGroup // of those who read beside the loop

	// Where Raft starts from.
	hardState *roster.HardState
	members   *roster.Membership // as of applied
	committed uint64

	// fault is the failure to read an entry that had to be applied.
	fault error
}

// termStart is the first index that is known to have a term.
type termStart struct{ index, term uint64 }

// maxRecentBytes bounds the applied entries that are kept in memory for other members.
const maxRecentBytes = 4 << 20

func (s *storage) last() uint64 { return s.base + uint64(len(s.positions)) }

func (s *storage) position(index uint64) wal.Pos { return s.positions[index-s.base-1] }

// bytesAfter is how much log the entries after index take, or -1 if some are no longer there.
func (s *storage) bytesAfter(index uint64) int64 {
	if index >= s.last() {
		return 0
	} else if index < s.base {
		return -1
	}
	from, end := s.position(index+1), s.log.End().Pos
	return int64(end.Extent()-from.Extent())*s.log.ExtentBytes() + end.Offset() - from.Offset()
}

// reset empties the index. A term of 0 is unknown.
func (s *storage) reset(base, term uint64) {
	s.base, s.positions, s.terms = base, nil, []termStart{{base, term}}
}

// add takes a durable entry, with base < index <= last+1.
func (s *storage) add(index, term uint64, pos wal.Pos) {
	s.positions = append(s.positions[:index-s.base-1], pos)
	for s.terms[len(s.terms)-1].index >= index {
		s.terms = s.terms[:len(s.terms)-1]
	}
	if s.terms[len(s.terms)-1].term != term {
		s.terms = append(s.terms, termStart{index, term})
	}
}

// remember follows add.
func (s *storage) remember(e *pb.Entry) {
	for n := len(s.recent); n > 0 && s.recent[n-1].GetIndex() >= e.GetIndex(); n-- {
		s.recentBytes -= len(s.recent[n-1].Data)
		s.recent = s.recent[:n-1]
	}
	s.recent, s.recentBytes = append(s.recent, e), s.recentBytes+len(e.Data)
}

func (s *storage) forgetRecent() {
	for len(s.recent) > 0 {
		e := s.recent[0]
		if e.GetIndex() > s.base && (e.GetIndex() > s.applied || s.recentBytes <= maxRecentBytes) {
			return
		}
		s.recent[0], s.recent, s.recentBytes = nil, s.recent[1:], s.recentBytes-len(e.Data)
	}
	s.recent = nil
}

// compact forgets the entries up to index, as far as they have been applied.
func (s *storage) compact(index uint64) {
	if index = min(index, s.applied); index <= s.base {
		return
	}
	if s.base, s.positions = index, s.positions[index-s.base:]; len(s.positions) == 0 {
		s.positions = nil
	}
	s.terms = s.terms[s.termAt(index):]
	s.forgetRecent()
}

func (s *storage) termAt(index uint64) int {
	i, found := slices.BinarySearchFunc(s.terms, index, func(t termStart, index uint64) int { return cmp.Compare(t.index, index) })
	if !found {
		i--
	}
	return i
}

// has reports whether a snapshot at that entry would add nothing to this log.
func (s *storage) has(index, term uint64) bool {
	own, err := s.Term(index)
	return index <= s.applied || err == nil && own == term
}

// The rest implements raft.Storage.

func (s *storage) InitialState() (*pb.HardState, *pb.ConfState, error) {
	return &pb.HardState{Term: new(s.hardState.Term), Vote: new(s.hardState.Vote), Commit: new(s.committed)}, confState(s.members), nil
}

func (s *storage) FirstIndex() (uint64, error) { return s.base + 1, nil }

func (s *storage) LastIndex() (uint64, error) { return s.last(), nil }

func (s *storage) Term(index uint64) (uint64, error) {
	if index < s.base {
		return 0, raft.ErrCompacted
	} else if index > s.last() {
		return 0, raft.ErrUnavailable
	}
	return s.terms[s.termAt(index)].term, nil
}

// Snapshot only says where this log begins. A member that is behind that fetches
// the queues itself, beside Raft.
func (s *storage) Snapshot() (*pb.Snapshot, error) {
	if s.base == 0 {
		return nil, raft.ErrSnapshotTemporarilyUnavailable
	}
	return &pb.Snapshot{Metadata: &pb.SnapshotMetadata{Index: new(s.base), Term: new(s.terms[0].term), ConfState: confState(s.members)}}, nil
}

// Entries stops before an entry that is being read, even if that leaves none. Raft then
// has nothing to send, and asks again when the member answers the next heartbeat.
func (s *storage) Entries(lo, hi, maxSize uint64) ([]*pb.Entry, error) {
	if lo <= s.base {
		return nil, raft.ErrCompacted
	} else if hi > s.last()+1 {
		return nil, raft.ErrUnavailable
	}
	const overhead = 32 // at least Raft's own count
	var reader *wal.Reader
	var size uint64
	entries, firstRecent := make([]*pb.Entry, 0, min(hi-lo, 1024)), s.last()+1-uint64(len(s.recent))
	for index := lo; index < hi && (index == lo || size < maxSize); index++ {
		var e *pb.Entry
		if index >= firstRecent {
			e = s.recent[index-firstRecent]
		} else {
			if reader == nil {
				reader = s.log.NewReader()
			}
			var err error
			if e, err = s.read(reader, index); errors.Is(err, errReading) {
				break
			} else if err != nil {
				return nil, err
			}
		}
		if size += overhead + uint64(len(e.Data)); size <= maxSize || index == lo {
			entries = append(entries, e)
		}
	}
	return entries, nil
}

// errReading means that an entry is being read beside the loop.
var errReading = errors.New("the entry is being read")

// read returns raft.ErrCompacted for an applied entry that cannot be read, which a snapshot
// can stand in for. Raft takes no error for any other, so that sets fault and gives a
// blank, which the node never passes on.
func (s *storage) read(reader *wal.Reader, index uint64) (*pb.Entry, error) {
	e, err := s.fromLog(reader, index)
	if err == nil || errors.Is(err, errReading) {
		return e, err
	} else if index <= s.applied {
		s.compact(index)
		return nil, raft.ErrCompacted
	}
	s.fault = cmp.Or(s.fault, err)
	return new(entry).set(index, s.terms[s.termAt(index)].term, pb.EntryNormal, nil), nil
}

// fromLog never gives errReading for an entry that is yet to be applied.
func (s *storage) fromLog(reader *wal.Reader, index uint64) (*pb.Entry, error) {
	pos := s.position(index)
	if l := s.large; l != nil && l.pos == pos {
		if l.asked = true; l.read != nil && !chans.Closed(l.read) {
			return nil, errReading
		}
		l.served = true
		return l.entry, l.err
	} else if index <= s.applied && s.mayBeOversized(index) {
		s.readAside(pos)
		return nil, errReading
	}
	rec, err := reader.ReadAt(pos)
	if err != nil {
		return nil, err
	}
	e := entryOf(&rec)
	if len(e.Data) > maxMessageBytes && (s.large == nil || s.large.served) {
		s.large = &largeEntry{pos: pos, entry: e, asked: true, served: true}
	}
	return e, nil
}
