package main

import (
	"fmt"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/cli/bench"
)

// ownNote is how a broker says what it chose at its start.
var ownNote = regexp.MustCompile(`For the report: (.*)`)

// figure is one thing that a sample shows.
type figure func(sample) float64

func perSecond(s sample) float64      { return s.PerSecond }
func cpuMicros(s sample) float64      { return float64(s.cpu.Microseconds()) / float64(s.Count) }
func p50Millis(s sample) float64      { return s.P50Seconds * 1000 }
func p99Millis(s sample) float64      { return s.P99Seconds * 1000 }
func median(sorted []float64) float64 { return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2 }

// values are in rising order.
func (c *contender) values(w workload, f figure) []float64 {
	var values []float64
	for _, s := range c.samples[w] {
		values = append(values, f(s))
	}
	slices.Sort(values)
	return values
}

func withRange(sorted []float64) string {
	return fmt.Sprintf("%.0f (%.0f to %.0f)", median(sorted), sorted[0], sorted[len(sorted)-1])
}

type markdown struct{ strings.Builder }

func (m *markdown) row(cells ...string) { fmt.Fprintf(m, "| %s |\n", strings.Join(cells, " | ")) }

func (m *markdown) header(cells ...string) {
	m.row(cells...)
	m.WriteString(strings.Repeat("|---", len(cells)) + "|\n")
}

// report takes keelq first.
func report(o options, disk []bench.DiskResult, all []*contender) string {
	var b markdown
	table := func(title string, columns []*contender, f figure, cell func(own, keelq []float64) string) {
		names := []string{"Workload"}
		for _, c := range columns {
			names = append(names, c.name)
		}
		fmt.Fprintf(&b, "\n## %s\n\n", title)
		b.header(names...)
		for _, w := range o.workloads {
			cells := []string{fmt.Sprint(w.kind, " ", w.clients)}
			for _, c := range columns {
				text := "none"
				if own := c.values(w, f); len(own) > 0 {
					text = cell(own, all[0].values(w, f))
				}
				cells = append(cells, text)
			}
			b.row(cells...)
		}
	}
	ratio := func(own, keelq []float64) string {
		if len(keelq) == 0 || median(own) == 0 {
			return "none"
		}
		return fmt.Sprintf("%.2f", median(keelq)/median(own))
	}

	var syncRates []float64
	for _, r := range disk {
		syncRates = append(syncRates, r.PerSecond)
	}
	slices.Sort(syncRates)
	fmt.Fprintf(&b, "# keelq beside its peers\n\nPersistent messages of %d bytes. Medians of %d interleaved runs of %s, with ranges in brackets.\n", messageSize, o.rounds, o.each)
	fmt.Fprintf(&b, "Client and broker share %d cores (%s). The disk took %s synced writes of 4 KiB a second.\n\n", runtime.NumCPU(), processor(), withRange(syncRates))
	b.header("Broker", "Configuration", fmt.Sprintf("Syncs for %d confirmed puts", countedPuts), "CPU taken by others")
	for _, c := range all {
		note := c.note
		if match := ownNote.FindSubmatch(c.output()); match != nil {
			note += ", " + string(match[1])
		}
		if c.failure != nil {
			note = "**Failed** at " + strings.Join(strings.Fields(c.failure.Error()), " ")
		}
		b.row(c.name, note, c.syncs, c.disturbance.String())
	}

	ran := slices.DeleteFunc(slices.Clone(all), func(c *contender) bool { return c != all[0] && len(c.samples) == 0 })
	table("Messages a second", ran, perSecond, func(own, _ []float64) string { return withRange(own) })
	if len(ran) > 1 {
		table("keelq's rate, as a multiple of each peer's", ran[1:], perSecond, ratio)
	}
	table("Broker CPU for each message, in microseconds", ran, cpuMicros, func(own, _ []float64) string { return withRange(own) })
	if len(ran) > 1 {
		table("keelq's CPU for each message, as a multiple of each peer's", ran[1:], cpuMicros, ratio)
	}
	table("99th percentile at full load, in milliseconds", ran, p99Millis, func(own, _ []float64) string { return fmt.Sprintf("%.2f", median(own)) })
	reportFixedRate(&b, o, all)
	reportTargets(&b, o, all)
	return b.String()
}

func processor() string {
	info, _ := os.ReadFile("/proc/cpuinfo") // the architecture will do
	if match := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(info); match != nil {
		return string(match[1])
	}
	return runtime.GOARCH
}
