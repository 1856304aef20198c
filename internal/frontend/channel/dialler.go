package channel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/base/chans"
	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/model/object"
)

// dialler calls a channel's partner, again and again, until it is stopped.
type dialler struct {
	*instance
	s  *Supervisor
	id object.ID

	// The supervisor's mutex guards these.
	// onDemand has it end after DISCINT, unless there has been a trigger since it last called.
	onDemand, triggered bool
	afresh              bool // the counts of retries start again
	bound               bool // the partner has accepted the present call
	// interrupt ends its wait, or the next one if it is calling.
	interrupt context.CancelFunc

	// Only its goroutine has these.
	retries  schedule
	reported map[string]time.Time // the ids of the entries since it last ran
	// afterStop says that the partner has told of its stop since then.
	afterStop bool
}

// beginDialling needs the mutex.
func (s *Supervisor) beginDialling(l *line, onDemand bool) {
	in := s.newInstance(l, channel.Status{Address: l.def.Text("CONNAME")})
	if in == nil {
		return
	}
	in.dialler = &dialler{instance: in, s: s, id: l.def.ID, onDemand: onDemand, interrupt: func() {}, reported: map[string]time.Time{}}
	s.log.note(l.def.Name, "AMQ9002I", "is starting")
	go func() {
		defer s.locked(func() { s.remove(in) })
		for in.quiescing.Err() == nil && in.dialler.round() {
		}
	}()
}

// round makes one call, waits for the time of the next, and reports whether there is to be one.
func (d *dialler) round() bool {
	d.giveWay()
	wait, interrupt := context.WithCancel(d.quiescing)
	defer interrupt()
	d.s.locked(func() { d.interrupt, d.triggered = interrupt, false })
	def := d.s.m.ObjectWithID(d.id)
	if def == nil || !dials(def) {
		return false
	}
	settings := channel.ReadSettings(def)
	d.enter(channel.Binding, def, &settings)
	err := d.call(def, &settings)
	switch {
	case d.quiescing.Err() != nil:
		d.s.log.ended(def.Name, context.Cause(d.forced))
		return false
	case chans.Closed(d.s.m.Done()):
		return false
	case errors.Is(err, ErrIdle):
		d.s.log.ended(def.Name, err)
		if d.retries = (schedule{}); settings.Type.Sends {
			return d.rest(def, &settings)
		}
		chans.Wait(wait.Done(), leastPause)
		return true // a requester cannot know when there is more, so it calls again
	}
	d.report(def.Name, cmp.Or[error](err, &fault{id: "AMQ9528W", text: "its partner has ended it"}))
	// A login that is tried too often may be locked, or hold up others.
	pause, ok := d.retries.next(&settings, time.Now(), !errors.Is(err, reason.NotAuthorized), rand.Float64())
	if !ok {
		return !d.giveUp(def)
	}
	d.enter(channel.Retrying, def, &settings)
	chans.Wait(wait.Done(), pause)
	return true
}

// giveWay waits for an earlier dialler, and for any caller who has the transmission queue.
func (d *dialler) giveWay() {
	var ahead []*instance
	d.s.locked(func() {
		instances, sends := d.line.instances, d.line.def.ChannelType().Sends
		for i, in := range instances {
			if in.dialler != nil && i < slices.Index(instances, d.instance) || in.caller != nil && sends {
				ahead, d.status.State = append(ahead, in), channel.Inactive
			}
		}
	})
	awaitEnd(d.quiescing, ahead)
}

// enter shows a state that has no connection.
func (d *dialler) enter(state channel.State, def *object.Def, settings *channel.Settings) {
	d.s.mu.Lock()
	defer d.s.mu.Unlock()
	if d.afresh && state == channel.Binding {
		d.retries, d.afresh = schedule{}, false
		clear(d.reported)
	}
	// A channel that keeps failing is RETRYING all the while, for whoever watches it.
	if state == channel.Binding && !d.retries.due.IsZero() {
		state = channel.Retrying
	}
	d.status = channel.Status{
		Progress: channel.Progress{State: state, Partner: d.status.Partner},
		Address:  def.Text("CONNAME"), User: settings.MCAUser, Started: d.status.Started, Dormant: state == channel.Inactive,
	}
	d.status.ShortRetries, d.status.LongRetries = d.retries.left(settings)
}

