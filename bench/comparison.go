package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/cli/bench"
	"github.com/keelq/keelq/internal/storage/vfs"
)

// comparison is one run of this program.
type comparison struct {
	options
	scratch string
	all     []*contender // keelq first
	jms     *jmsDriver
	disk    []bench.DiskResult
}

func compare(ctx context.Context, o options) (err error) {
	m := &comparison{options: o}
	if m.scratch, err = os.MkdirTemp(o.data, "keelq-bench-"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(m.scratch)) }()
	m.jms = &jmsDriver{server: server{dir: filepath.Join(m.scratch, "jms")}}
	defer m.jms.stop()
	for _, p := range o.peers {
		if slices.ContainsFunc(o.workloads, p.runs) {
			c := &contender{peer: p, server: server{dir: filepath.Join(m.scratch, p.name)}, jms: m.jms, syncs: map[workload]string{}, samples: map[workload][]sample{}}
			defer c.stop()
			m.all = append(m.all, c)
		}
	}
	if err := m.prepare(ctx); err != nil {
		return err
	}
	for round := range o.rounds {
		for _, w := range o.workloads {
			m.takeTurns(ctx, m.entrants(round, w), round, w)
		}
		if err := m.probeDisk(ctx); err != nil {
			return err
		}
	}
	if w, rival := m.halfTopRate(); rival != nil && !slices.Contains(o.workloads, w) {
		for round := range o.rounds {
			m.takeTurns(ctx, slices.DeleteFunc(slices.Clone(m.all), func(c *contender) bool { return !c.isKeelq && c != rival }), round, w)
		}
		m.workloads = append(m.workloads, w)
	}
	if _, err := os.Stdout.WriteString(m.report()); err != nil {
		return err
	}
	return m.keelq().failure
}

func (m *comparison) keelq() *contender { return m.all[0] }

// named is nil if that peer takes no part.
func (m *comparison) named(name string) *contender {
	if i := slices.IndexFunc(m.all, func(c *contender) bool { return c.name == name }); i >= 0 {
		return m.all[i]
	}
	return nil
}

// prepare installs, starts and warms up the brokers.
func (m *comparison) prepare(ctx context.Context) error {
	if slices.ContainsFunc(m.workloads, func(w workload) bool { return w.kind == jms }) {
		if err := m.jms.start(ctx, m.cache); err != nil {
			log.Printf("the jms workloads are left out: %v", err)
			m.workloads = slices.DeleteFunc(slices.Clone(m.workloads), func(w workload) bool { return w.kind == jms })
		}
	}
	for _, c := range m.all {
		c.attempt(ctx, "installing", func() (err error) {
			c.installed, err = c.software.install(ctx, m.cache)
			return err
		})
	}
	if err := m.probeDisk(ctx); err != nil {
		return err
	}
	for _, c := range m.all {
		c.syncTime = time.Duration(m.disk[0].P50Seconds * float64(time.Second))
		c.attempt(ctx, "starting", func() error { return c.begin(ctx) })
		c.attempt(ctx, "counting syncs", func() error { return c.countSyncs(ctx, m.tracedWorkloads()) })
		c.attempt(ctx, "warming up", func() error { return c.warm(ctx, m.workloads, m.warmUp) })
		if failure := m.keelq().failure; failure != nil {
			return fmt.Errorf("keelq failed: %w", failure)
		}
	}
	return nil
}

func (m *comparison) probeDisk(ctx context.Context) error {
	const length = 300 * time.Millisecond
	m.awaitCalm(ctx)
	r, err := bench.Disk(ctx, vfs.OS, m.scratch, bench.SmallWrite, length)
	m.disk = append(m.disk, r)
	return err
}

// entrants are those who run w in a round. The first round has everybody, and the rest
// of otherRounds are evenly spread.
func (m *comparison) entrants(round int, w workload) []*contender {
	everybody, targets := round*m.otherRounds%m.rounds < m.otherRounds, m.targets()
	return slices.DeleteFunc(slices.Clone(m.all), func(c *contender) bool {
		isTarget := slices.ContainsFunc(targets, func(t target) bool { return t.peer == c && t.w == w })
		return !c.runs(w) || !everybody && !c.isKeelq && !isTarget
	})
}

// takeTurns reverses the order in every other round, so that a steady drift favours nobody.
func (m *comparison) takeTurns(ctx context.Context, entrants []*contender, round int, w workload) {
	if round%2 == 1 {
		slices.Reverse(entrants)
	}
	for _, c := range entrants {
		c.attempt(ctx, fmt.Sprintf("round %d of %d, %s", round+1, m.rounds, w), func() error { return m.measure(ctx, c, round, w) })
	}
}

// measure repeats a run that another broker's late background work has disturbed.
func (m *comparison) measure(ctx context.Context, c *contender, round int, w workload) error {
	const attempts = 3
	length := m.each
	if w.perSecond > 0 {
		length *= 2 // the slowest 1% come from rare events
	}
	for attempt := 1; ; attempt++ {
		m.awaitCalm(ctx)
		s := sample{round: round}
		plan := w.plan(length)
		plan.Observe = func() func() {
			before := m.usage(c)
			return func() { s.usage = m.usage(c).since(before) }
		}
		var err error
		if s.Result, err = c.run(ctx, w.kind, plan); err != nil || s.err != nil {
			return errors.Join(err, s.err)
		}
		if !s.disturbedByBrokers() || attempt == attempts {
			c.samples[w] = append(c.samples[w], s)
			return nil
		}
		log.Printf("%s: another broker was busy, so that run is repeated", c.name)
	}
}
