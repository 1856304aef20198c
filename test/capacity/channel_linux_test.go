package capacity

import (
	"context"
	"fmt"
	"math"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/cli/bench"
	"github.com/keelq/keelq/internal/testkit"
)

func startSite(tb testing.TB, program, name string) *server {
	p := testkit.Program{Path: program, Home: tb.TempDir()}
	p.Run(tb, nil, "create", name)
	return startServer(tb, program, p.Home)
}

func (s *server) mqsc(tb testing.TB, script string) string {
	return s.Run(tb, strings.NewReader(script), "mqsc")
}

// join starts a channel with default settings for each name, to the queue of that name on FAR. It calls address.
func join(tb testing.TB, near, far *server, address string, names ...string) {
	var here, there strings.Builder
	for _, name := range names {
		fmt.Fprintf(&there, "DEFINE QLOCAL(%s) MAXDEPTH(999999999)\nDEFINE CHANNEL(%[1]s) CHLTYPE(RCVR)\n", name)
		fmt.Fprintf(&here, `DEFINE QLOCAL(%s.XMITQ) USAGE(XMITQ) MAXDEPTH(999999999)
DEFINE QREMOTE(%[1]s) RNAME(%[1]s) RQMNAME(FAR) XMITQ(%[1]s.XMITQ)
DEFINE CHANNEL(%[1]s) CHLTYPE(SDR) XMITQ(%[1]s.XMITQ) CONNAME('%s)')
START CHANNEL(%[1]s)
`, name, strings.Replace(address, ":", "(", 1))
	}
	before := far.channelsRunning()
	far.mqsc(tb, there.String())
	near.mqsc(tb, here.String())
	waitFor(tb, "the channels", func() bool { return far.channelsRunning() == before+len(names) })
}

func (s *server) channelsRunning() int {
	output, _ := s.Try(strings.NewReader("DISPLAY CHSTATUS(*)"), "mqsc") // it fails if there are none
	return strings.Count(output, "STATUS(RUNNING)")
}

func (s *server) broker(tb testing.TB) bench.Broker {
	b, err := bench.DialAMQP(tb.Context(), &url.URL{Scheme: "amqp", Host: s.address})
	testkit.Check(tb, err)
	return b
}

// across has its senders on one queue manager, and its consumers on another.
type across struct {
	bench.Broker
	far bench.Broker
}

func (a across) Receiver(ctx context.Context, queue string, prefetch int) (bench.Receiver, error) {
	return a.far.Receiver(ctx, queue, prefetch)
}