// call returns when a connection that was accepted has ended, or no address has given one.
func (d *dialler) call(def *object.Def, settings *channel.Settings) error {
	return d.s.search(d.quiescing, def, func(c *connection) (bool, error) {
		ctx, cancel := context.WithCancel(d.forced)
		defer cancel()
		context.AfterFunc(ctx, c.hangUp)
		// Until the partner has accepted, there is nothing to end in order.
		keep := context.AfterFunc(d.quiescing, cancel)
		defer keep()
		inOrder := make(chan struct{})
		defer context.AfterFunc(d.quiescing, func() {
			if d.forced.Err() == nil { // force may reach quiescing before it reaches ctx
				close(inOrder)
			}
		})()
		var carrier Carrier
		var began time.Time
		carrier = d.s.carrierFor(def, d.s.newCall(def, c.address, inOrder, func() {
			keep()
			c.chosen()
			d.s.locked(func() {
				began, d.bound, d.progress, d.line.lastError = time.Now(), true, carrier.Progress, ""
				d.status.Address, d.status.Peer, d.status.Started = c.address.String(), subjectOf(c.conn), began
			})
		}))
		before := d.arrived()
		err := carrier.Run(ctx, c.conn)
		progress, bound := carrier.Progress(), false
		d.s.locked(func() {
			if bound, d.bound, d.progress = d.bound, false, nil; bound {
				d.status.Partner = progress.Partner
			}
		})
		if bound {
			d.afterStop = false
			// A sender counts the messages that it has sent, of which the partner may have taken none.
			moved := progress.Messages > 0 && (!settings.Type.IsNumbered() || d.arrived() != before)
			if d.retries.worked(settings, time.Since(began), moved); d.retries.due.IsZero() {
				clear(d.reported)
			}
		}
		return bound, err
	})
}

// arrived changes whenever a numbered message is known to have.
func (d *dialler) arrived() (sum uint64) {
	for _, p := range d.s.m.Channels().Positions(d.id) {
		sum += p.Arrived.Number
	}
	return sum
}

// rest follows DISCINT, and reports whether to call again.
func (d *dialler) rest(def *object.Def, settings *channel.Settings) (again bool) {
	wait, interrupt := context.WithCancel(d.quiescing)
	defer interrupt()
	d.s.locked(func() {
		if d.interrupt, again = interrupt, !d.onDemand || d.triggered; !again {
			d.s.remove(d.instance) // at once, so that the next trigger finds no dialler
		}
	})
	if again && sameSettings(def, cmp.Or(d.s.m.ObjectWithID(d.id), def)) {
		d.enter(channel.Inactive, def, settings)
		d.s.m.Supervision().AwaitMessage(wait, settings.XmitQ)
	}
	return again
}

// repeatAfter is how long a channel that keeps failing in one way is silent about it.
const repeatAfter = 20 * time.Minute

func (d *dialler) report(name string, err error) {
	entry := entryOf(name, err)
	d.s.locked(func() { d.line.noteError(entry) })
	d.afterStop = d.afterStop || slices.Contains(ofAStop, entry.ID)
	if last, known := d.reported[entry.ID]; (!known || time.Since(last) >= repeatAfter) && d.s.log.failed(name, "", entry, d.afterStop) {
		d.reported[entry.ID] = time.Now()
	}
}

// giveUp stops a channel whose retries are used up, unless a START has come meanwhile.
func (d *dialler) giveUp(def *object.Def) bool {
	stopped := true
	_ = d.s.inTurn(d.quiescing, func() error { // if that is not logged, a restart tries again
		d.s.locked(func() {
			if stopped = !d.afresh && d.quiescing.Err() == nil; stopped {
				d.line.stopped = true
				d.quiesce()
			}
		})
		if !stopped {
			return nil
		}
		d.s.m.Report(errlog.Entry{
			ID: "KLQ0721E", Text: fmt.Sprintf("Channel %s has used up its retries, and is STOPPED.", def.Name),
			Explanation: "No message is lost: they wait at the sending end.", Action: "Put right what the entries before this one say, then use START CHANNEL.",
		})
		return d.s.m.Supervision().Remember(d.forced, def, object.ChannelStopped)
	})
	return stopped
}

// newCall gives an end that dials the rights of its MCAUSER, or else all.
func (s *Supervisor) newCall(def *object.Def, address channel.Address, quiesce <-chan struct{}, running func()) Call {
	settings := channel.ReadSettings(def)
	client := engine.Client{Application: def.Name, Protocol: channel.Protocol, Address: address.String(), User: settings.MCAUser, Trusted: settings.MCAUser == ""}
	return Call{Manager: s.m, Def: def, Settings: settings, Client: client, Address: address, Quiesce: quiesce, Running: running}
}
