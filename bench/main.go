// Command bench runs keelq and other brokers in turn, on Linux, and prints a
// comparison as Markdown. See docs/internals/benchmarking.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/keelq/keelq/bench/ceiling"
)

// ceilingCommand, with an address, makes this program the ceiling's server.
const ceilingCommand = "serve-ceiling"

type options struct {
	cache, data         string
	peers               []peer // keelq first
	workloads           []workload
	rounds, otherRounds int
	each, warmUp        time.Duration
	replicated          bool
}

func main() {
	log.SetFlags(log.Ltime)
	// The client shares the cores with the broker, so it should collect seldom.
	debug.SetGCPercent(1000)
	if len(os.Args) == 3 && os.Args[1] == ceilingCommand {
		debug.SetMemoryLimit(2 << 30) // it may hold 1 GiB of messages
		listener, err := net.Listen("tcp", os.Args[2])
		if err == nil {
			err = ceiling.Serve(listener)
		}
		log.Fatal(err)
	}
	o, err := parseFlags()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(2)
	}
	// Signals stay caught to the end, and a closed pipe too: the brokers must be stopped.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	err = compare(ctx, o)
	if stop(); err != nil {
		log.Fatal(err)
	}
}

func parseFlags() (o options, err error) {
	keelq := flag.String("keelq", "bin/keelq", "the `program` to measure")
	against := flag.String("against", "", "another keelq `program`, to run as a peer")
	flag.StringVar(&o.cache, "cache", "bin/peers", "the `folder` that the peers are installed in")
	flag.StringVar(&o.data, "data", "bin", "a `folder` on the disk to measure")
	flag.IntVar(&o.rounds, "rounds", 12, "how many times keelq, and the peers that its targets name, run each workload")
	flag.IntVar(&o.otherRounds, "other-rounds", 3, "in how many of those rounds the other peers run")
	names := flag.String("peers", "artemis,nats-default,ceiling,nats-sync,rabbitmq,artemis-large", "the brokers to run beside keelq, if any; artemis-nio is one too")
	flag.BoolVar(&o.replicated, "replicated", false, "run three keelq members, and of the peers only RabbitMQ, as a cluster of three")
	workloads := flag.String("workloads", strings.Join([]string{standardWorkloads, largeWorkloads, topicWorkloads, jmsWorkloads}, ","),
		"each as kind:clients; request-reply is a kind too, and put:64@9000 is at a fixed rate")
	seconds := flag.Float64("seconds", 1, "the length of a run")
	warmUp := flag.Float64("warm-up", 4, "the `seconds` of unmeasured load for each broker; a JVM gets three times that")
	flag.Parse()

	const maxSeconds = 600
	if valid := flag.NArg() == 0 && min(o.rounds, o.otherRounds) > 0 && *seconds > 0 && *warmUp >= 0 && max(*seconds, *warmUp) <= maxSeconds; !valid {
		return o, fmt.Errorf("give only flags, with rounds and -seconds above 0, and no time above %d", maxSeconds)
	}
	o.each, o.warmUp = time.Duration(*seconds*float64(time.Second)), time.Duration(*warmUp*float64(time.Second))
	for _, path := range []*string{keelq, against, &o.cache, &o.data} {
		if *path == "" {
			continue
		}
		if *path, err = filepath.Abs(*path); err != nil {
			return o, err
		}
	}
	if o.peers, err = choosePeers(*keelq, *against, *names, o.replicated); err != nil {
		return o, err
	}
	for _, text := range splitList(*workloads) {
		w, err := parseWorkload(text)
		if err != nil {
			return o, err
		}
		if !slices.Contains(o.workloads, w) {
			o.workloads = append(o.workloads, w)
		}
	}
	if len(o.workloads) == 0 {
		return o, errors.New("-workloads is empty; name at least one, such as put:64")
	}
	return o, nil
}

func choosePeers(keelq, against, names string, replicated bool) ([]peer, error) {
	peers := []peer{keelqPeer("keelq", keelq, replicated)}
	if against != "" {
		peers = append(peers, keelqPeer(otherKeelq, against, replicated))
	}
	for _, name := range splitList(names) {
		named := func(p peer) bool { return p.name == name }
		i := slices.IndexFunc(otherPeers, named)
		switch {
		case i < 0 || slices.ContainsFunc(peers, named):
			return nil, fmt.Errorf("peer %q is unknown or repeated; choose among %s", name, flag.Lookup("peers").DefValue)
		case !replicated:
			peers = append(peers, otherPeers[i])
		case named(rabbitCluster):
			peers = append(peers, rabbitCluster)
		}
	}
	return peers, nil
}
