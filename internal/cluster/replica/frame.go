package replica

import (
	"encoding/binary"
	"fmt"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/keelq/keelq/internal/base/wire"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/roster"
)

// protocolVersion is that of the frames and calls between members.
const protocolVersion = 1

// A frame is an envelope, and then a ping or a Raft message. Numbers are varints.
//
//	envelope | version 1 | is ping 1 | group 16 | from | to | sender's term, index | receiver's term, index |
//	ping     | name | address | amqp | http | role | damaged 1 | disk full 1 | membership version | receiver is in it 1 |
//	           history at the sender's index | the receiver's differs 1 | room | highest format level | IMGLOGLN |
//	room     | index | free | for moves | most | wants | disk full 1 | overrun 1 |
//	message  | type | term | log term | index | commit | reject 1 | hint | context | count | entries |
//	entry    | term | type | data |      indexes follow the message's
//
// The first release ends its pings before the room, and ignores what follows in those of
// others. A MsgSnap has its snapshot's term and index in place of log term and index.
type envelope struct {
	isPing   bool
	group    roster.ID
	from, to uint64
	// mine is what the sender has on disk, and yours what it knows the receiver to have had.
	mine, yours roster.Mark
}

// ping is how each member tells every other how it is doing.
type ping struct {
	roster.Peer
	amqp, http    string
	role          roster.Role
	damaged, full bool
	version       uint64
	hasYou        bool
	history       uint32
	differs       bool
	room          *engine.Room // nil if it does not say
	maxLevel      int          // the highest format level that it reads; 0 until it has said so
	imageLogMB    uint64       // what its log would have IMGLOGLN be; 0 unless that is linear
}

func (p *ping) overrun() bool { return p.room != nil && p.room.Overrun }

func (e *envelope) append(b []byte) []byte {
	b = append(wire.AppendBool(append(b, protocolVersion), e.isPing), e.group[:]...)
	return wire.AppendUvarints(b, e.from, e.to, e.mine.Term, e.mine.Index, e.yours.Term, e.yours.Index)
}

func readEnvelope(r *wire.Reader) (e envelope, err error) {
	if version := r.Byte(); version != protocolVersion {
		return e, versionError(int(version))
	}
	e.isPing = r.Bool()
	copy(e.group[:], r.Take(uint64(len(e.group))))
	e.from, e.to = r.Uvarint(), r.Uvarint()
	e.mine, e.yours = roster.Mark{Term: r.Uvarint(), Index: r.Uvarint()}, roster.Mark{Term: r.Uvarint(), Index: r.Uvarint()}
	return e, r.Err()
}

func versionError(version int) error {
	return fmt.Errorf("one member speaks version %d of the protocol between members, and another version %d; run the same release of keelq on all", version, protocolVersion)
}

func (p *ping) append(b []byte) []byte {
	for _, text := range [...]string{p.Name, p.Address, p.amqp, p.http, string(p.role)} {
		b = wire.AppendBytes(b, text)
	}
	b = wire.AppendBool(wire.AppendBool(b, p.damaged), p.full)
	b = wire.AppendBool(wire.AppendUvarints(b, p.version), p.hasYou)
	b = wire.AppendBool(wire.AppendUvarints(b, uint64(p.history)), p.differs)
	if p.room == nil {
		return b
	}
	b = wire.AppendUvarints(b, p.room.Index)
	for _, bytes := range [...]int64{p.room.Free, p.room.ForMoves, p.room.Most, p.room.Wants} {
		b = binary.AppendVarint(b, bytes)
	}
	return wire.AppendUvarints(wire.AppendBool(wire.AppendBool(b, p.room.Full), p.room.Overrun), uint64(p.maxLevel), p.imageLogMB)
}

