package main

import (
	"fmt"
	"slices"
)

// typical is the median, or 0 if c did not run w.
func (c *contender) typical(w workload, f figure) float64 {
	if c == nil || !c.hasRun(w) {
		return 0
	}
	return median(c.values(w, f))
}

// bestSyncing is nil if no peer that syncs has run w.
func (m *comparison) bestSyncing(w workload) (best *contender) {
	for _, c := range m.all {
		if !c.isKeelq && !c.unsynced && c.typical(w, perSecond) > best.typical(w, perSecond) {
			best = c
		}
	}
	return best
}

// halfTopRate gives half of a rival's top rate of puts, with the same clients. The rival
// is Artemis, or without it the fastest peer that syncs.
func (m *comparison) halfTopRate() (half workload, rival *contender) {
	for _, w := range m.workloads {
		c := m.named("artemis")
		if c.typical(w, perSecond) == 0 {
			c = m.bestSyncing(w)
		}
		if rate := int(c.typical(w, perSecond) / 2); w.kind == put && w.perSecond == 0 && rate > half.perSecond {
			half, rival = workload{put, w.clients, rate}, c
		}
	}
	return half, rival
}

// target is what keelq's figure should be, as a multiple of a peer's.
type target struct {
	name   string
	of     figure
	w      workload
	peer   *contender // nil if it takes no part
	goal   float64
	atMost bool
}

func (m *comparison) targets() (list []target) {
	each := func(t target, among string) {
		for _, t.w = range m.workloads {
			if t.w.among(among) {
				list = append(list, t)
			}
		}
	}
	if m.replicated {
		each(target{name: "Rate", of: perSecond, peer: m.named("rabbitmq"), goal: 2}, "put:64,round-trip:64")
		return list
	}
	artemis := m.named("artemis")
	each(target{name: "Rate", of: perSecond, peer: artemis, goal: 1.75}, standardWorkloads)
	each(target{name: "Rate, against no syncs", of: perSecond, peer: m.named("nats-default"), goal: 1}, "put:64")
	each(target{name: "Broker CPU for each message", of: cpuMicros, peer: artemis, goal: 0.35, atMost: true}, "put:64")
	half, _ := m.halfTopRate()
	each(target{name: "99th percentile at half the peer's top rate", of: p99Millis, peer: artemis, goal: 0.5, atMost: true}, half.String())
	each(target{name: "Rate", of: perSecond, peer: artemis, goal: 1.5}, jmsWorkloads+","+topicWorkloads)
	for _, w := range m.workloads {
		if w.among(largeWorkloads) {
			list = append(list, target{name: "Rate, against the best that syncs", of: perSecond, w: w, peer: m.bestSyncing(w), goal: 1.5})
		}
	}
	return list
}

func (m *comparison) ratioTo(c *contender, w workload, f figure) ratio {
	return pairedRatio(m.keelq().samples[w], c.samples[w], f)
}

// reportTargets leaves out those whose peer or workload did not run.
func (m *comparison) reportTargets(b *markdown) {
	list := slices.DeleteFunc(m.targets(), func(t target) bool { return t.peer == nil || m.ratioTo(t.peer, t.w, t.of).pairs == 0 })
	if len(list) == 0 {
		return
	}
	b.WriteString("\n## Targets\n\n")
	b.header("Figure", "Workload", "Peer", "Rounds", "keelq's, as a multiple", "Target", "Met")
	for _, t := range list {
		r, bound := m.ratioTo(t.peer, t.w, t.of), "at least"
		if t.atMost {
			bound = "at most"
		}
		b.row(t.name, t.w.String(), t.peer.name, fmt.Sprint(r.pairs), r.String(), fmt.Sprint(bound, " ", t.goal), t.verdict(r))
	}
}

func (t target) verdict(r ratio) string {
	text := "**no**"
	if t.atMost && r.mean <= t.goal || !t.atMost && r.mean >= t.goal {
		text = "yes"
	}
	if r.low <= t.goal && t.goal <= r.high {
		text += ", but the interval includes the target"
	}
	return text
}
