package dispatch

import (
	"fmt"
	"testing"

	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/transcript"
)

// holding has one more message behind those.
func holding(n int) *script {
	s := newScript(&transcript.Step{})
	s.alter(map[string]string{"BODELAY": "60000"})
	msg := testkit.Must(message.Build(&message.Fields{}))
	put := s.queue.PutOp(&msg, s.queue.PutPolicy, 1)
	for i := range n {
		key := record.Key{Lane: put.Lane, Seq: uint64(i + 1)}
		s.apply(s.queue.Retries.AppendHold(record.AppendBackouts([]record.Op{put}, 1, true), key, 0)...)
	}
	s.apply(put)
	s.startDispatcher()
	return s
}

// BenchmarkATakeoverOfHeldMessages is one hold of the lock.
func BenchmarkATakeoverOfHeldMessages(b *testing.B) {
	s := holding(1_000_000)
	for b.Loop() {
		s.startDispatcher()
	}
}

// BenchmarkAGetPastHeldMessages has a new consumer for each, as REST and the Go API do.
func BenchmarkAGetPastHeldMessages(b *testing.B) {
	for _, held := range []int{0, 1000, 1_000_000} {
		b.Run(fmt.Sprint(held), func(b *testing.B) {
			s, client := holding(held), new(Client)
			for b.Loop() {
				c := new(Consumer)
				client.Open(c, s.queue, Options{Notify: func() {}})
				found, ok, _ := c.Find(0)
				if !ok || found.Seq != uint64(held+1) {
					b.Fatal(found)
				}
				c.Take(found).Unlock()
				c.Close()
			}
		})
	}
}
