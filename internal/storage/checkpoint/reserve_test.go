package checkpoint

import (
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/segment"
	"github.com/keelq/keelq/internal/storage/vfs"
)

func TestTrimmingKeepsRunsThatHaveOutgrownTheReserve(t *testing.T) {
	s := newSampleStore(t)
	s.must(s.Reserve(16 * vfs.PageSize))
	s.disk.SetCapacity(s.disk.Used() + 16*vfs.PageSize)
	content := []byte(strings.Repeat("c", 24*vfs.PageSize))
	s.state.Apply(&record.Entry{Type: record.Commit, Ops: []record.Op{{Kind: record.Put, Queue: 1, Message: message.Message{Content: content}}}}, 0)
	cut := s.state.Freeze(nil)
	_, err := s.Write(cut, Options{})
	s.must(err)

	for _, room := range []int64{s.ReserveRoom(), 0} {
		s.must(s.TrimReserve(room))
		all := func(uint64) bool { return true }
		s.must(s.segments.Scan(&cut.Objects[0].Lanes[0].Runs[0].Ref, all, func(segment.Entry, *message.Message) error { return nil }))
	}
}
