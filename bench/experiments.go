package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/keelq/keelq/internal/base/stats"
	"github.com/keelq/keelq/internal/frontend/control"
)

// imageInterval is the articles' time between two manual images.
const imageInterval = 10 * time.Second

var experiments = map[string]func(context.Context, *lab) error{"logs": compareLogs, "images": compareImages, "commits": compareCommits}

// lab is where one experiment runs.
type lab struct {
	keelq, data, charts string
	scale               float64

	scratch string
	started []*subject
	report  markdown
}

func parseExperiments() (run func(context.Context) error, err error) {
	var l lab
	f := flag.NewFlagSet("bench experiments", flag.ExitOnError)
	f.StringVar(&l.keelq, "keelq", "bin/keelq", "the `program` to measure")
	f.StringVar(&l.data, "data", "bin", "a `folder` on the disk to measure, with 8 GB free")
	f.StringVar(&l.charts, "charts", "docs", "the `folder` to write the charts to")
	f.Float64Var(&l.scale, "scale", 1, "run that many `times` as long")
	only := f.String("only", "logs,images,commits", "the `experiments` to run")
	_ = f.Parse(os.Args[2:]) // it exits on an error
	if valid := f.NArg() == 0 && l.scale >= 0.1 && l.scale <= 10; !valid {
		return nil, errors.New("give only flags, with -scale from 0.1 to 10")
	}
	if info, err := os.Stat(l.charts); err != nil || !info.IsDir() {
		return nil, fmt.Errorf("%s is no folder; give -charts one that exists", l.charts)
	}
	names := strings.Split(*only, ",")
	for _, name := range names {
		if experiments[name] == nil {
			return nil, fmt.Errorf("%q is no experiment; choose among %s", name, f.Lookup("only").DefValue)
		}
	}
	return func(ctx context.Context) error {
		fmt.Printf("# Experiments on the log\n\nClient and queue manager share %d cores (%s).\n", runtime.NumCPU(), processor())
		for _, name := range names {
			own := &lab{keelq: l.keelq, data: l.data, charts: l.charts, scale: l.scale}
			if err := own.run(ctx, name); err != nil {
				return fmt.Errorf("experiment %s: %w", name, err)
			}
		}
		return nil
	}, makeAbsolute(&l.keelq, &l.data)
}

func (l *lab) run(ctx context.Context, name string) (err error) {
	if l.scratch, err = os.MkdirTemp(l.data, "keelq-bench-"); err != nil {
		return err
	}
	defer func() {
		for _, s := range l.started {
			if s.stop(); err != nil && ctx.Err() == nil {
				log.Printf("%s said:\n%s", s.name, lastLines(s.output()))
			}
		}
		err = errors.Join(err, os.RemoveAll(l.scratch))
		syscall.Sync() // so that the next does not pay for the removal
	}()
	if err := experiments[name](ctx, l); err != nil {
		return err
	}
	_, err = os.Stdout.WriteString(l.report.String())
	return err
}

func (l *lab) scaled(n int) int { return max(int(float64(n)*l.scale), 2) }

func (l *lab) draw(file string, c *chart) error {
	return os.WriteFile(filepath.Join(l.charts, file), c.svg(), 0o644)
}

// subject is a running keelq in one configuration.
type subject struct{ contender }

// start takes the flags of keelq create.
func (l *lab) start(ctx context.Context, name string, flags ...string) (*subject, error) {
	log.Printf("%s: starting", name)
	s := &subject{}
	s.server = server{dir: filepath.Join(l.scratch, fmt.Sprint(len(l.started))), keelq: l.keelq}
	s.peer = peer{name: name, dial: dialAMQP, start: func(ctx context.Context, server *server) error {
		if err := s.command(ctx, "", append([]string{"create", "QM1", "--auto-create-queues"}, flags...)...); err != nil {
			return err
		}
		return startKeelq(ctx, server)
	}}
	l.started = append(l.started, s)
	return s, s.begin(ctx)
}

func (s *subject) command(ctx context.Context, input string, args ...string) error {
	cmd := exec.CommandContext(ctx, s.keelq, append(args, "--home", s.dir)...)
	cmd.Stdin = strings.NewReader(input)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("keelq %s: %w: %s", args[0], err, lastLines(output))
	}
	return nil
}

func (s *subject) statistics(ctx context.Context) (stats.Report, error) {
	admin, err := control.Dial(filepath.Join(s.dir, "qmgrs", "QM1", "run"), "bench")
	if err != nil {
		return stats.Report{}, err
	}
	defer admin.Close()
	return control.GetStatistics.Call(ctx, admin, control.None{})
}

// during returns what the queue manager measured of itself while work ran.
func (s *subject) during(ctx context.Context, work func() error) (stats.Histograms, error) {
	before, err := s.statistics(ctx)
	if err == nil {
		err = work()
	}
	if err != nil {
		return stats.Histograms{}, err
	}
	after, err := s.statistics(ctx)
	return after.Histograms.Since(&before.Histograms), err
}

func mean(values []float64) (m float64) {
	for _, v := range values {
		m += v / float64(len(values))
	}
	return m
}

func formatAll[T any](format string, values []T) (texts []string) {
	for _, v := range values {
		texts = append(texts, fmt.Sprintf(format, v))
	}
	return texts
}
