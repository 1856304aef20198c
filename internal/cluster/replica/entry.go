package replica

import (
	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/keelq/keelq/internal/base/bulk"
	"github.com/keelq/keelq/internal/base/wire"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/wal"
)

// Each Raft entry is one record of the log, which stores nothing in Raft's own forms.
//
//	Takeover  the empty entry with which Raft begins a term
//	Regroup   a ConfChangeV2 whose context is | type 1 | version 1 | payload |
//	the rest  | type 1 | version 1 | payload |

// entryPrefix is the type and the version.
const entryPrefix = 2

// entry is a pb.Entry and what it points to, in one allocation.
type entry struct {
	pb.Entry
	index, term uint64
	kind        pb.EntryType
}

func (e *entry) set(index, term uint64, kind pb.EntryType, data []byte) *pb.Entry {
	e.index, e.term, e.kind = index, term, kind
	e.Index, e.Term, e.Type, e.Data = &e.index, &e.term, &e.kind, data
	return &e.Entry
}

// entryOf copies the record's payload.
func entryOf(rec *wal.Record) *pb.Entry {
	kind, data := pb.EntryNormal, []byte(nil)
	if record.Type(rec.Type) != record.Takeover {
		data = bulk.Append([]byte{rec.Type, rec.Version}, rec.Payload)
	}
	if record.Type(rec.Type) == record.Regroup {
		kind = pb.EntryConfChangeV2
		data, _ = proto.Marshal(&pb.ConfChangeV2{Context: data}) // has no field that could fail
	}
	return new(entry).set(rec.Index, rec.Term, kind, data)
}

func recordOf(e *pb.Entry) (h wal.Header, payload []byte, err error) {
	h, data := wal.Header{Index: e.GetIndex(), Term: e.GetTerm(), Type: uint8(record.Takeover), Version: record.Version}, e.Data
	if len(data) == 0 {
		return h, nil, nil
	}
	if e.GetType() != pb.EntryNormal {
		var change pb.ConfChangeV2
		err = proto.Unmarshal(data, &change)
		data = change.Context
	}
	if err != nil || len(data) < entryPrefix || len(data)-entryPrefix > wal.MaxPayload {
		return h, nil, wire.ErrMalformed
	}
	h.Type, h.Version = data[0], data[1]
	return h, data[entryPrefix:], nil
}

// mustRecord is for entries that were checked when they arrived, or made here.
func mustRecord(e *pb.Entry) wal.Record {
	h, payload, err := recordOf(e)
	if err != nil {
		panic(err)
	}
	return wal.Record{Header: h, Payload: payload}
}

func confState(members *roster.Membership) *pb.ConfState {
	cs := &pb.ConfState{}
	for _, m := range members.Members {
		if m.Voter {
			cs.Voters = append(cs.Voters, m.ID)
		} else if m.ID != 0 {
			cs.Learners = append(cs.Learners, m.ID)
		}
	}
	return pb.EnsureConfState(cs)
}

// confChange returns Raft's form of the step from one membership to the next, which
// changes one id at most; or nil if it changes none.
func confChange(from, to *roster.Membership) *pb.ConfChangeV2 {
	single := func(kind pb.ConfChangeType, id uint64) *pb.ConfChangeV2 {
		return &pb.ConfChangeV2{Changes: []*pb.ConfChangeSingle{{Type: &kind, NodeId: &id}}}
	}
	for _, m := range from.Members {
		if _, stays := to.WithID(m.ID); m.ID != 0 && !stays {
			return single(pb.ConfChangeRemoveNode, m.ID)
		}
	}
	for _, m := range to.Members {
		if before, was := from.WithID(m.ID); m.Voter && !before.Voter {
			return single(pb.ConfChangeAddNode, m.ID)
		} else if m.ID != 0 && !was {
			return single(pb.ConfChangeAddLearnerNode, m.ID)
		}
	}
	return nil
}
