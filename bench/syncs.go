package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"

	"github.com/keelq/keelq/internal/cli/bench"
)

const countedPuts = 200

var (
	tracedCall = regexp.MustCompile(`(?m)^\d+ +(\w+)\((\w+)`)
	openFlags  = regexp.MustCompile(`flags:\s+([0-7]+)`)
)

// countSyncs traces the broker while one client puts. A tracer's failure is only noted.
func (c *contender) countSyncs(ctx context.Context) error {
	plan := workload{kind: put, clients: 1}.plan(bench.StallTimeout)
	plan.Messages = countedPuts
	var syncs int
	var traceErr error
	plan.Observe = func() func() {
		file := filepath.Join(c.dir, "trace")
		tracer, err := trace(c.serving().pid, file)
		if traceErr = err; err != nil {
			return func() {}
		}
		return func() {
			tracer.end(syscall.SIGTERM)
			syncs, traceErr = syncsIn(file, c.serving().pid)
		}
	}
	r, err := c.run(ctx, put, plan)
	switch {
	case err != nil:
		return err
	case traceErr != nil:
		c.syncs = "not counted: " + traceErr.Error()
	case r.Count != countedPuts:
		c.syncs = fmt.Sprintf("%d for %d puts", syncs, r.Count)
	default:
		c.syncs = strconv.Itoa(syncs)
	}
	return nil
}

// trace returns once strace has attached.
func trace(pid int, file string) (*process, error) {
	messages, stderr, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command("strace", "-f", "-s0", "-o", file, "-e", "trace=fsync,fdatasync,msync,pwrite64,pwritev,pwritev2", "-p", strconv.Itoa(pid))
	cmd.Stderr = stderr
	tracer, err := startProcess(cmd)
	if stderr.Close(); err != nil {
		messages.Close()
		return nil, err
	}
	first, _ := bufio.NewReader(messages).ReadString('\n') // empty if it has ended
	go func() {
		_, _ = io.Copy(io.Discard, messages)
		messages.Close()
	}()
	if !strings.Contains(first, " attached") {
		tracer.end(syscall.SIGTERM)
		return nil, fmt.Errorf("strace could not attach (%s)", strings.TrimSpace(first))
	}
	return tracer, nil
}

// syncsIn counts sync calls, and writes to files that were opened to sync each write.
func syncsIn(file string, pid int) (n int, err error) {
	text, err := os.ReadFile(file)
	for _, call := range tracedCall.FindAllStringSubmatch(string(text), -1) {
		if strings.HasSuffix(call[1], "sync") || syncsEachWrite(pid, call[2]) {
			n++
		}
	}
	return n, err
}

func syncsEachWrite(pid int, descriptor string) bool {
	info, _ := os.ReadFile(fmt.Sprintf("/proc/%d/fdinfo/%s", pid, descriptor)) // it may have been closed
	match := openFlags.FindSubmatch(info)
	if match == nil {
		return false
	}
	flags, err := strconv.ParseUint(string(match[1]), 8, 64)
	return err == nil && flags&syscall.O_DSYNC != 0
}
