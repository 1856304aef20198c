package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"time"
)

// disturbance is the share of the cores that went to neither a broker nor this program:
// to other programs, the kernel's threads, or a virtual machine's neighbours.
type disturbance struct {
	others, available time.Duration
	err               error
}

func (d *disturbance) watch(s *server) (stop func()) {
	start := time.Now()
	before, errBefore := cpuOfOthers(s)
	return func() {
		after, errAfter := cpuOfOthers(s)
		d.others += after - before
		d.available += time.Since(start) * time.Duration(runtime.NumCPU())
		d.err = errors.Join(d.err, errBefore, errAfter)
	}
}

func (d *disturbance) String() string {
	if d.err != nil || d.available == 0 {
		return "unknown"
	}
	return fmt.Sprintf("%.0f%%", 100*max(d.others, 0).Seconds()/d.available.Seconds())
}

func cpuOfOthers(s *server) (time.Duration, error) {
	stat, errRead := os.ReadFile("/proc/stat")
	var user, nice, system, idle, wait, irq, softIRQ, stolen time.Duration
	_, errScan := fmt.Sscanf(string(stat), "cpu %d %d %d %d %d %d %d %d", &user, &nice, &system, &idle, &wait, &irq, &softIRQ, &stolen)
	broker, errBroker := s.cpu()
	own, errOwn := (&process{pid: os.Getpid()}).cpu()
	return (user+nice+system+irq+softIRQ+stolen)*clockTick - broker - own, errors.Join(errRead, errScan, errBroker, errOwn)
}
