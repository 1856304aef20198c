// Command bench runs keelq and other brokers in turn, on Linux, and prints a
// comparison as Markdown. See docs/internals/benchmarking.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/keelq/keelq/internal/cli/bench"
	"github.com/keelq/keelq/internal/storage/vfs"
)

const messageSize = 2 << 10

type options struct {
	keelq, cache, data string
	peers              []peer // keelq first
	workloads          []workload
	rounds             int
	each, warmUp       time.Duration
	replicated         bool
}

type workload struct {
	kind      bench.Workload
	clients   int
	perSecond float64 // 0 for full load
}

func (w workload) String() string {
	if w.perSecond > 0 {
		return fmt.Sprintf("%s:%d at %.0f a second", w.kind, w.clients, w.perSecond)
	}
	return fmt.Sprintf("%s:%d", w.kind, w.clients)
}

func main() {
	log.SetFlags(log.Ltime)
	o, err := parseFlags()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(2)
	}
	// The client shares the cores with the broker, so it should collect seldom.
	debug.SetGCPercent(1000)
	// Signals stay caught to the end, and a closed pipe too: the brokers must be stopped.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	err = compare(ctx, o)
	if stop(); err != nil {
		log.Fatal(err)
	}
}

func parseFlags() (o options, err error) {
	flag.StringVar(&o.keelq, "keelq", "bin/keelq", "the `program` to measure")
	flag.StringVar(&o.cache, "cache", "bin/peers", "the `folder` that the peers are installed in")
	flag.StringVar(&o.data, "data", "bin", "a `folder` on the disk to measure")
	flag.IntVar(&o.rounds, "rounds", 3, "how many times each broker runs each workload")
	names := flag.String("peers", "rabbitmq,artemis,nats-sync,nats-default", "the brokers to run beside keelq; artemis-nio is one too")
	flag.BoolVar(&o.replicated, "replicated", false, "compare three keelq members with a RabbitMQ cluster of three, and no other peer")
	workloads := flag.String("workloads", "put:1,put:16,put:64,round-trip:1,round-trip:16,round-trip:64,stream:2", "each as kind:clients; request-reply is a kind too")
	seconds := flag.Float64("seconds", 1, "the length of a run")
	warmUp := flag.Float64("warm-up", 4, "the `seconds` of unmeasured load for each broker; the JVM gets three times that")
	flag.Parse()

	const maxSeconds = 600
	if valid := flag.NArg() == 0 && o.rounds > 0 && *seconds > 0 && *warmUp >= 0 && max(*seconds, *warmUp) <= maxSeconds; !valid {
		return o, fmt.Errorf("give only flags, with -rounds and -seconds above 0, and no time above %d", maxSeconds)
	}
	o.each, o.warmUp = time.Duration(*seconds*float64(time.Second)), time.Duration(*warmUp*float64(time.Second))
	o.peers = []peer{keelqPeer}
	for name := range strings.FieldsFuncSeq(*names, func(r rune) bool { return r == ',' }) {
		named := func(p peer) bool { return p.name == name }
		i := slices.IndexFunc(otherPeers, named)
		if i < 0 || slices.ContainsFunc(o.peers, named) {
			return o, fmt.Errorf("peer %q is unknown or repeated; choose among %s", name, flag.Lookup("peers").DefValue)
		}
		o.peers = append(o.peers, otherPeers[i])
	}
	if o.replicated {
		o.peers = replicatedPeers
	}
	for text := range strings.SplitSeq(*workloads, ",") {
		kind, count, _ := strings.Cut(text, ":")
		w := workload{kind: bench.Workload(kind)}
		w.clients, err = strconv.Atoi(count)
		if err != nil || w.clients < 1 || w.clients > bench.MaxClients || !slices.Contains([]bench.Workload{bench.Put, bench.RoundTrip, bench.RequestReply, bench.Stream}, w.kind) {
			return o, fmt.Errorf("%q is no workload; write put, round-trip, request-reply or stream, a colon, and from 1 to %d clients", text, bench.MaxClients)
		}
		o.workloads = append(o.workloads, w)
	}
	for _, path := range []*string{&o.keelq, &o.cache, &o.data} {
		if *path, err = filepath.Abs(*path); err != nil {
			return o, err
		}
	}
	return o, nil
}

func compare(ctx context.Context, o options) (err error) {
	scratch, err := os.MkdirTemp(o.data, "keelq-bench-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(scratch)) }()
	var all []*contender
	for _, p := range o.peers {
		c := &contender{peer: p, server: server{dir: filepath.Join(scratch, p.name), keelq: o.keelq}, samples: map[workload][]sample{}}
		defer c.stop()
		all = append(all, c)
		c.attempt(ctx, "installing", func() (err error) {
			c.installed, err = p.software.install(ctx, o.cache)
			return err
		})
	}

	var disk []bench.DiskResult
	probeDisk := func() error {
		r, err := bench.Disk(ctx, vfs.OS, scratch, bench.SmallWrite, o.each/2)
		disk = append(disk, r)
		return err
	}
	if err := probeDisk(); err != nil {
		return err
	}
	for _, c := range all {
		c.syncTime = time.Duration(disk[0].P50Seconds * float64(time.Second))
		c.attempt(ctx, "starting", func() error { return c.begin(ctx) })
		c.attempt(ctx, "counting syncs", func() error { return c.countSyncs(ctx) })
		c.attempt(ctx, "warming up", func() error { return c.warm(ctx, o.warmUp) })
		if all[0].failure != nil {
			return fmt.Errorf("keelq failed: %w", all[0].failure)
		}
	}
	takeTurns := func(among []*contender, round, i int, w workload) {
		first := (round + i) % len(among) // so that none always runs first
		for _, c := range slices.Concat(among[first:], among[:first]) {
			c.attempt(ctx, fmt.Sprintf("round %d of %d, %s", round+1, o.rounds, w), func() error { return c.measure(ctx, w, o.each) })
		}
	}
	for round := range o.rounds {
		for i, w := range o.workloads {
			takeTurns(all, round, i, w)
		}
		if err := probeDisk(); err != nil {
			return err
		}
	}
	if w, rival := fixedRate(o, all); rival != nil {
		for round := range o.rounds {
			takeTurns([]*contender{all[0], rival}, round, 0, w)
		}
	}
	if _, err := os.Stdout.WriteString(report(o, disk, all)); err != nil {
		return err
	}
	return all[0].failure
}
