package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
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
	jms     *jmsDriver
	syncs   map[workload]string
	samples map[workload][]sample
	failure error // once set, it takes no further part
}

type sample struct {
	bench.Result
	usage // in the timed part
	round int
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
	_, err = c.run(ctx, roundTrip, workload{kind: roundTrip, clients: 1}.plan(0))
	return err
}

// run gives a plan new queues, so that none inherits another's files.
func (c *contender) run(ctx context.Context, k kind, p bench.Plan) (_ bench.Result, err error) {
	if k == jms {
		return c.jms.run(ctx, c.address(), p)
	}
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
	return bench.Run(ctx, c.broker, queues, p)
}

// warm runs small messages for d, and then the paths that only some of the workloads take.
func (c *contender) warm(ctx context.Context, workloads []workload, d time.Duration) error {
	type step struct {
		workload
		length time.Duration
	}
	steps := []step{{workload{kind: stream, clients: 2}, d / 2}, {workload{kind: roundTrip, clients: 16}, d / 2}}
	for _, w := range workloads {
		switch {
		case !c.runs(w):
		case w.kind == jms:
			// In several runs, since a JVM compiles again what the end of a run has surprised.
			steps = append(steps, slices.Repeat([]step{{w, d / 4}}, 4)...)
		case w.size == largeSize || w.kind == fanOut:
			steps = append(steps, step{w, d / 8})
		}
	}
	for _, s := range steps {
		if c.jvm || s.kind == jms {
			s.length *= 3
		}
		if _, err := c.run(ctx, s.kind, s.plan(s.length)); err != nil {
			return err
		}
	}
	return nil
}
