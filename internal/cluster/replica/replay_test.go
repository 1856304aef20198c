package replica

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/keelq/keelq/internal/base/wire"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/state"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/storage/wal"
)

// The checkpoint is at entry 10, in term 2, with a vote for 7 in term 3. A record is
// index/term; with r it changes members; vT/V is a vote.
func TestReplay(t *testing.T) {
	for _, c := range []struct {
		name, log string
		committed uint64
		want      string
	}{
		{"empty", "", 0, "10/2 committed 10 vote 3/7"},
		{"from before the cut", "9/2 10/2 11/2 12/3", 11, "9/2 10/2 11/2 12/3 committed 11 vote 3/7"},
		{"only from before the cut", "7/1 8/2", 0, "10/2 committed 10 vote 3/7"},
		{"a standalone log's", "11/2", wal.AllCommitted, "10/2 11/2 committed 10 vote 3/7"},
		{"replaced", "11/2 12/2 13/2 12/3", 11, "10/2 11/2 12/3 committed 11 vote 3/7"},
		{"replaced from before the cut", "10/1 11/1 12/1 10/2", 0, "10/2 committed 10 vote 3/7"},
		{"begins among the replaced", "13/2 14/2 11/3", 0, "10/2 11/3 committed 10 vote 3/7"},
		{"a change proves the one before", "11/2r 12/2r 13/2r", 10, "10/2 11/2 12/2 13/2 committed 12 vote 3/7"},
		{"unless it is replaced", "11/2r 12/2r 12/3", 10, "10/2 11/2 12/3 committed 10 vote 3/7"},
		{"older votes", "v2/5 v3/0", 0, "10/2 committed 10 vote 3/7"},
		{"newer votes", "v4/0 v4/5", 0, "10/2 committed 10 vote 4/5"},
		{"a gap after the cut", "12/2", 0, "damaged"},
		{"a later gap", "11/2 13/2", 0, "damaged"},
		{"another history", "9/1 10/1 11/1", 0, "damaged"},
		{"more committed than there is", "11/2", 12, "damaged"},
	} {
		t.Run(c.name, func(t *testing.T) {
			if got := replayOf(t, c.log, c.committed); got != c.want {
				t.Errorf("got %s\nwant %s", got, c.want)
			}
		})
	}
}

func replayOf(t *testing.T, records string, committed uint64) string {
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	cfg := wal.Config{FS: simdisk.New(1), Dir: "/log", ExtentPages: 64, Primaries: 2, BufferPages: 8}
	start, err := wal.Create(cfg, wal.FormatVersion)
	must(err)
	log, err := wal.Open(cfg)
	must(err)
	must(log.Replay(start, nil))
	log.Hold(wal.Holder{Kind: wal.Restart}, start.Pos)
	log.SetCommitted(committed)
	must(log.Start(wal.Hooks{}))
	for text := range strings.FieldsSeq(records) {
		var a, b uint64
		_, err := fmt.Sscanf(strings.Trim(text, "rv"), "%d/%d", &a, &b)
		switch must(err); {
		case text[0] == 'v':
			log.Append(wal.Header{Type: uint8(record.HardState)}, (&roster.HardState{Self: 1, Term: a, Vote: b}).Append(nil))
		case strings.HasSuffix(text, "r"):
			log.Append(wal.Header{Index: a, Term: b, Type: uint8(record.Regroup)})
		default:
			log.Append(wal.Header{Index: a, Term: b, Type: uint8(record.Commit)})
		}
	}
	must(log.Close())

	log, err = wal.Open(cfg)
	must(err)
	defer log.Close()
	s, err := replay(log, &checkpoint.Manifest{Resume: start, Cut: &state.Cut{Index: 10, Term: 2}, HardState: &roster.HardState{Self: 1, Term: 3, Vote: 7}})
	if errors.Is(err, wal.ErrDamaged) {
		return "damaged"
	}
	must(err)
	var got strings.Builder
	for index := s.base; index <= s.last(); index++ {
		term, err := s.Term(index)
		must(err)
		fmt.Fprintf(&got, "%d/%d ", index, term)
	}
	return fmt.Sprintf("%scommitted %d vote %d/%d", got.String(), s.committed, s.hardState.Term, s.hardState.Vote)
}

// Whatever is read as a message is written and read again as the same.
func FuzzFrame(f *testing.F) {
	entries := []*pb.Entry{
		entryOf(&wal.Record{Header: wal.Header{Index: 5, Term: 2, Type: uint8(record.Takeover)}}),
		entryOf(&wal.Record{Header: wal.Header{Index: 6, Term: 2, Type: uint8(record.Regroup)}, Payload: []byte("members")}),
		entryOf(&wal.Record{Header: wal.Header{Index: 7, Term: 2, Type: uint8(record.Commit)}, Payload: make([]byte, 2*maxCopied)}),
	}
	sent := &pb.Message{Type: pb.MsgApp.Enum(), Term: new(uint64(2)), Index: new(uint64(4)), Entries: entries}
	f.Add(bytes.Join(encodeMessage(&envelope{from: 1, to: 2}, sent), nil))
	f.Add((&ping{Peer: peer("a")}).append((&envelope{isPing: true}).append(nil)))
	read := func(frame []byte) (envelope, *pb.Message, error) {
		r := wire.NewReader(frame)
		e, err := readEnvelope(&r)
		if err != nil || e.isPing {
			_, _ = readPing(&r)
			return e, nil, err
		}
		m, err := readMessage(&e, &r)
		return e, m, err
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		e, m, err := read(frame)
		if err != nil || m == nil || m.GetType() == pb.MsgSnap {
			return
		}
		if again, m2, err := read(bytes.Join(encodeMessage(&e, m), nil)); err != nil || again != e || !proto.Equal(m, m2) {
			t.Fatalf("%v became %v, %v", m, m2, err)
		}
	})
}
