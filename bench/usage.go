package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"runtime"
	"syscall"
	"time"

	"github.com/keelq/keelq/internal/base/chans"
)

// usage says where the cores' time went.
type usage struct {
	available    time.Duration // the time that passed, for each core
	busy         time.Duration // with any program, the kernel's threads, or a virtual machine's neighbours
	broker       time.Duration // the one that is measured
	otherBrokers time.Duration
	clients      time.Duration
	err          error
}

var programStart = time.Now()

// usage gives running totals. With no contender, all the brokers are others.
func (m *comparison) usage(measured *contender) usage {
	u := usage{available: time.Since(programStart) * time.Duration(runtime.NumCPU())}
	u.busy, u.err = busyTime()
	// A process that has ended fails its own next run, and not this one.
	for _, c := range m.all {
		if used, err := c.cpu(); c == measured {
			u.broker, u.err = used, errors.Join(u.err, err)
		} else {
			u.otherBrokers += used
		}
	}
	own, _ := (&process{pid: os.Getpid()}).cpu()
	driver, _ := m.jms.cpu()
	u.clients = own + driver
	return u
}

func (u usage) since(before usage) usage {
	return usage{
		u.available - before.available, u.busy - before.busy, u.broker - before.broker,
		u.otherBrokers - before.otherBrokers, u.clients - before.clients, errors.Join(before.err, u.err),
	}
}

// idleShare is the most of the cores that brokers with nothing to do may take between them.
const idleShare = 0.04

func (u usage) isIdle(used time.Duration) bool {
	return used.Seconds() <= idleShare*u.available.Seconds()
}

func (u usage) disturbedByBrokers() bool { return !u.isIdle(u.otherBrokers) }

// awaitCalm waits until what the last run left to do has been done: checkpoints,
// compaction, collection, compiling, and the writing of what was not synced.
func (m *comparison) awaitCalm(ctx context.Context) {
	const glance, patience = 40 * time.Millisecond, 10 * time.Second
	runtime.GC()
	for start := time.Now(); time.Since(start) < patience; {
		syscall.Sync()
		before := m.usage(nil)
		if chans.Wait(ctx.Done(), glance) {
			return
		}
		if u := m.usage(nil).since(before); u.isIdle(u.otherBrokers + u.clients) {
			return
		}
	}
	log.Printf("the brokers are still busy after %s; going on", patience)
}

func busyTime() (time.Duration, error) {
	const clockTick = 10 * time.Millisecond
	stat, errRead := os.ReadFile("/proc/stat")
	var user, nice, system, idle, wait, irq, softIRQ, stolen time.Duration
	_, errScan := fmt.Sscanf(string(stat), "cpu %d %d %d %d %d %d %d %d", &user, &nice, &system, &idle, &wait, &irq, &softIRQ, &stolen)
	return (user + nice + system + irq + softIRQ + stolen) * clockTick, errors.Join(errRead, errScan)
}

// disturbance is the share of the cores that went to neither c nor a client, in c's runs.
func (c *contender) disturbance() string {
	var others, available time.Duration
	for _, samples := range c.samples {
		for _, s := range samples {
			others += s.busy - s.broker - s.clients
			available += s.available
		}
	}
	if available == 0 {
		return "unknown"
	}
	return fmt.Sprintf("%.0f%%", 100*max(others, 0).Seconds()/available.Seconds())
}
