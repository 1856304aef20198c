package main

import (
	"fmt"
	"math"
	"slices"

	"github.com/keelq/keelq/internal/cli/bench"
)

// typical is the median, or 0 if c did not run w.
func (c *contender) typical(w workload, f figure) float64 {
	if c == nil || len(c.samples[w]) == 0 {
		return 0
	}
	return median(c.values(w, f))
}

// bestSyncing is nil if no peer that syncs ran w.
func bestSyncing(peers []*contender, w workload) (best *contender) {
	for _, c := range peers {
		if !c.unsynced && c.typical(w, perSecond) > best.typical(w, perSecond) {
			best = c
		}
	}
	return best
}

// fixedRate finds the syncing peer with the top rate of puts, and gives half of that
// rate with the same clients.
func fixedRate(o options, all []*contender) (half workload, rival *contender) {
	for _, w := range o.workloads {
		best := bestSyncing(all[1:], w)
		if rate := math.Round(best.typical(w, perSecond) / 2); w.kind == bench.Put && rate > half.perSecond {
			half, rival = workload{w.kind, w.clients, rate}, best
		}
	}
	return half, rival
}

func reportFixedRate(b *markdown, o options, all []*contender) {
	w, rival := fixedRate(o, all)
	if rival == nil {
		return
	}
	fmt.Fprintf(b, "\n## Confirmation times at a fixed rate, in milliseconds\n\n%s, which is half the top rate of %s. Each is timed from when it was due.\n\n", w, rival.name)
	b.header("Broker", "Median", "99th percentile")
	for _, c := range all {
		if p99 := c.values(w, p99Millis); len(p99) > 0 {
			b.row(c.name, fmt.Sprintf("%.2f", c.typical(w, p50Millis)), fmt.Sprintf("%.2f (%.2f to %.2f)", median(p99), p99[0], p99[len(p99)-1]))
		}
	}
}

// target is what keelq's figure should be, as a multiple of a peer's.
type target struct {
	name   string
	of     figure
	w      workload
	peer   *contender
	goal   float64
	atMost bool
}

func targets(o options, all []*contender) (list []target) {
	named := func(name string) *contender {
		if i := slices.IndexFunc(all, func(c *contender) bool { return c.name == name }); i >= 0 {
			return all[i]
		}
		return nil
	}
	each := func(t target, among ...string) {
		for _, t.w = range o.workloads {
			if len(among) == 0 || slices.Contains(among, t.w.String()) {
				list = append(list, t)
			}
		}
	}
	rabbit := named("rabbitmq")
	if o.replicated {
		each(target{name: "Rate", of: perSecond, peer: rabbit, goal: 2}, "put:64", "round-trip:64")
		return list
	}
	each(target{name: "Rate", of: perSecond, peer: rabbit, goal: 3}, "put:16", "put:64", "round-trip:16", "round-trip:64")
	each(target{name: "Rate", of: perSecond, peer: rabbit, goal: 2}, "put:1", "round-trip:1", "stream:2")
	for _, w := range o.workloads {
		list = append(list, target{name: "Rate, against the best that syncs", of: perSecond, w: w, peer: bestSyncing(all[1:], w), goal: 1.5})
	}
	each(target{name: "Rate, against no syncs", of: perSecond, peer: named("nats-default"), goal: 0.9}, "put:64", "round-trip:64")
	each(target{name: "Broker CPU for each message", of: cpuMicros, peer: rabbit, goal: 0.25, atMost: true})
	w, rival := fixedRate(o, all)
	return append(list, target{name: "99th percentile", of: p99Millis, w: w, peer: rival, goal: 1, atMost: true})
}

// reportTargets leaves out those whose peer or workload did not run.
func reportTargets(b *markdown, o options, all []*contender) {
	list := slices.DeleteFunc(targets(o, all), func(t target) bool { return t.peer.typical(t.w, t.of) == 0 || all[0].typical(t.w, t.of) == 0 })
	if len(list) == 0 {
		return
	}
	b.WriteString("\n## Targets\n\n")
	b.header("Figure", "Workload", "Peer", "keelq's, as a multiple", "Target", "Met")
	for _, t := range list {
		ratio := all[0].typical(t.w, t.of) / t.peer.typical(t.w, t.of)
		bound, met := "at least", ratio >= t.goal
		if t.atMost {
			bound, met = "at most", ratio <= t.goal
		}
		b.row(t.name, t.w.String(), t.peer.name, fmt.Sprintf("%.2f", ratio), fmt.Sprint(bound, " ", t.goal), verdict(met))
	}
}

func verdict(met bool) string {
	if met {
		return "yes"
	}
	return "**no**"
}
