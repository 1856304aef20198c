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
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

var (
	tracedCall = regexp.MustCompile(`(?m)^\d+ +(\w+)\((\w+)`)
	openFlags  = regexp.MustCompile(`flags:\s+([0-7]+)`)
)

// tracedWorkloads has a lone client, who can share no sync, for each way to the disk that the workloads take.
func (m *comparison) tracedWorkloads() (traced []workload) {
	for _, w := range m.workloads {
		lone := workload{kind: put, clients: 1}
		switch {
		case w.size == largeSize:
			lone.kind = largeQueued
		case w.kind == fanOut || w.kind == jms:
			lone.kind = w.kind
		}
		if !slices.Contains(traced, lone) {
			traced = append(traced, lone)
		}
	}
	return traced
}

// countSyncs shows that the broker syncs what it confirms.
func (c *contender) countSyncs(ctx context.Context, workloads []workload) (err error) {
	for _, w := range workloads {
		if c.runs(w) && err == nil {
			c.syncs[w], err = c.traceSyncs(ctx, w)
		}
	}
	return err
}

// traceSyncs only notes a tracer's failure.
func (c *contender) traceSyncs(ctx context.Context, w workload) (string, error) {
	plan := w.plan(300 * time.Millisecond)
	plan.Messages = 200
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
	r, err := c.run(ctx, w.kind, plan)
	if traceErr != nil {
		return "not counted: " + traceErr.Error(), err
	}
	return fmt.Sprintf("%d for %d", syncs, r.Count), err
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
