package capacity

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/keelq/keelq/internal/testkit"
)

// restartTime is the median of three crashes. Each has the same work to replay,
// whatever the depth. It also returns the peak memory of all those processes.
func (s *server) restartTime(b *testing.B, queue string) (median time.Duration, peak int64) {
	var times []time.Duration
	for range 3 {
		s.putLines(b, queue, 20)
		peak = max(peak, s.peakMemory(b))
		times = append(times, s.crash(b, queue))
	}
	return percentile(times, 50), max(peak, s.peakMemory(b))
}

// compareRates lets the two take turns, so that both meet the same noise.
func compareRates(b *testing.B, empty, loaded *server, queue string) {
	const rounds, batch = 20, 4000
	var puts, gets [2]time.Duration
	for range rounds {
		for i, s := range [...]*server{empty, loaded} {
			began := time.Now()
			testkit.Check(b, s.send(b.Context(), queue, batch, true))
			sent := time.Now()
			testkit.Check(b, s.receive(b.Context(), queue, batch))
			puts[i], gets[i] = puts[i]+sent.Sub(began), gets[i]+time.Since(sent)
		}
	}
	b.ReportMetric(100*ratio(puts[0], puts[1]), "%-of-shallow-puts")
	b.ReportMetric(100*ratio(gets[0], gets[1]), "%-of-shallow-gets")
}

// BenchmarkDepth fills one queue of the real process with 1 KiB messages: the
// first million through AMQP, and the rest through `keelq put`.
func BenchmarkDepth(b *testing.B) {
	const queue, putByRestarts = "DEEP", 3 * (20_000 - 1)
	program := testkit.Build(b, "cmd/keelq")
	deep, shallow := startServer(b, program, b.TempDir()), startServer(b, program, b.TempDir())
	var depth, peakAtMillion int64
	var restartAtMillion time.Duration
	measure := func(b *testing.B) (restart time.Duration, peak int64) {
		restart, peak = deep.restartTime(b, queue)
		depth += putByRestarts
		b.ReportMetric(ratio(peak, mib), "peak-MiB")
		b.ReportMetric(milliseconds(restart), "ms-kill-to-message")
		return restart, peak
	}

	b.Run("1M", func(b *testing.B) {
		testkit.Check(b, deep.send(b.Context(), queue, million, true))
		depth += million
		restartAtMillion, peakAtMillion = measure(b)
		b.ReportMetric(ratio(deep.settle(b, depth*payloadSize), depth*payloadSize), "files/payloads")
	})
	b.Run("10M", func(b *testing.B) {
		if testing.Short() {
			b.Skip("it writes 10 GiB")
		}
		thousands := (10*million - depth) / 1000
		deep.putLines(b, queue, int(thousands))
		depth += thousands * 1000
		restart, peak := measure(b)
		if restartAtMillion > 0 {
			b.ReportMetric(ratio(restart, restartAtMillion), "restart/1M")
			b.ReportMetric(ratio(peak-peakAtMillion, 9*million), "RAM-bytes/further-message")
		}
	})
	b.Run("Rates", func(b *testing.B) {
		if depth == 0 {
			b.Skip("it needs the queue that 1M or 10M fills")
		}
		compareRates(b, shallow, deep, queue)
		b.ReportMetric(ratio(depth, million), "million-deep")
		b.ReportMetric(ratio(deep.peakMemory(b), mib), "peak-MiB")
	})
}

// BenchmarkManyQueues has 10,000 queues of 10 messages each in the real process.
func BenchmarkManyQueues(b *testing.B) {
	const queues, depth, clients = 10_000, 10, 20
	name := func(i int) string { return fmt.Sprintf("QUEUE.%05d", i) }
	s := startServer(b, testkit.Build(b, "cmd/keelq"), b.TempDir())
	var script strings.Builder
	for i := range queues {
		fmt.Fprintf(&script, "DEFINE QLOCAL(%s)\n", name(i))
	}
	s.Run(b, strings.NewReader(script.String()), "mqsc")
	var group sync.WaitGroup
	for first := range clients {
		group.Go(func() {
			c, err := dial(b.Context(), s.address)
			if err == nil {
				defer c.Close()
			}
			for i := first; i < queues && err == nil; i += clients {
				err = c.send(b.Context(), name(i), depth, true)
			}
			if err != nil {
				b.Error(err)
			}
		})
	}
	group.Wait()
	peak := s.peakMemory(b)
	b.ReportMetric(milliseconds(s.crash(b, name(queues/2))), "ms-kill-to-message")
	const payloads = queues * depth * payloadSize
	b.ReportMetric(ratio(s.settle(b, payloads), payloads), "files/payloads")
	files, _ := s.queueFiles()
	b.ReportMetric(float64(files), "files")
	compareRates(b, startServer(b, s.Path, b.TempDir()), s, "FLOWING")
	b.ReportMetric(ratio(max(peak, s.peakMemory(b)), mib), "peak-MiB")
}

// BenchmarkNonPersistentBacklog shows that those messages spill too.
func BenchmarkNonPersistentBacklog(b *testing.B) {
	const depth = 300_000
	s := startServer(b, testkit.Build(b, "cmd/keelq"), b.TempDir())
	testkit.Check(b, s.send(b.Context(), "DEEP", depth, false))
	b.ReportMetric(ratio(s.peakMemory(b), mib), "peak-MiB")
	b.ReportMetric(ratio(s.peakMemory(b), depth*payloadSize), "memory/payloads")
}

// BenchmarkLargeMessages has 100 clients send, and then receive, messages of the
// default MAXMSGL all at once. Some may be refused; none may cost more than the budget.
func BenchmarkLargeMessages(b *testing.B) {
	const clients, size = 100, 4 * mib
	s, body := startServer(b, testkit.Build(b, "cmd/keelq"), b.TempDir()), make([]byte, size)
	var refused atomic.Int64
	var group sync.WaitGroup
	exchange := func(queue string) error {
		c, err := dial(b.Context(), s.address)
		if err != nil {
			return err
		}
		defer c.Close()
		sender, err := c.session.NewSender(b.Context(), queue, nil)
		for i := 0; i < 3 && err == nil; i++ {
			err = sender.Send(b.Context(), &amqp.Message{Header: &amqp.MessageHeader{Durable: true}, Data: [][]byte{body}}, nil)
		}
		if refusal, ok := errors.AsType[*amqp.Error](err); ok && refusal.Condition == amqp.ErrCondResourceLimitExceeded {
			refused.Add(1)
			return nil
		} else if err != nil {
			return err
		}
		receiver, err := c.session.NewReceiver(b.Context(), queue, &amqp.ReceiverOptions{Credit: 3})
		for i := 0; i < 3 && err == nil; i++ {
			_, err = receiver.Receive(b.Context(), nil)
		}
		return err
	}
	for i := range clients {
		group.Go(func() {
			if err := exchange(fmt.Sprint("LARGE.", i)); err != nil {
				b.Error(err)
			}
		})
	}
	group.Wait()
	b.ReportMetric(ratio(s.peakMemory(b), mib), "peak-MiB")
	b.ReportMetric(float64(refused.Load()), "clients-refused")
}
