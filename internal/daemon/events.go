package daemon

import (
	"slices"
	"strings"
	"time"

	"github.com/keelq/keelq/internal/base/chans"
	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/ops/status"
)

// Event is something to tell whoever started the process. Its JSON is what
// `keelq run --json` prints, so its names are public.
type Event struct {
	Kind EventKind `json:"event"`
	control.Process
	Text string `json:"text,omitempty"`
}

// EventKind says what an Event is about.
type EventKind string

// The kinds of event.
const (
	StateChanged EventKind = "state" // or the restart has come further
	Warning      EventKind = "warning"
	Failure      EventKind = "error"
)

// Output that nobody reads must hold up neither messages nor a stop. The error
// log has every warning that is dropped here.
const (
	maxUntold = 256
	// reservedEvents of those are kept for the changes of state after the restart.
	reservedEvents = 8
	tellTimeout    = time.Second
)

// tell passes events on until finish, which waits a moment for the last of them.
func (d *Daemon) tell() (finish func()) {
	told := make(chan struct{})
	go func() {
		defer close(told)
		for e := <-d.events; e.Kind != ""; e = <-d.events {
			d.options.Notify(e)
		}
	}()
	return func() {
		d.events <- Event{}
		chans.Wait(told, tellTimeout)
	}
}

// notify never blocks.
func (d *Daemon) notify(kind EventKind, text string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	mayDrop := kind == Warning || d.process.State == control.Starting || d.process.State.Started() && d.changesRole()
	if !mayDrop || len(d.events) < maxUntold-reservedEvents {
		d.events <- Event{Kind: kind, Process: d.process, Text: text}
	}
}

// progress leaves out a member's later incarnations, which are no start of the process.
func (d *Daemon) progress(p engine.Progress) {
	starting := false
	d.update(func(process *control.Process) {
		if starting = process.State == control.Starting; starting {
			process.Restart = &status.Restart{Phase: string(p.Phase), Records: p.Records, Bytes: p.Bytes, Extent: p.Extent}
		}
	})
	if starting {
		d.notify(StateChanged, "")
	}
}

// echo passes on an entry of the error log. It leaves out information, severe
// faults, which come back from Run, and the warnings about qm.ini, which come first.
func (d *Daemon) echo(e errlog.Entry) {
	if slices.Contains(d.qm.Warnings, e) {
		return
	}
	if strings.HasSuffix(e.ID, "W") || strings.HasSuffix(e.ID, "E") {
		d.notify(Warning, e.String())
	}
}
