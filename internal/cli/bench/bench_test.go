package bench

import (
	"context"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// faultyBroker confirms every message, and delivers what fault makes of the fifth.
type faultyBroker struct {
	Embedded
	queues        map[string]chan []byte
	subscriptions fanOut
	count         atomic.Int64
	fault         func(body []byte) [][]byte
}

type faultyLink struct {
	*faultyBroker
	queue chan []byte
}

func (b *faultyBroker) Sender(_ context.Context, queue string) (Sender, error) {
	return faultyLink{b, b.queues[queue]}, nil
}

func (b *faultyBroker) Receiver(_ context.Context, queue string, _ int) (Receiver, error) {
	return faultyLink{b, b.queues[queue]}, nil
}

func (l faultyLink) Send(_ context.Context, body []byte) (Step, error) {
	bodies := [][]byte{slices.Clone(body)}
	if l.count.Add(1) == 5 {
		bodies = l.fault(bodies[0])
	}
	for _, b := range bodies {
		l.queue <- b
	}
	return alreadyDone, nil
}

func (l faultyLink) Receive(ctx context.Context) ([]byte, Step, error) {
	select {
	case body := <-l.queue:
		return body, alreadyDone, nil
	case <-ctx.Done():
		return nil, nil, ctx.Err()
	}
}

func (faultyLink) Close(context.Context) {}

// fanOut sends to each of its subscriptions.
type fanOut []faultyLink

func (b *faultyBroker) Subscriber(context.Context, string, int) (Receiver, error) {
	l := faultyLink{b, make(chan []byte, 1000)}
	b.subscriptions = append(b.subscriptions, l)
	return l, nil
}

func (b *faultyBroker) Publisher(context.Context, string) (Sender, error) {
	return b.subscriptions, nil
}

func (f fanOut) Send(ctx context.Context, body []byte) (Step, error) {
	for _, l := range f {
		_, _ = l.Send(ctx, body) // never fails
	}
	return alreadyDone, nil
}

func (fanOut) Close(context.Context) {}

func TestEveryMessageIsVerified(t *testing.T) {
	faults := map[string]func([]byte) [][]byte{
		"":                     func(b []byte) [][]byte { return [][]byte{b} },
		"have not arrived":     func([]byte) [][]byte { return nil },
		"arrived twice":        func(b []byte) [][]byte { return [][]byte{b, b} },
		"is damaged":           func(b []byte) [][]byte { b[len(b)-1]++; return [][]byte{b} },
		"100 bytes is damaged": func(b []byte) [][]byte { b[MinSize-1]++; return [][]byte{b} },
		"of 3 bytes":           func(b []byte) [][]byte { return [][]byte{b[:3]} },
	}
	for workload, verified := range map[Workload]uint64{Put: 900, RoundTrip: 900, Stream: 900, FanOut: 900, RequestReply: 1800} {
		for want, fault := range faults {
			synctest.Test(t, func(t *testing.T) {
				q := NewQueues()
				b := &faultyBroker{fault: fault, queues: map[string]chan []byte{q.Requests: make(chan []byte, 1000), q.Replies: make(chan []byte, 1000)}}
				r, err := Run(t.Context(), b, q, Plan{Workload: workload, Clients: 3, Size: 100, Duration: time.Hour, Messages: 300})
				if want == "" && (err != nil || r.Verified != verified) {
					t.Errorf("%s: verified %d with error %v, want %d", workload, r.Verified, err, verified)
				}
				if want != "" && (err == nil || !strings.Contains(err.Error(), want)) {
					t.Errorf("%s: got %v, want %q", workload, err, want)
				}
			})
		}
	}
}

func TestPercentiles(t *testing.T) {
	var l latencies
	for i := range 1000 {
		l.add(time.Duration(i+1) * time.Millisecond)
	}
	r := l.rate(2 * time.Second)
	for _, c := range [][2]float64{{r.PerSecond, 500}, {r.P50Seconds, 0.5}, {r.P99Seconds, 0.99}, {r.P999Seconds, 0.999}} {
		if math.Abs(c[0]/c[1]-1) > 0.011 {
			t.Errorf("got %v, want %v", c[0], c[1])
		}
	}
}

// slowBroker takes 10 ms to confirm each message, however many are waiting.
type slowBroker struct{ *faultyBroker }

type slowLink struct{ faultyLink }

func (b slowBroker) Sender(_ context.Context, queue string) (Sender, error) {
	return slowLink{faultyLink{b.faultyBroker, b.queues[queue]}}, nil
}

func (l slowLink) Send(ctx context.Context, body []byte) (Step, error) {
	_, err := l.faultyLink.Send(ctx, body)
	confirmed := time.Now().Add(10 * time.Millisecond)
	return func(context.Context) error { time.Sleep(time.Until(confirmed)); return nil }, err
}

func TestFixedRateIsTimedFromTheSchedule(t *testing.T) {
	// A stall delays all that was due meanwhile, and 1% of the messages are due in 10 ms.
	for stall, p99 := range map[time.Duration]float64{0: 0.010, 300 * time.Millisecond: 0.310} {
		synctest.Test(t, func(t *testing.T) {
			q := NewQueues()
			b := slowBroker{&faultyBroker{
				queues: map[string]chan []byte{q.Requests: make(chan []byte, 1000)},
				fault:  func(b []byte) [][]byte { time.Sleep(stall); return [][]byte{b} },
			}}
			r, err := Run(t.Context(), b, q, Plan{Workload: Put, Clients: 2, Size: 100, Duration: time.Second, PerSecond: 1000})
			if err != nil || r.Count != 1000 || r.Verified != 1000 {
				t.Fatalf("counted %d and verified %d with error %v, want 1000", r.Count, r.Verified, err)
			}
			if math.Abs(r.P50Seconds/0.010-1) > 0.02 || math.Abs(r.P99Seconds/p99-1) > 0.08 {
				t.Errorf("with a stall of %s the median is %v and p99 %v, want 0.010 and %v", stall, r.P50Seconds, r.P99Seconds, p99)
			}
		})
	}
}
