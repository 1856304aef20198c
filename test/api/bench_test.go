package api

import (
	"errors"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keelq/keelq"
	"github.com/keelq/keelq/internal/cli/bench"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/amqp/server"
	"github.com/keelq/keelq/internal/frontend/testhook"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/apitest"
)

var body2KiB = make([]byte, 2048)

// rate runs work n times over so many goroutines, and returns runs a second.
func rate(b *testing.B, n, goroutines int, work func() error) float64 {
	var (
		started atomic.Int64
		all     sync.WaitGroup
	)
	start := time.Now()
	for range goroutines {
		all.Go(func() {
			for started.Add(1) <= int64(n) {
				if err := work(); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	all.Wait()
	return float64(n) / time.Since(start).Seconds()
}

func openForBenchmark(b *testing.B) *keelq.QueueManager {
	qm, err := keelq.Open(b.Context(), b.TempDir(), nil)
	testkit.Check(b, err)
	b.Cleanup(func() { testkit.Check(b, qm.Close()) })
	testkit.Check(b, qm.Put(b.Context(), "q", text("makes the queue")))
	return qm
}

// BenchmarkCommitters shows what sharing log writes is worth, on the disk of TMPDIR.
// Nothing is got, so checkpoints copy every message to a queue file meanwhile.
func BenchmarkCommitters(b *testing.B) {
	for _, size := range []int{256, 1024, 2048} {
		b.Run(strconv.Itoa(size), func(b *testing.B) {
			qm := openForBenchmark(b)
			put := func() error { return qm.Put(b.Context(), "q", &keelq.Message{Body: body2KiB[:size]}) }
			b.ResetTimer()
			one, many := rate(b, b.N, 1, put), rate(b, 64*b.N, 64, put)
			b.ReportMetric(one, "puts/s@1")
			b.ReportMetric(many, "puts/s@64")
			b.ReportMetric(many/one, "ratio")
		})
	}
}

// BenchmarkAgainstTheDisk takes turns with bare synced writes on the disk of TMPDIR,
// and reports the median of the turns' ratios.
func BenchmarkAgainstTheDisk(b *testing.B) {
	for _, c := range []struct {
		name                    string
		body, write, committers int
		gets                    bool
	}{
		{"OneCommitter", 2048, bench.SmallWrite, 1, false},
		{"1MiBQueued", bench.LargeWrite, bench.LargeWrite, 8, false},
		{"1MiBFlowing", bench.LargeWrite, bench.LargeWrite, 8, true},
	} {
		b.Run(c.name, func(b *testing.B) {
			qm, dir, body := openForBenchmark(b), b.TempDir(), make([]byte, c.body)
			work := func() error {
				err := qm.Put(b.Context(), "q", &keelq.Message{Body: body})
				if err == nil && c.gets {
					_, err = qm.Get(b.Context(), "q")
				}
				return err
			}
			var ratios []float64
			for b.Loop() {
				disk, err := bench.Disk(b.Context(), vfs.OS, dir, c.write, 100*time.Millisecond)
				testkit.Check(b, err)
				ratios = append(ratios, rate(b, int(disk.Count), c.committers, work)/disk.PerSecond)
			}
			slices.Sort(ratios)
			b.ReportMetric(100*ratios[len(ratios)/2], "%-of-disk")
		})
	}
}

// BenchmarkDialTransactions compares the message rates of transactions of 1 and of
// 100 puts, from one goroutine over loopback.
func BenchmarkDialTransactions(b *testing.B) {
	listener := testkit.Listen(b)
	apitest.ServeOn(b, testhook.Engine(openForBenchmark(b)), listener, server.Options{})
	ctx, qm := b.Context(), apitest.Dial(b, "amqp://"+listener.Addr().String(), nil)
	messageRate := func(size int) float64 {
		return float64(size) * rate(b, b.N, 1, func() error {
			tx, err := qm.Begin(ctx)
			if err != nil {
				return err
			}
			defer tx.Rollback()
			for range size {
				if err := tx.Put(ctx, "q", &keelq.Message{Body: body2KiB}); err != nil {
					return err
				}
			}
			return tx.Commit(ctx)
		})
	}
	b.ResetTimer()
	one, hundred := messageRate(1), messageRate(100)
	b.ReportMetric(one, "msgs/s@1")
	b.ReportMetric(hundred, "msgs/s@100")
	b.ReportMetric(hundred/one, "ratio")
}

// BenchmarkCostOverEngine compares a put and get through the API with the same on
// handles that the engine keeps open. Its messages are not persistent, so that the
// disk hides nothing.
func BenchmarkCostOverEngine(b *testing.B) {
	ctx, qm := b.Context(), openForBenchmark(b)
	session, err := testhook.Engine(qm).Connect(engine.Client{})
	testkit.Check(b, err)
	defer session.Close()
	producer, err := session.OpenProducer(ctx, "direct")
	testkit.Check(b, err)
	consumer, err := session.OpenConsumer(ctx, "direct", engine.ConsumerOptions{})
	testkit.Check(b, err)
	b.ResetTimer()
	engine := rate(b, b.N, 1, func() error {
		msg, err := message.Build(&message.Fields{ID: message.NewID(), Body: body2KiB})
		msg.Persistence = message.NonPersistent
		if err := errors.Join(err, producer.Put(ctx, &msg, nil)); err != nil {
			return err
		}
		d, got, err := consumer.Receive(ctx)
		if err != nil {
			return err
		}
		session.Ack([]*engine.Delivery{d}, nil)
		return errorOf(got.Fields())
	})
	api := rate(b, b.N, 1, func() error {
		return errors.Join(qm.Put(ctx, "api", &keelq.Message{Body: body2KiB, Persistence: keelq.NonPersistent}), errorOf(qm.Get(ctx, "api")))
	})
	b.ReportMetric(1e9/api-1e9/engine, "extra-ns/op")
	b.ReportMetric(engine/api, "ratio")
}
