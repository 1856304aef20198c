package main

import (
	"fmt"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
)

// ownNote is how a broker says what it chose at its start.
var ownNote = regexp.MustCompile(`For the report: (.*)`)

// figure is one thing that a sample shows.
type figure func(sample) float64

func perSecond(s sample) float64      { return s.PerSecond }
func cpuMicros(s sample) float64      { return float64(s.broker.Microseconds()) / float64(s.Count) }
func clientMicros(s sample) float64   { return float64(s.clients.Microseconds()) / float64(s.Count) }
func p50Millis(s sample) float64      { return s.P50Seconds * 1000 }
func p99Millis(s sample) float64      { return s.P99Seconds * 1000 }
func median(sorted []float64) float64 { return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2 }

func (c *contender) hasRun(w workload) bool { return len(c.samples[w]) > 0 }

// values are in rising order.
func (c *contender) values(w workload, f figure) []float64 {
	var values []float64
	for _, s := range c.samples[w] {
		values = append(values, f(s))
	}
	slices.Sort(values)
	return values
}

func withRange(sorted []float64, decimals int) string {
	if len(sorted) == 1 {
		return fmt.Sprintf("%.*f", decimals, sorted[0])
	}
	return fmt.Sprintf("%.*f (%.*f to %.*f)", decimals, median(sorted), decimals, sorted[0], decimals, sorted[len(sorted)-1])
}

type markdown struct{ strings.Builder }

func (m *markdown) row(cells ...string) { fmt.Fprintf(m, "| %s |\n", strings.Join(cells, " | ")) }

func (m *markdown) header(cells ...string) {
	m.row(cells...)
	m.WriteString(strings.Repeat("|---", len(cells)) + "|\n")
}

func (m *comparison) report() string {
	var b markdown
	m.reportSetting(&b)
	peers := slices.DeleteFunc(slices.Clone(m.all[1:]), func(c *contender) bool { return c.name == ceilingName })
	fullLoad := slices.DeleteFunc(slices.Clone(m.workloads), func(w workload) bool { return w.perSecond > 0 })
	fixedRate := slices.DeleteFunc(slices.Clone(m.workloads), func(w workload) bool { return w.perSecond == 0 })
	ratios := func(f figure) cell {
		return func(c *contender, w workload) string { return m.ratioTo(c, w, f).String() }
	}

	b.table("Messages a second", fullLoad, m.all, medians(perSecond, 0))
	b.table("keelq's rate, as a multiple of each peer's", fullLoad, peers, ratios(perSecond))
	if c := m.named(ceilingName); c != nil {
		b.table("keelq's rate, as a share of the ceiling", fullLoad, []*contender{c}, ratios(perSecond))
	}
	b.table("Broker CPU for each message, in microseconds", m.workloads, m.all, medians(cpuMicros, 0))
	b.table("keelq's CPU for each message, as a multiple of each peer's", m.workloads, peers, ratios(cpuMicros))
	b.table("Client CPU for each message, in microseconds", m.workloads, m.all, medians(clientMicros, 0))
	b.table("99th percentile at full load, in milliseconds", fullLoad, m.all, medians(p99Millis, 2))
	b.table("Median at a fixed rate, in milliseconds", fixedRate, m.all, medians(p50Millis, 2))
	b.table("99th percentile at a fixed rate, in milliseconds", fixedRate, m.all, medians(p99Millis, 2))
	b.table("keelq's 99th percentile at a fixed rate, as a multiple of each peer's", fixedRate, peers, ratios(p99Millis))
	m.reportTargets(&b)
	return b.String()
}

func (m *comparison) reportSetting(b *markdown) {
	var syncRates []float64
	for _, r := range m.disk {
		syncRates = append(syncRates, r.PerSecond)
	}
	slices.Sort(syncRates)
	fmt.Fprintf(b, "# keelq beside its peers\n\nPersistent messages of %d bytes, or %d if large, in interleaved runs of %s.\n", smallSize, largeSize, m.each)
	fmt.Fprintf(b, "Rounds: %d, or %d for a peer that no target names.\n", m.rounds, min(m.rounds, m.otherRounds))
	b.WriteString("Figures are medians, with their ranges. Ratios are geometric means over the rounds, with their 95% confidence intervals.\n")
	fmt.Fprintf(b, "Client and broker share %d cores (%s). The disk took %s synced writes of 4 KiB a second.\n\n", runtime.NumCPU(), processor(), withRange(syncRates, 0))
	traced, titles := m.tracedWorkloads(), []string{"Broker", "Configuration", "CPU taken by others"}
	for _, w := range traced {
		titles = append(titles, "Syncs in "+w.String())
	}
	b.header(titles...)
	for _, c := range m.all {
		note := c.note
		if match := ownNote.FindSubmatch(c.output()); match != nil {
			note += ", " + string(match[1])
		}
		if c.failure != nil {
			note = "**Failed** at " + strings.Join(strings.Fields(c.failure.Error()), " ")
		}
		cells := []string{c.name, note, c.disturbance()}
		for _, w := range traced {
			cells = append(cells, c.syncs[w])
		}
		b.row(cells...)
	}
}

// cell is the text for a workload that the contender ran.
type cell func(*contender, workload) string

func medians(f figure, decimals int) cell {
	return func(c *contender, w workload) string { return withRange(c.values(w, f), decimals) }
}

// table leaves out the rows and columns that would be empty.
func (m *markdown) table(title string, rows []workload, columns []*contender, text cell) {
	columns = slices.DeleteFunc(slices.Clone(columns), func(c *contender) bool { return !slices.ContainsFunc(rows, c.hasRun) })
	if len(columns) == 0 {
		return
	}
	names := []string{"Workload"}
	for _, c := range columns {
		names = append(names, c.name)
	}
	fmt.Fprintf(m, "\n## %s\n\n", title)
	m.header(names...)
	for _, w := range rows {
		cells := make([]string, len(columns))
		for i, c := range columns {
			if c.hasRun(w) {
				cells[i] = text(c, w)
			}
		}
		if strings.Join(cells, "") != "" {
			m.row(append([]string{w.String()}, cells...)...)
		}
	}
}

func processor() string {
	info, _ := os.ReadFile("/proc/cpuinfo") // the architecture will do
	if match := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(info); match != nil {
		return string(match[1])
	}
	return runtime.GOARCH
}
