package capacity

import (
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/wal"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

const (
	imageLength = 64 * mib
	primaries   = 3 * 16 * mib
)

var payload2KiB = slices.Repeat(payload, 2)

func openAutomatic(b *testing.B) *inProcess {
	e := openInProcess(b, b.TempDir(), func(c *engine.Config) { c.LogRetention = wal.Automatic })
	e.Define(object.QMgr, "", "IMGSCHED=AUTO", fmt.Sprint("IMGLOGLN=", imageLength/mib))
	return e
}

// roundTrips has 32 clients each put a message and get one, that often in all.
func (e *inProcess) roundTrips(queue string, n int) time.Duration {
	const clients = 32
	began := time.Now()
	var all sync.WaitGroup
	for range clients {
		p, c := e.producer(queue), e.consumer(queue, engine.ConsumerOptions{})
		all.Go(func() {
			defer p.Close()
			defer c.Close()
			for range n / clients {
				err := enginetest.Send(p, newMessage(payload2KiB, ""))
				if err == nil {
					var d *engine.Delivery
					if d, _, err = c.Receive(e.Context()); err == nil {
						err = enginetest.Ack(e.Session, d)
					}
				}
				if err != nil {
					e.Error(err)
					return
				}
			}
		})
	}
	all.Wait()
	return time.Since(began)
}

// BenchmarkLinear passes over 20 times IMGLOGLN through an automatic linear log with
// one old message parked, in turns with the same work on a circular log.
func BenchmarkLinear(b *testing.B) {
	const rounds, perRound = 21, imageLength / 2048
	circular, linear := openInProcess(b, b.TempDir()), openAutomatic(b)
	var peak int64
	var ratios []float64
	for _, e := range []*inProcess{circular, linear} {
		e.Fill("PARKED", 1, func(int) *message.Message { return newMessage(payload, "") })
	}
	for range rounds {
		base := circular.roundTrips("FLOW", perRound)
		took := make(chan time.Duration, 1)
		go func() { took <- linear.roundTrips("FLOW", perRound) }()
		waitFor(b, "the round", func() bool {
			_, size := diskUse(filepath.Join(linear.dir, "log"))
			peak = max(peak, size)
			return len(took) > 0
		})
		ratios = append(ratios, ratio(base, <-took))
	}
	slices.Sort(ratios)
	b.ReportMetric(100*ratios[rounds/2], "%-of-circular")
	b.ReportMetric(float64(linear.Status().Log.LogicalBytes)/imageLength, "flowed/IMGLOGLN")
	b.ReportMetric(ratio(peak-primaries, imageLength), "(peak-primaries)/IMGLOGLN")
}

// BenchmarkFlowingImage compares the automatic images of a queue that is never empty
// with a full one.
func BenchmarkFlowingImage(b *testing.B) {
	const depth, images = 5000, 5
	e := openAutomatic(b)
	e.Fill("FLOW", depth, func(int) *message.Message { return newMessage(payload2KiB, "") })
	e.roundTrips("FLOW", images*imageLength/2048)
	automatic, held := e.Status().ImageBytes, e.Status().MediaBytes
	testkit.Check(b, e.Recovery().RecordImages(b.Context(), []object.ID{e.Object(object.QLocal, "FLOW").ID}))
	b.ReportMetric(100*ratio(automatic, e.Status().ImageBytes-automatic), "%-of-full-image")
	b.ReportMetric(ratio(held, imageLength), "held/IMGLOGLN")
}

// BenchmarkImagesBesideTraffic counts round trips in each second while automatic images of a
// deep queue follow one another. Half of the time without them comes before, and half after.
func BenchmarkImagesBesideTraffic(b *testing.B) {
	const depth, seconds = 500, 12
	e := openAutomatic(b)
	e.Define(object.QLocal, "DEEP", "IMGRCOVQ=NO")
	e.Fill("DEEP", depth, func(int) *message.Message { return newMessage(slices.Repeat(payload, 1000), "") })
	e.Checkpoint()
	rates := func(n int) (perSecond []float64) {
		for range n {
			before, began := e.Queue("FLOW").Puts, time.Now()
			time.Sleep(time.Second)
			perSecond = append(perSecond, float64(e.Queue("FLOW").Puts-before)/time.Since(began).Seconds())
		}
		return perSecond
	}
	e.Define(object.QLocal, "FLOW")
	var over atomic.Bool
	var traffic sync.WaitGroup
	traffic.Go(func() {
		for !over.Load() {
			e.roundTrips("FLOW", 6400)
		}
	})
	rates(1)
	without, before := rates(seconds/3), e.Status().ImageBytes
	e.Define(object.QLocal, "DEEP", "IMGRCOVQ=YES")
	waitFor(b, "an image", func() bool { return e.Status().ImageBytes > before })
	during, imaged := rates(seconds), e.Status().ImageBytes-before
	e.Define(object.QLocal, "DEEP", "IMGRCOVQ=NO")
	waitFor(b, "the images to end", func() bool { before = e.Status().ImageBytes; rates(1); return e.Status().ImageBytes == before })
	without = append(without, rates(seconds/3)...)
	over.Store(true)
	traffic.Wait()

	mean := func(of []float64) (mean float64) {
		for _, rate := range of {
			mean += rate / float64(len(of))
		}
		return mean
	}
	b.Logf("without %.0f, during %.0f", without, during)
	b.ReportMetric(100*slices.Min(during)/mean(without), "worst-%")
	b.ReportMetric(100*mean(during)/mean(without), "mean-%")
	b.ReportMetric(100*slices.Min(without)/mean(without), "worst-without-%")
	b.ReportMetric(ratio(imaged, seconds*mib), "image-MiB/s")
}