func readPing(r *wire.Reader) (ping, error) {
	p := ping{roster.Peer{Name: r.Text(), Address: r.Text()}, r.Text(), r.Text(), roster.Role(r.Text()), r.Bool(), r.Bool(), r.Uvarint(), r.Bool(), uint32(r.Uvarint()), r.Bool(), nil, 1, 0}
	if r.Len() > 0 {
		p.room = &engine.Room{Index: r.Uvarint(), Free: r.Varint(), ForMoves: r.Varint(), Most: r.Varint(), Wants: r.Varint(), Full: r.Bool(), Overrun: r.Bool()}
	}
	if r.Len() > 0 {
		p.maxLevel = int(r.Uvarint())
	}
	if r.Len() > 0 {
		p.imageLogMB = r.Uvarint()
	}
	if err := r.Err(); err != nil {
		return p, err
	}
	return p, p.Check()
}

// maxCopied is the largest entry that is copied into a frame, and not referred to.
const maxCopied = 1 << 10

// encodeMessage returns the parts of a frame.
func encodeMessage(e *envelope, m *pb.Message) (parts [][]byte) {
	size := 160
	for _, entry := range m.Entries {
		if size += 16; len(entry.Data) <= maxCopied {
			size += len(entry.Data)
		}
	}
	logTerm, index := m.GetLogTerm(), m.GetIndex()
	if m.GetType() == pb.MsgSnap {
		logTerm, index = m.GetSnapshot().GetMetadata().GetTerm(), m.GetSnapshot().GetMetadata().GetIndex()
	}
	b := wire.AppendUvarints(e.append(make([]byte, 0, size)), uint64(m.GetType()), m.GetTerm(), logTerm, index, m.GetCommit())
	b = wire.AppendBytes(wire.AppendUvarints(wire.AppendBool(b, m.GetReject()), m.GetRejectHint()), m.Context)
	b = wire.AppendUvarints(b, uint64(len(m.Entries)))
	for _, entry := range m.Entries {
		b = wire.AppendUvarints(b, entry.GetTerm(), uint64(entry.GetType()), uint64(len(entry.Data)))
		if len(entry.Data) <= maxCopied {
			b = append(b, entry.Data...)
		} else {
			parts, b = append(parts, b, entry.Data), b[len(b):]
		}
	}
	return append(parts, b)
}

// readMessage returns a message whose entries' data are slices of the frame.
func readMessage(e *envelope, r *wire.Reader) (*pb.Message, error) {
	fields := &struct {
		kind                                         pb.MessageType
		from, to, term, logTerm, index, commit, hint uint64
		reject                                       bool
	}{kind: pb.MessageType(r.Uvarint()), from: e.from, to: e.to, term: r.Uvarint(), logTerm: r.Uvarint(), index: r.Uvarint(), commit: r.Uvarint(), reject: r.Bool(), hint: r.Uvarint()}
	m := &pb.Message{
		Type: &fields.kind, From: &fields.from, To: &fields.to, Term: &fields.term, LogTerm: &fields.logTerm,
		Index: &fields.index, Commit: &fields.commit, Reject: &fields.reject, RejectHint: &fields.hint, Context: r.Bytes(),
	}
	entries := make([]entry, r.Count(3))
	m.Entries = make([]*pb.Entry, len(entries))
	for i := range entries {
		m.Entries[i] = entries[i].set(fields.index+1+uint64(i), r.Uvarint(), pb.EntryType(r.Uvarint()), r.Bytes())
		if _, _, err := recordOf(m.Entries[i]); err != nil {
			return nil, err
		}
	}
	switch fields.kind {
	case pb.MsgApp, pb.MsgAppResp, pb.MsgHeartbeat, pb.MsgHeartbeatResp, pb.MsgSnap, pb.MsgTimeoutNow,
		pb.MsgVote, pb.MsgVoteResp, pb.MsgPreVote, pb.MsgPreVoteResp:
	default:
		r.Fail()
	}
	if fields.term == 0 {
		r.Fail() // Raft would take it for one of its own
	}
	return m, r.End()
}
