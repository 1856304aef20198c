package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/keelq/keelq/internal/base/stats"
	"github.com/keelq/keelq/internal/cli/bench"
)

const commitTurn = 200 * time.Millisecond

// commitFigures has a value for each round.
type commitFigures struct{ perSecond, writeMillis, commitMillis, writeKiB, commitsPerWrite []float64 }

func (f *commitFigures) add(r bench.Result, h *stats.Histograms) {
	f.perSecond = append(f.perSecond, r.PerSecond)
	f.writeMillis = append(f.writeMillis, 1000*h.LogWriteSeconds.Mean())
	f.commitMillis = append(f.commitMillis, 1000*h.CommitSeconds.Mean())
	f.writeKiB = append(f.writeKiB, h.LogWriteBytes.Mean()/1024)
	f.commitsPerWrite = append(f.commitsPerWrite, h.LogWriteCommits.Mean())
}

// compareCommits sets the time of a commit against that of a log write, as the queue manager measures them.
func compareCommits(ctx context.Context, l *lab) error {
	const large = 128 << 10 // so that a few clients fill the least buffer
	// With 16 primaries, puts wait for the buffer and not for a checkpoint.
	usual, err := l.start(ctx, "2 MiB", "--log-primary-files", "16")
	if err != nil {
		return err
	}
	small, err := l.start(ctx, "512 KiB", "--log-primary-files", "16", "--log-buffer-pages", "128")
	if err != nil {
		return err
	}
	type series struct {
		*subject
		size    int
		figures []commitFigures // by clients
	}
	clients, rounds := []int{1, 4, 16, 64}, l.scaled(4)
	all := []*series{{subject: usual, size: messageSize}, {subject: usual, size: large}, {subject: small, size: large}}
	for _, s := range all {
		s.figures = make([]commitFigures, len(clients))
	}
	for round := range rounds {
		log.Printf("commits: round %d of %d", round+1, rounds)
		for i, n := range clients {
			for _, s := range rotated(all, round+i) {
				r, h, err := s.observePuts(ctx, n, s.size)
				if err != nil {
					return err
				}
				s.figures[i].add(r, &h)
			}
		}
	}

	c := &chart{title: "Time of a commit, in log writes", xLabel: "Senders", ticks: formatAll("%d", clients)}
	fmt.Fprintf(&l.report, "\n## Commits and log writes\n\nPuts, as means of %d interleaved turns of %s.\n\n", rounds, commitTurn)
	l.report.header("Message, buffer", "Clients", "Puts a second", "Commits in a write", "KiB in a write", "Write, ms", "Commit, ms", "Commit, in writes")
	for _, s := range all {
		drawn := line{name: fmt.Sprintf("%d KiB, buffer %s", s.size>>10, s.name)}
		for i, f := range s.figures {
			write, commit := mean(f.writeMillis), mean(f.commitMillis)
			drawn.values = append(drawn.values, commit/write)
			fmt.Fprintf(&l.report, "| %s | %d | %.0f | %.1f | %.0f | %.2f | %.2f | %.2f |\n",
				drawn.name, clients[i], mean(f.perSecond), mean(f.commitsPerWrite), mean(f.writeKiB), write, commit, commit/write)
		}
		c.lines = append(c.lines, drawn)
	}
	return l.draw("chart-commits.svg", c)
}

// observePuts leaves out the gets that empty the queue afterwards.
func (s *subject) observePuts(ctx context.Context, clients, size int) (bench.Result, stats.Histograms, error) {
	var before, after stats.Report
	var errBefore, errAfter error
	r, err := s.run(ctx, bench.Plan{Workload: bench.Put, Clients: clients, Size: size, Duration: commitTurn, Observe: func() func() {
		before, errBefore = s.statistics(ctx)
		return func() { after, errAfter = s.statistics(ctx) }
	}})
	return r, after.Histograms.Since(&before.Histograms), errors.Join(err, errBefore, errAfter)
}
