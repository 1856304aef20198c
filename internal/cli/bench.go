package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	neturl "net/url"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelq/keelq"
	"github.com/keelq/keelq/internal/base/human"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/cli/bench"
	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/frontend/mqsc"
	"github.com/keelq/keelq/internal/storage/vfs"
)

const maxBenchTime = 10 * time.Minute

var benchWorkloads = []string{string(bench.Put), string(bench.RoundTrip), string(bench.RequestReply)}

// benchmark is one keelq bench: its flags, and its report so far.
type benchmark struct {
	app                *app
	dir, urlText, size string
	workloads          []string
	clients            []int
	each               time.Duration
	url                *neturl.URL
	steps, stepsOf     int

	Version      string             `json:"version"`
	Target       string             `json:"target"`
	MessageBytes int                `json:"messageBytes"`
	Disk         []bench.DiskResult `json:"disk,omitempty"`
	Results      []bench.Result     `json:"results"`
}

func benchCommand(a *app) *cobra.Command {
	b := &benchmark{app: a, each: 2 * time.Second, Results: []bench.Result{}}
	cmd := a.newCommand(&cobra.Command{
		Use:   "bench [DIR]",
		Short: "Measure a disk, and persistent messaging on it or on any AMQP 1.0 broker",
		Long: `Measure the sync rate of the disk that holds DIR, then persistent messaging on a
queue manager in this process. It works in a new folder in DIR, and removes it.

With --url or -m it measures a running broker instead, on queues of its own with
random names. Every message is verified. It loads the disk or the broker fully.`,
		Example: `  keelq bench /var/lib/keelq
  keelq bench -m QM1 --clients 1,8 --workloads put --time 10s
  keelq bench --url amqp://127.0.0.1:5672 --json`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				b.dir = args[0]
			}
			if err := b.checkFlags(); err != nil {
				return err
			}
			err := b.run(interruptible())
			if a.asJSON && b.steps > 0 {
				err = errors.Join(err, a.printJSON(b))
			}
			return err
		},
	})
	f := cmd.Flags()
	f.StringVar(&b.urlText, "url", "", "measure the broker at this `URL`: amqp[s]://[user:password@]host[:port]")
	f.StringVarP(&a.qmgr, "qmgr", "m", "", "measure this running queue manager over AMQP, and define and delete the queues there (`name`)")
	_ = cmd.RegisterFlagCompletionFunc("qmgr", a.completeQMgrs)
	f.StringSliceVar(&b.workloads, "workloads", benchWorkloads, "which `workloads` to run")
	f.IntSliceVar(&b.clients, "clients", []int{1, 4, 16, 64}, "the `numbers` of clients to run each with")
	f.StringVar(&b.size, "size", "2KiB", "the `size` of a message's body")
	f.Var(duration(&b.each), "time", "how long each measurement lasts")
	return cmd
}

func (b *benchmark) checkFlags() error {
	size, err := human.ParseBytes(b.size)
	switch {
	case b.dir == "" && b.urlText == "" && b.app.qmgr == "":
		return usagef("name a folder on the disk to measure, or a broker with --url or -m")
	case err != nil || size < bench.MinSize || size > bench.MaxSize:
		return usagef("--size must be from %d to %s, such as 2KiB", bench.MinSize, formatBytes(bench.MaxSize))
	case b.each <= 0 || b.each > maxBenchTime:
		return usagef("--time must be above 0, and at most %s", formatDuration(maxBenchTime))
	case len(b.clients) == 0 || slices.Min(b.clients) < 1 || slices.Max(b.clients) > bench.MaxClients:
		return usagef("--clients must be numbers from 1 to %d, such as 1,16,64", bench.MaxClients)
	case len(b.workloads) == 0 || slices.ContainsFunc(b.workloads, func(w string) bool { return !slices.Contains(benchWorkloads, w) }):
		return usagef("--workloads must be among put, round-trip and request-reply")
	}
	b.MessageBytes, b.Version, b.stepsOf = int(size), version(), len(b.workloads)*len(b.clients)
	if b.urlText != "" {
		if b.url, err = bench.ParseURL(b.urlText); err != nil {
			return usageError{err}
		}
	}
	return nil
}

func (b *benchmark) run(ctx context.Context) (err error) {
	var scratch string
	if b.dir != "" {
		if scratch, err = os.MkdirTemp(b.dir, "keelq-bench-"); err != nil {
			return fmt.Errorf("cannot make a folder in %s: %w; name one that exists, and that you may write to", b.dir, errors.Unwrap(err))
		}
		defer func() { err = errors.Join(err, vfs.RemoveAll(vfs.OS, scratch)) }()
		if err := b.measureDisk(ctx, scratch); err != nil {
			return err
		}
	}
	if b.url != nil || b.app.qmgr != "" {
		return b.measureBroker(ctx)
	}
	qm, err := keelq.Open(ctx, scratch, nil)
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	defer func() { err = errors.Join(err, qm.Close()) }()
	b.Target = "embedded"
	return b.measureMessaging(ctx, bench.Embedded{QueueManager: qm})
}

