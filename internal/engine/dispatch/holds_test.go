package dispatch

import (
	"fmt"
	"testing"

	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/transcript"
)

// BenchmarkAGetPastHeldMessages has a new consumer for each, as REST and the Go API do.
func BenchmarkAGetPastHeldMessages(b *testing.B) {
	for _, held := range []int{0, 1000, 1_000_000} {
		b.Run(fmt.Sprint(held), func(b *testing.B) {
			s, client := newScript(&transcript.Step{}), new(Client)
			s.alter(map[string]string{"BODELAY": "60000"})
			msg := testkit.Must(message.Build(&message.Fields{}))
			put := s.queue.PutOp(&msg, s.queue.PutPolicy, 1)
			for i := range held {
				s.apply(put)
				s.queue.Retries.Failed(record.Key{Lane: put.Lane, Seq: uint64(i + 1)}, 0, 1)
			}
			s.apply(put)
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
