package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/keelq/keelq/internal/base/chans"
	"github.com/keelq/keelq/internal/cli/bench"
)

const startTimeout = 2 * time.Minute

// contender is a peer in this comparison, with its results.
type contender struct {
	peer
	server
	broker  bench.Broker
	syncs   string
	samples map[workload][]sample
	// disturbance covers the timed parts.
	disturbance disturbance
	failure     error // once set, it takes no further part
}

type sample struct {
	bench.Result
	cpu time.Duration // the broker's, in the timed part
}

// attempt takes a step, unless the comparison has been interrupted or c has failed.
func (c *contender) attempt(ctx context.Context, what string, step func() error) {
	if ctx.Err() != nil || c.failure != nil {
		return
	}
	log.Printf("%s: %s", c.name, what)
	if err := step(); err != nil && ctx.Err() == nil {
		c.failure = fmt.Errorf("%s: %w", what, err)
		log.Printf("%s is left out: %v\n%s", c.name, c.failure, lastLines(c.output()))
		c.stop()
	}
}

// begin starts the broker, and waits until it has carried a message.
func (c *contender) begin(ctx context.Context) error {
	if err := os.Mkdir(c.dir, 0o700); err != nil {
		return err
	}
	ports, err := freePorts(1)
	if err != nil {
		return err
	}
	c.port = ports[0]
	if err := c.start(ctx, &c.server); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for {
		if err = c.carryOne(ctx); err == nil {
			return nil
		}
		if slices.ContainsFunc(c.processes, (*process).hasEnded) {
			return errors.New("its process ended")
		}
		if chans.Wait(ctx.Done(), 200*time.Millisecond) {
			return err
		}
	}
}

func (c *contender) carryOne(ctx context.Context) (err error) {
	if err := c.findActive(ctx); err != nil {
		return err
	}
	if c.broker, err = c.dial(ctx, c.address()); err != nil {
		return err
	}
	_, err = c.run(ctx, bench.Plan{Workload: bench.RoundTrip, Clients: 1})
	return err
}

// run gives a plan new queues, so that none inherits another's files.
func (c *contender) run(ctx context.Context, p bench.Plan) (_ bench.Result, err error) {
	queues := bench.NewQueues()
	for _, name := range queues.For(string(p.Workload)) {
		if err := c.broker.Create(ctx, name); err != nil {
			return bench.Result{}, err
		}
		defer func() {
			if failed := c.broker.Delete(ctx, name); err == nil && !errors.Is(failed, errors.ErrUnsupported) {
				err = failed
			}
		}()
	}
	p.Size = messageSize
	return bench.Run(ctx, c.broker, queues, p)
}

func (c *contender) warm(ctx context.Context, d time.Duration) error {
	if c.jvm {
		d *= 3
	}
	for _, w := range []workload{{kind: bench.Stream, clients: 2}, {kind: bench.RoundTrip, clients: 16}} {
		if _, err := c.run(ctx, bench.Plan{Workload: w.kind, Clients: w.clients, Duration: d / 2}); err != nil {
			return err
		}
	}
	return nil
}

func (c *contender) measure(ctx context.Context, w workload, d time.Duration) (err error) {
	// What the last broker left unsynced must not be written in this one's time.
	syscall.Sync()
	var s sample
	var cpuErr error
	s.Result, err = c.run(ctx, bench.Plan{Workload: w.kind, Clients: w.clients, PerSecond: w.perSecond, Duration: d, Observe: func() func() {
		stop := c.disturbance.watch(&c.server)
		before, errBefore := c.cpu()
		return func() {
			defer stop()
			after, errAfter := c.cpu()
			s.cpu, cpuErr = after-before, errors.Join(errBefore, errAfter)
		}
	}})
	if err = errors.Join(err, cpuErr); err == nil {
		c.samples[w] = append(c.samples[w], s)
	}
	return err
}