// BenchmarkChannel gives the workloads of make bench turns on a local queue, across a channel, and across
// one with 50 ms of delay each way. An iteration is a round, and a ratio is the geometric mean of the rounds'.
func BenchmarkChannel(b *testing.B) {
	const size, delay = 2 << 10, 50 * time.Millisecond
	program := testkit.Build(b, "cmd/keelq")
	near, far := startSite(b, program, "NEAR"), startSite(b, program, "FAR")
	near.mqsc(b, "DEFINE QLOCAL(LOCAL) MAXDEPTH(999999999)")
	join(b, near, far, far.address, "CHANNEL")
	join(b, near, far, delayingRelay(b, far.address, delay), "DELAYED")
	remote := across{near.broker(b), far.broker(b)}
	brokers := map[string]bench.Broker{"LOCAL": remote.Broker, "CHANNEL": remote, "DELAYED": remote}
	run := func(b *testing.B, queue string, plan bench.Plan) bench.Result {
		result, err := bench.Run(b.Context(), brokers[queue], bench.Queues{Requests: queue}, plan)
		testkit.Check(b, err)
		return result
	}

	b.Run("Stream", func(b *testing.B) {
		plan := bench.Plan{Workload: bench.Stream, Clients: 2, Size: size, Duration: 2 * time.Second}
		queues, rates := []string{"LOCAL", "CHANNEL", "DELAYED"}, map[string][]float64{}
		used, passed := map[string]time.Duration{}, map[string]uint64{}
		run(b, "CHANNEL", plan) // until both logs have their size
		for b.Loop() {
			for _, queue := range queues {
				before := near.processorTime(b) + far.processorTime(b)
				result := run(b, queue, plan)
				used[queue] += near.processorTime(b) + far.processorTime(b) - before
				rates[queue], passed[queue] = append(rates[queue], result.PerSecond), passed[queue]+result.Count
			}
			slices.Reverse(queues)
		}
		for _, queue := range queues {
			b.Logf("%s: %.0f messages/s", queue, rates[queue])
			b.ReportMetric(geometricMean(rates[queue]), strings.ToLower(queue)+"-messages/s")
			b.ReportMetric(float64(used[queue].Microseconds())/float64(passed[queue]), strings.ToLower(queue)+"-CPU-µs")
		}
		b.ReportMetric(geometricMean(rates["CHANNEL"])/geometricMean(rates["LOCAL"]), "channel/local")
		b.ReportMetric(geometricMean(rates["DELAYED"])/geometricMean(rates["CHANNEL"]), "delayed/channel")
	})

	b.Run("Latency", func(b *testing.B) {
		times := map[string][]time.Duration{}
		for b.Loop() {
			for queue, n := range map[string]int{"LOCAL": 200, "CHANNEL": 200, "DELAYED": 4} {
				times[queue] = append(times[queue], oneAtATime(b, brokers[queue], queue, n, size)...)
			}
		}
		for queue, took := range times {
			b.ReportMetric(milliseconds(percentile(took, 50)), strings.ToLower(queue)+"-p50-ms")
			b.ReportMetric(milliseconds(percentile(took, 99)), strings.ToLower(queue)+"-p99-ms")
		}
	})
}

// oneAtATime times n messages from sending to receipt, each alone on its way.
func oneAtATime(tb testing.TB, broker bench.Broker, queue string, n, size int) (took []time.Duration) {
	ctx, body := tb.Context(), make([]byte, size)
	sender, receiver := testkit.Must(broker.Sender(ctx, queue)), testkit.Must(broker.Receiver(ctx, queue, bench.StreamWindow))
	defer sender.Close(ctx)
	defer receiver.Close(ctx)
	for range n {
		began := time.Now()
		confirm := testkit.Must(sender.Send(ctx, body))
		_, acknowledge, err := receiver.Receive(ctx)
		testkit.Check(tb, err)
		took = append(took, time.Since(began))
		testkit.Check(tb, confirm(ctx))
		testkit.Check(tb, acknowledge(ctx))
	}
	return took
}

func geometricMean(values []float64) float64 {
	var sum float64
	for _, v := range values {
		sum += math.Log(v)
	}
	return math.Exp(sum / float64(len(values)))
}

// BenchmarkIdleChannels watches both ends of 500 running channels for three of their heartbeats.
func BenchmarkIdleChannels(b *testing.B) {
	const channels, watched = 500, 30 * time.Second
	program := testkit.Build(b, "cmd/keelq")
	near, far := startSite(b, program, "NEAR"), startSite(b, program, "FAR")
	ends, names := map[string]*server{"sending": near, "receiving": far}, make([]string, channels)
	for i := range names {
		names[i] = fmt.Sprint("C", i)
	}
	memory, used := map[string]int64{}, map[string]time.Duration{}
	for end, s := range ends {
		memory[end] = s.peakMemory(b)
	}
	join(b, near, far, far.address, names...)
	for end, s := range ends {
		used[end] = s.processorTime(b)
	}
	time.Sleep(watched)
	for end, s := range ends {
		b.ReportMetric(100*ratio(s.processorTime(b)-used[end], watched), end+"-%-of-a-core")
		b.ReportMetric(ratio(s.peakMemory(b)-memory[end], channels<<10), end+"-KiB/channel")
		if running := s.channelsRunning(); running != channels {
			b.Errorf("the %s end has %d channels running", end, running)
		}
	}
}
