package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/cli/bench"
)

// logTurn is short, so that the disk drifts little while every log has one.
const logTurn = 250 * time.Millisecond

type logUnderTest struct {
	*subject
	linear     bool
	sinceImage time.Duration     // of its own load
	rates      map[int][]float64 // by clients, for each round
}

// compareLogs measures round trips against clients, for each kind of log.
func compareLogs(ctx context.Context, l *lab) error {
	clients, rounds := []int{1, 4, 16, 64}, l.scaled(16)
	var logs []*logUnderTest
	for _, kind := range []struct {
		name  string
		flags []string
	}{
		{"Circular", nil},
		{"Circular, 1 GiB", []string{"--log-primary-files", "64"}},
		{"Manual linear", []string{"--log-type", "linear", "--log-management", "manual"}},
		{"Automatic linear", []string{"--log-type", "linear"}},
	} {
		s, err := l.start(ctx, kind.name, kind.flags...)
		if err != nil {
			return err
		}
		logs = append(logs, &logUnderTest{subject: s, linear: slices.Contains(kind.flags, "linear"), rates: map[int][]float64{}})
	}
	for _, t := range logs {
		if err := t.warm(ctx, time.Second); err != nil {
			return err
		}
	}
	for round := range rounds {
		log.Printf("logs: round %d of %d", round+1, rounds)
		for i, n := range clients {
			for _, t := range rotated(logs, round+i) {
				if err := t.takeTurn(ctx, n); err != nil {
					return err
				}
			}
		}
	}

	c := &chart{title: "Round trips a second, for each kind of log", xLabel: "Senders, with as many consumers", ticks: formatAll("%d", clients)}
	fmt.Fprintf(&l.report, "\n## Kinds of log\n\nRound trips a second, as means of %d interleaved turns of %s. The last column has two standard errors.\n\n", rounds, logTurn)
	l.report.header(slices.Concat([]string{"Log, clients"}, c.ticks, []string{"Against circular"})...)
	for _, t := range logs {
		var means []float64
		for _, n := range clients {
			means = append(means, mean(t.rates[n]))
		}
		c.lines = append(c.lines, line{t.name, means})
		share, margin := t.against(logs[0])
		l.report.row(slices.Concat([]string{t.name}, formatAll("%.0f", means), []string{fmt.Sprintf("%.1f%% ± %.1f", 100*share, 100*margin)})...)
	}
	share, _ := logs[len(logs)-1].against(logs[0])
	fmt.Fprintf(&l.report, "\nAutomatic linear against circular: %.1f%%. The target is 97%%. Met: %s.\n", 100*share, verdict(share >= 0.97))
	return l.draw("chart-logs.svg", c)
}

// takeTurn starts an image along with the load, if one is due.
func (t *logUnderTest) takeTurn(ctx context.Context, clients int) error {
	plan := bench.Plan{Workload: bench.RoundTrip, Clients: clients, Duration: logTurn}
	var imageErr error
	if t.sinceImage += logTurn; t.linear && t.sinceImage >= imageInterval {
		t.sinceImage = 0
		plan.Observe = func() func() {
			done := make(chan error)
			go func() { done <- t.command(ctx, "", "image") }()
			return func() { imageErr = <-done }
		}
	}
	r, err := t.run(ctx, plan)
	t.rates[clients] = append(t.rates[clients], r.PerSecond)
	return errors.Join(err, imageErr)
}

// against is the geometric mean of the ratios of neighbouring turns, and two standard errors of it.
func (t *logUnderTest) against(base *logUnderTest) (share, margin float64) {
	var logRatios []float64
	for clients, rates := range t.rates {
		for round, rate := range rates {
			logRatios = append(logRatios, math.Log(rate/base.rates[clients][round]))
		}
	}
	m, n := mean(logRatios), float64(len(logRatios))
	var squares float64
	for _, r := range logRatios {
		squares += (r - m) * (r - m)
	}
	return math.Exp(m), 2 * math.Exp(m) * math.Sqrt(squares/(n-1)/n)
}
