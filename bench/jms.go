package main

import (
	"bufio"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/keelq/keelq/internal/cli/bench"
)

//go:embed jms/Driver.java
var jmsMain []byte

// jmsDriver is the one JVM that runs the jms workloads against every broker. It stays up,
// so that its code stays compiled. Driver.java describes what is said to it.
type jmsDriver struct {
	server
	orders  io.Writer
	answers *os.File
	lines   *bufio.Scanner // of answers
}

func (d *jmsDriver) start(ctx context.Context, cache string) (err error) {
	if d.installed, err = qpidSoftware.install(ctx, cache); err != nil {
		return err
	}
	if err := errors.Join(os.Mkdir(d.dir, 0o700), os.WriteFile(filepath.Join(d.dir, "Driver.java"), jmsMain, 0o600)); err != nil {
		return err
	}
	// This collector has no threads that run beside the program, so it takes least from the broker.
	cmd := d.command(nil, "java", "-Xms512M", "-Xmx512M", "-XX:+UseSerialGC", "-Djava.net.preferIPv4Stack=true",
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "-cp", filepath.Join(d.installed, "*"), "Driver.java")
	if d.orders, err = cmd.StdinPipe(); err != nil {
		return err
	}
	answers, stdout, err := os.Pipe()
	if err != nil {
		return err
	}
	defer stdout.Close()
	d.answers, d.lines = answers, bufio.NewScanner(answers)
	cmd.Stdout, cmd.Stderr = stdout, os.Stderr
	p, err := startProcess(cmd)
	if err == nil {
		d.processes, d.members = []*process{p}, []member{{process: p}}
	}
	return err
}

func (d *jmsDriver) run(ctx context.Context, address string, p bench.Plan) (bench.Result, error) {
	r := bench.Result{Workload: p.Workload, Clients: p.Clients}
	defer context.AfterFunc(ctx, func() { d.answers.Close() })()
	// Writing fails only if the driver has ended, which the reading shows.
	fmt.Fprintln(d.orders, address, bench.NewQueues().Requests, p.Clients, p.Size, p.Duration.Nanoseconds())
	stop := func() {}
	for d.lines.Scan() {
		switch word, rest, _ := strings.Cut(d.lines.Text(), " "); word {
		case "started":
			if p.Observe != nil {
				stop = p.Observe()
			}
			fmt.Fprintln(d.orders)
		case "stopped":
			stop()
			fmt.Fprintln(d.orders)
		case "result":
			err := json.Unmarshal([]byte(rest), &r.Rate)
			return r, err
		case "failed":
			return r, errors.New(rest)
		}
	}
	return r, errors.New("the JMS driver has ended; see its output above")
}
