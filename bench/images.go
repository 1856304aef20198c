package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/keelq/keelq/internal/cli/bench"
)

const (
	deepQueue, deepMessages, deepSize = "DEEP", 1000, 1_000_000

	imageClients   = 64
	ticksPerSecond = 10
)

// timeline is a stretch of round trips at full load.
type timeline struct {
	name  string
	ticks []float64 // the rate in each
	// images are those of the deep queue that were finished.
	images       uint64
	imageSeconds float64
	disturbance  disturbance
}

// compareImages measures round trips over time, beside a deep queue.
func compareImages(ctx context.Context, l *lab) error {
	// The baseline reuses its extents, which a log that is merely never imaged could not.
	plain, err := l.startDeep(ctx, "no images", "DEFINE QLOCAL("+deepQueue+") IMGRCOVQ(NO)")
	if err != nil {
		return err
	}
	imaged, err := l.startDeep(ctx, "images", "ALTER QMGR IMGSCHED(MANUAL)\nDEFINE QLOCAL("+deepQueue+")")
	if err != nil {
		return err
	}

	half := l.scaled(10)
	none, manual, automatic := &timeline{name: "No images"}, &timeline{name: "Manual images"}, &timeline{name: "IMGLOGLN(400)"}
	if err := imaged.imagingBeside(ctx, func() error { return manual.extend(ctx, imaged, 2*half) }); err != nil {
		return err
	}
	// Another 400 MB of log makes the first automatic image due at once.
	if _, err := imaged.run(ctx, bench.Plan{Workload: bench.RoundTrip, Clients: 4, Size: 1 << 20, Messages: 100, Duration: time.Minute}); err != nil {
		return err
	}
	// Half of the baseline comes on each side of the automatic images, since the disk drifts.
	if err := none.extend(ctx, plain, half); err != nil {
		return err
	}
	if err := imaged.command(ctx, "ALTER QMGR IMGSCHED(AUTO) IMGLOGLN(400)", "mqsc"); err != nil {
		return err
	}
	if err := automatic.extend(ctx, imaged, 3*half); err != nil {
		return err
	}
	imaged.stop()
	if err := none.extend(ctx, plain, half); err != nil {
		return err
	}

	c := &chart{title: "Round trips a second, beside a queue of 1 GB", xLabel: "Seconds", ticks: make([]string, len(automatic.ticks))}
	for second := 0; second < 3*half; second += max(half/2, 1) {
		c.ticks[second*ticksPerSecond] = fmt.Sprint(second)
	}
	fmt.Fprintf(&l.report, "\n## Images of a deep queue\n\nRound trips a second with %d clients, beside %d messages of 1 MB. Shares are of the mean with no images.\n\n", imageClients, deepMessages)
	l.report.header("", "Mean", "Worst second", "Images finished", "Seconds for each", "CPU taken by others")
	base := mean(none.ticks)
	withShare := func(rate float64) string { return fmt.Sprintf("%.0f (%.0f%%)", rate, 100*rate/base) }
	for _, t := range []*timeline{none, manual, automatic} {
		c.lines = append(c.lines, line{t.name, t.seconds()})
		l.report.row(t.name, withShare(mean(t.ticks)), withShare(slices.Min(t.seconds())), fmt.Sprint(t.images), fmt.Sprintf("%.1f", t.imageSeconds/float64(max(t.images, 1))), t.disturbance.String())
	}
	c.ticks = c.ticks[ticksPerSecond/2:][:len(automatic.seconds())] // each second is drawn at its middle
	worst := slices.Min(automatic.seconds())
	fmt.Fprintf(&l.report, "\nThe worst second with automatic images is %.0f%% of the mean with none, and %.0f%% of the worst second with none. The target is 70%% of the mean. Met: %s.\n",
		100*worst/base, 100*worst/slices.Min(none.seconds()), verdict(worst >= 0.7*base && automatic.images > 0))
	if slices.Min(none.seconds()) < 0.7*base {
		l.report.WriteString("The run with no images misses that too, so this machine was too unsteady to tell.\n")
	}
	if automatic.images == 0 {
		l.report.WriteString("No automatic image was finished, so run this again with a larger -scale.\n")
	}
	return l.draw("chart-images.svg", c)
}

// startDeep starts an automatic linear log, runs the MQSC that defines the deep queue, and fills it.
func (l *lab) startDeep(ctx context.Context, name, script string) (*subject, error) {
	s, err := l.start(ctx, name, "--log-type", "linear")
	if err != nil {
		return nil, err
	}
	if err := s.command(ctx, script, "mqsc"); err != nil {
		return nil, err
	}
	sender, err := s.broker.Sender(ctx, deepQueue)
	if err != nil {
		return nil, err
	}
	defer sender.Close(ctx)
	body := make([]byte, deepSize)
	rand.Read(body)
	confirms := make([]bench.Step, deepMessages)
	for i := range confirms {
		if confirms[i], err = sender.Send(ctx, body); err != nil {
			return nil, err
		}
	}
	for _, confirm := range confirms {
		if err := confirm(ctx); err != nil {
			return nil, err
		}
	}
	return s, s.warm(ctx, time.Second)
}

// imagingBeside runs keelq image until work has ended, and waits imageInterval after each.
func (s *subject) imagingBeside(ctx context.Context, work func() error) error {
	const first = 2 * time.Second
	done := make(chan error, 1)
	go func() { done <- work() }()
	for wait := first; ; wait = imageInterval {
		select {
		case err := <-done:
			return err
		case <-time.After(wait):
		}
		if err := s.command(ctx, "", "image"); err != nil {
			return errors.Join(err, <-done)
		}
	}
}

func (t *timeline) extend(ctx context.Context, s *subject, seconds int) error {
	log.Printf("images: %s, for %d s", t.name, seconds)
	syscall.Sync()
	counts := make([]atomic.Uint64, seconds*ticksPerSecond)
	var start atomic.Pointer[time.Time]
	own, err := s.during(ctx, func() error {
		_, err := s.run(ctx, bench.Plan{
			Workload: bench.RoundTrip, Clients: imageClients, Duration: time.Duration(seconds) * time.Second,
			Observe: func() func() { start.Store(new(time.Now())); return t.disturbance.watch(&s.server) },
			Counted: func() {
				if tick := int(time.Since(*start.Load()) * ticksPerSecond / time.Second); tick < len(counts) {
					counts[tick].Add(1)
				}
			},
		})
		return err
	})
	for i := range counts {
		t.ticks = append(t.ticks, float64(counts[i].Load()*ticksPerSecond))
	}
	t.imageSeconds += own.ImageSeconds.Sum
	for _, b := range own.ImageSeconds.Buckets {
		if b.Above >= 0.2 { // the other queues are all but empty
			t.images += b.Count
		}
	}
	return err
}

// seconds has the rate in the second that starts at each tick, so that no dip hides across a boundary.
func (t *timeline) seconds() (rates []float64) {
	for i := range len(t.ticks) - ticksPerSecond + 1 {
		rates = append(rates, mean(t.ticks[i:i+ticksPerSecond]))
	}
	return rates
}
