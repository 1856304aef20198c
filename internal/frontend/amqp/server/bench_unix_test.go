//go:build unix

package server

import (
	"io"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/frontend/amqp/frame"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

const (
	idleListeners = 1000
	// listenersEnv makes the test binary play the clients, so that their CPU is not counted.
	listenersEnv = "KEELQ_BENCH_LISTENERS"
)

// BenchmarkIdleListeners has 1,000 connections drain an empty queue once a second,
// evenly spread. An op is a second.
func BenchmarkIdleListeners(b *testing.B) {
	if address := os.Getenv(listenersEnv); address != "" {
		listen(&rig{Rig: enginetest.Prepare(b), address: address})
		return
	}
	r := newRig(b, realDisk)
	r.fill("Q")
	before := liveMemory()
	clients := exec.Command(os.Args[0], "-test.run=^$", "-test.bench=^BenchmarkIdleListeners$", "-test.benchtime=1x")
	clients.Env = append(os.Environ(), listenersEnv+"="+r.address)
	stop, err := clients.StdinPipe()
	r.Must(err)
	r.Must(clients.Start())
	for deadline := time.Now().Add(hangTimeout); r.Queue("Q").Getters < idleListeners; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.Fatal("the listeners did not connect; see ulimit -n")
		}
	}
	memory, cpu := liveMemory()-before, cpuTime(r)
	for b.Loop() {
		time.Sleep(time.Second)
	}
	b.ReportMetric(100*float64(cpuTime(r)-cpu)/float64(b.Elapsed()), "%core")
	b.ReportMetric(memory/idleListeners/1024, "KiB/conn")
	r.Must(stop.Close())
	r.Must(clients.Wait())
}

// listen polls as a JMS receive with a timeout does, until standard input ends.
func listen(r *rig) {
	stopped := make(chan struct{})
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		close(stopped)
	}()
	peers := make([]*peer, idleListeners)
	for i := range peers {
		peers[i] = r.peer()
		r.Must(peers[i].socket.SetDeadline(time.Time{}))
		peers[i].consumerOf("", &frame.Source{Address: "Q"})
	}
	for i, start := 0, time.Now(); ; i++ {
		select {
		case <-stopped:
			return
		case <-time.After(time.Until(start.Add(time.Duration(i) * time.Second / idleListeners))):
			p := peers[i%idleListeners]
			p.drain(0, 1000)
			p.credit(0, 1000)
		}
	}
}

func cpuTime(r *rig) time.Duration {
	var usage syscall.Rusage
	r.Must(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func liveMemory() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc + stats.StackInuse)
}
