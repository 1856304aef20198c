package main

import (
	"slices"
	"testing"
)

// rates gives a sample for each round, but none for a rate of 0.
func rates(perSecond ...float64) (samples []sample) {
	for round, rate := range perSecond {
		if s := (sample{round: round}); rate > 0 {
			s.PerSecond = rate
			samples = append(samples, s)
		}
	}
	return samples
}

func TestVerdicts(t *testing.T) {
	const unsure = ", but the interval includes the target"
	for _, c := range []struct {
		name        string
		keelq, peer []sample
		target      target
		want        string
	}{
		{"drift cancels", rates(200, 400, 800), rates(100, 200, 400), target{goal: 1.75}, "2.00 (2.00 to 2.00) yes"},
		{"rounds are paired", rates(100, 999, 300), rates(100, 0, 300), target{goal: 1.75}, "1.00 (1.00 to 1.00) **no**"},
		{"scatter", rates(160, 200, 250), rates(100, 100, 100), target{goal: 1.75}, "2.00 (1.15 to 3.48) yes" + unsure},
		{"more rounds", rates(160, 200, 250, 160, 200, 250), rates(100, 100, 100, 100, 100, 100), target{goal: 1.5}, "2.00 (1.62 to 2.47) yes"},
		{"one round", rates(100), rates(100), target{goal: 1.75}, "1.00 **no**" + unsure},
		{"an upper bound", rates(30, 30), rates(100, 100), target{goal: 0.35, atMost: true}, "0.30 (0.30 to 0.30) yes"},
	} {
		r := pairedRatio(c.keelq, c.peer, perSecond)
		if got := r.String() + " " + c.target.verdict(r); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestOnlyPeersThatATargetNamesRunInEveryRound(t *testing.T) {
	put64, large := workload{kind: put, clients: 64}, workload{kind: largeQueued, clients: 8}
	m := &comparison{options: options{rounds: 12, otherRounds: 3, workloads: []workload{put64, large}}}
	peers, err := choosePeers("new", "old", "artemis,nats-default,nats-sync,artemis-large", false)
	if err != nil {
		t.Fatal(err)
	}
	for i, largeRate := range []float64{9, 9, 1, 9, 3, 2} {
		m.all = append(m.all, &contender{peer: peers[i], samples: map[workload][]sample{large: rates(largeRate)}})
	}
	for w, want := range map[workload][]int{put64: {12, 12, 12, 12, 3, 0}, large: {12, 12, 3, 3, 12, 3}} {
		got := make([]int, len(m.all))
		for round := range m.rounds {
			for _, c := range m.entrants(round, w) {
				got[slices.Index(m.all, c)]++
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: the peers run in %v rounds, want %v", w, got, want)
		}
	}
}