func (b *benchmark) measureDisk(ctx context.Context, scratch string) error {
	sizes := []int{bench.SmallWrite, bench.LargeWrite}
	b.stepsOf += len(sizes)
	b.heading("Disk of "+b.dir, "WRITE AND SYNC", "SIZE")
	for _, size := range sizes {
		bar := b.step("disk")
		r, err := bench.Disk(ctx, vfs.OS, scratch, size, b.each)
		if bar.clear(); err != nil {
			return err
		}
		b.Disk = append(b.Disk, r)
		b.row("disk", formatBytes(int64(size)), size, r.Rate)
	}
	b.printf("\n")
	return nil
}

func (b *benchmark) measureBroker(ctx context.Context) error {
	if b.url == nil {
		p, err := call(ctx, b.app, control.Describe, control.None{})
		if err != nil {
			return err
		}
		address, _ := p.URLs()
		if b.url, err = bench.ParseURL(address); err != nil {
			return fmt.Errorf("%s has no AMQP address yet: %w", b.app.qmgr, err)
		}
	}
	b.Target = b.url.Scheme + "://" + b.url.Host
	broker, err := bench.DialAMQP(ctx, b.url)
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	if b.app.qmgr != "" {
		return b.measureMessaging(ctx, administered{broker, b.app})
	}
	return b.measureMessaging(ctx, broker)
}

func (b *benchmark) measureMessaging(ctx context.Context, broker bench.Broker) (err error) {
	queues := bench.NewQueues()
	for _, name := range queues.For(b.workloads...) {
		if err := broker.Create(context.WithoutCancel(ctx), name); err != nil {
			return err
		}
		defer b.deleteQueue(broker, name)
	}
	b.heading(fmt.Sprintf("Persistent messages of %s, %s", formatBytes(int64(b.MessageBytes)), b.Target), "WORKLOAD", "CLIENTS")
	var verified uint64
	for _, workload := range b.workloads {
		for _, clients := range b.clients {
			bar := b.step(fmt.Sprint(workload, " ", clients))
			r, err := bench.Run(ctx, broker, queues, bench.Plan{Workload: bench.Workload(workload), Clients: clients, Size: b.MessageBytes, Duration: b.each})
			if bar.clear(); err != nil {
				return err
			}
			b.Results, verified = append(b.Results, r), verified+r.Verified
			b.row(workload, clients, b.MessageBytes, r.Rate)
		}
	}
	b.printf("\nVerified %s: each arrived once, and intact.\n", plural(verified, "message"))
	return nil
}

func (b *benchmark) deleteQueue(broker bench.Broker, name string) {
	ctx, cancel := context.WithTimeout(context.Background(), bench.StallTimeout)
	defer cancel()
	switch err := broker.Delete(ctx, name); {
	case errors.Is(err, errors.ErrUnsupported):
		b.app.warn("AMQP cannot delete a queue; if the broker has kept %s, delete it there. With -m, keelq does so itself", name)
	case err != nil:
		b.app.warn("queue %s is left, so delete it: %v", name, err)
	}
}

// administered is a queue manager on this machine, whose queues MQSC makes and deletes.
type administered struct {
	bench.Broker
	app *app
}

func (q administered) Create(ctx context.Context, queue string) error {
	return q.mqsc(ctx, "DEFINE QLOCAL("+queue+") MAXDEPTH(999999999) DESCR('Made by keelq bench')")
}

func (q administered) Delete(ctx context.Context, queue string) error {
	return retryWhileInUse(ctx, func() error { return q.mqsc(ctx, "DELETE QLOCAL("+queue+") PURGE") })
}

// retryWhileInUse waits for the handles of connections that have only just closed.
func retryWhileInUse(ctx context.Context, step func() error) error {
	const timeout, pause = 5 * time.Second, 20 * time.Millisecond
	for start := time.Now(); ; time.Sleep(pause) {
		if err := step(); !errors.Is(err, reason.ObjectInUse) || ctx.Err() != nil || time.Since(start) >= timeout {
			return err
		}
	}
}

func (q administered) mqsc(ctx context.Context, command string) error {
	result, err := call(ctx, q.app, control.MQSC, mqsc.Command{Text: command})
	if err == nil && result.Outcome != mqsc.OK {
		if err = fmt.Errorf("%s: %s", command, result.Text); result.Reason == reason.ObjectInUse {
			err = reason.ObjectInUse.Errorf("%w", err)
		}
	}
	return err
}

func (b *benchmark) step(label string) *progress {
	bar := b.app.newProgress(label)
	if bar.show(int64(b.steps), int64(b.stepsOf)); bar.bar != nil {
		_ = bar.bar.RenderBlank()
	}
	b.steps++
	return bar
}

// benchRow has fixed widths, so that each row can be shown once it is measured.
const benchRow = "%-14s %8v %11s %12s %9s %9s %9s\n"

func (b *benchmark) heading(title, first, second string) {
	b.printf("%s\n"+benchRow, title, first, second, "PER SECOND", "BYTES/S", "P50", "P99", "P99.9")
}

func (b *benchmark) row(first string, second any, size int, r bench.Rate) {
	b.printf(benchRow, first, second, fmt.Sprintf("%.0f", r.PerSecond), formatBytes(int64(r.PerSecond*float64(size))),
		formatSeconds(r.P50Seconds), formatSeconds(r.P99Seconds), formatSeconds(r.P999Seconds))
}

func (b *benchmark) printf(format string, args ...any) {
	if !b.app.asJSON {
		fmt.Fprintf(b.app.stdout, format, args...)
	}
}
