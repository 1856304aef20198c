package capacity

import (
	"context"
	"flag"
	"fmt"
	"net"
	"os"
	"runtime"
	"sync"
	"testing"
	"time"

	amqpserver "github.com/keelq/keelq/internal/frontend/amqp/server"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/testkit"
)

var (
	soakTime = flag.Duration("soak", 0, "how long TestSoak runs; 3m or more")
	soakRate = flag.Int("soak-rate", 500, "messages a second on each of TestSoak's queues")
)

// gauges are what must level off. The last third of the soak may exceed the middle
// third by a tenth and by slack, which is what one checkpoint's timing can account for.
var gauges = []struct {
	name  string
	slack int64
	read  func(e *inProcess) int64
}{
	{"heap bytes", 8 * mib, func(*inProcess) int64 { return liveHeap() }},
	{"disk bytes", 16 * mib, func(e *inProcess) int64 { _, bytes := diskUse(e.dir); return bytes }},
	{"files", 8, func(e *inProcess) int64 { files, _ := diskUse(e.dir); return int64(files) }},
	{"descriptors", 8, func(*inProcess) int64 { open, _ := os.ReadDir("/proc/self/fd"); return int64(len(open)) }},
	{"goroutines", 16, func(*inProcess) int64 { return int64(runtime.NumGoroutine()) }},
}

// TestSoak runs fast queues beside one whose consumer is a sixth of the soak behind,
// and one message that nobody gets. Clients connect anew every few seconds.
func TestSoak(t *testing.T) {
	if *soakTime == 0 {
		t.Skip("give it a duration, as in -soak 10m")
	}
	e := openInProcess(t, t.TempDir())
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Check(t, err)
	server := amqpserver.New(e.Manager, amqpserver.Options{})
	defer server.Close()
	go func() { _ = server.Serve(listener) }()
	e.Fill("SLOW", 1, func(int) *message.Message { return newMessage(payload, "") })
	e.lock("SLOW", 1)

	soak, cancel := context.WithTimeout(t.Context(), *soakTime)
	defer cancel()
	var clients sync.WaitGroup
	for queue, lag := range map[string]time.Duration{"FAST.1": 0, "FAST.2": 0, "FAST.NONPERSISTENT": 0, "SLOW": *soakTime / 6} {
		clients.Go(func() {
			getsFrom := time.Now().Add(lag)
			for soak.Err() == nil {
				if err := flow(t.Context(), listener.Addr().String(), queue, time.Now().After(getsFrom)); err != nil {
					t.Errorf("%s: %v", queue, err)
					cancel()
				}
			}
		})
	}

	const samples = 120
	peaks := make([][3]int64, len(gauges))
	began := time.Now()
	for n := 0; n < samples && soak.Err() == nil; n++ {
		time.Sleep(time.Until(began.Add(*soakTime / samples * time.Duration(n))))
		for i, g := range gauges {
			third := &peaks[i][3*n/samples]
			*third = max(*third, g.read(e))
		}
	}
	clients.Wait()
	t.Logf("%d puts and %d checkpoints; SLOW has %d messages", e.Status().Puts, e.Status().Checkpoints, e.Queue("SLOW").Depth)
	for i, g := range gauges {
		line := fmt.Sprintf("%s, at their peak in each third: %d", g.name, peaks[i])
		if middle := peaks[i][1]; peaks[i][2] > middle+middle/10+g.slack {
			t.Error(line)
		} else {
			t.Log(line)
		}
	}
}

// flow is five seconds of one connection's traffic.
func flow(ctx context.Context, address, queue string, gets bool) error {
	const perSecond = 10
	c, err := dial(ctx, address)
	if err != nil {
		return err
	}
	defer c.Close()
	ticks := time.NewTicker(time.Second / perSecond)
	defer ticks.Stop()
	for i := 0; i < 5*perSecond && err == nil; i++ {
		<-ticks.C
		if err = c.send(ctx, queue, *soakRate/perSecond, queue != "FAST.NONPERSISTENT"); err == nil && gets {
			err = c.receive(ctx, queue, *soakRate/perSecond)
		}
	}
	return err
}
