package cli

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/keelq/keelq/internal/base/human"
	"github.com/keelq/keelq/internal/ops/offline"
)

func (a *app) printJSON(v any) error {
	e := json.NewEncoder(a.stdout)
	e.SetIndent("", "  ")
	e.SetEscapeHTML(false)
	return e.Encode(v)
}

// report prints v as JSON, or else the sentence.
func (a *app) report(v any, format string, args ...any) error {
	if a.asJSON {
		return a.printJSON(v)
	}
	_, err := fmt.Fprintf(a.stdout, format+"\n", args...)
	return err
}

// show prints v as JSON, or else what text writes.
func (a *app) show(v any, text func(io.Writer)) error {
	if a.asJSON {
		return a.printJSON(v)
	}
	w := bufio.NewWriter(a.stdout)
	text(w)
	return w.Flush()
}

func (a *app) warn(format string, args ...any) {
	fmt.Fprintf(a.stderr, "keelq: warning: "+format+"\n", args...)
}

// table aligns rows in columns once it is flushed.
type table struct{ *tabwriter.Writer }

func newTable(w io.Writer) table { return table{tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)} }

func (t table) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = fmt.Sprint(cell)
	}
	fmt.Fprintln(t, strings.Join(texts, "\t"))
}

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// plural gives "1 line" or "2 lines".
func plural[N int | int64 | uint64](n N, noun string) string { return human.Plural(n, noun) }

var formatBytes, formatDuration, formatSeconds = human.Bytes, human.Duration, human.Seconds

// formatAge is in whole seconds at the least.
func formatAge(t time.Time) string {
	if age := time.Since(t); age >= time.Second {
		return formatDuration(age)
	}
	return "0s"
}

// progress is a bar on standard error, if that is a terminal.
type progress struct {
	to    *os.File // nil if there is to be no bar
	label string
	bar   *progressbar.ProgressBar
}

func (a *app) newProgress(label string) *progress {
	if !isTerminal(a.stderr) {
		return &progress{}
	}
	return &progress{to: a.stderr, label: label}
}

// show takes a total of 0 as unknown.
func (p *progress) show(done, total int64) {
	if p.to == nil {
		return
	}
	if p.bar == nil {
		if total == 0 {
			total = -1
		}
		p.bar = progressbar.NewOptions64(total, progressbar.OptionSetWriter(p.to), progressbar.OptionSetDescription(p.label),
			progressbar.OptionShowCount(), progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish(),
			progressbar.OptionSetSpinnerChangeInterval(0))
	}
	if total > 0 {
		done = min(done, p.bar.GetMax64()) // more may have arrived meanwhile
	}
	_ = p.bar.Set64(done) // a bar that cannot be drawn is no reason to stop
}

// step shows a job of several steps, with a new bar for each.
func (p *progress) step(s offline.Progress) {
	p.relabel(s.Step + " (KiB)")
	p.show(s.Done>>10, s.Total>>10)
}

// relabel begins a new bar, unless the present one has that label.
func (p *progress) relabel(label string) {
	if label != p.label {
		p.clear()
		p.label, p.bar = label, nil
	}
}

func (p *progress) clear() {
	if p.bar != nil {
		_ = p.bar.Clear()
	}
}
