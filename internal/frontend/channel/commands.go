package channel

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/model/object"
)

// stopTime is how long STOP waits for a channel to end, so that the next command finds it so.
const stopTime = 5 * time.Second

// inTurn runs a command while no other does.
func (s *Supervisor) inTurn(ctx context.Context, command func() error) error {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if s.life.quiescing.Err() != nil {
		return s.stopping()
	}
	return command()
}

func dials(def *object.Def) bool { return def.Text("CONNAME") != "" }

// Start implements channel.Supervisor.
func (s *Supervisor) Start(ctx context.Context, def *object.Def) (wasRunning bool, err error) {
	err = s.inTurn(ctx, func() error {
		state := ""
		if dials(def) {
			state = object.ChannelStarted
		}
		if err := s.m.Supervision().Remember(ctx, def, state); err != nil {
			return err
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		l := s.lineOf(def)
		l.stopped = false
		switch d := l.dialler(); {
		case d != nil:
			wasRunning, d.onDemand, d.afresh = d.bound, false, true
			d.interrupt()
		case dials(def):
			s.beginDialling(l, false)
		}
		return nil
	})
	return wasRunning, err
}

// Stop implements channel.Supervisor. A channel stops even if that cannot be logged, as on a full disk.
func (s *Supervisor) Stop(ctx context.Context, def *object.Def, how channel.Stop) (asked, left int, err error) {
	var chosen []*instance
	err = s.inTurn(ctx, func() error {
		var whole bool
		s.locked(func() { chosen, whole = s.lineOf(def).stop(how) })
		state := object.ChannelStopped
		if !whole {
			return nil
		} else if how.Inactive || how.Chooses() {
			state = ""
		}
		if err := s.m.Supervision().Remember(ctx, def, state); err != nil {
			return fmt.Errorf("channel %s stops, but a restart may not remember that, so stop it again: %w", def.Name, err)
		}
		return nil
	})
	ctx, cancel := context.WithTimeout(ctx, stopTime)
	defer cancel()
	return len(chosen), awaitEnd(ctx, chosen), err
}

// stop reports whether the channel as a whole is no longer started.
func (l *line) stop(how channel.Stop) (chosen []*instance, whole bool) {
	if whole = !how.Chooses(); whole {
		l.stopped = !how.Inactive
	}
	for _, in := range l.instances {
		status := in.describe()
		if cmp.Or(how.Partner, status.Partner) != status.Partner || how.Address != "" && !channel.IsAt(status.Address, how.Address) {
			continue
		}
		chosen, whole = append(chosen, in), whole || in.dialler != nil && !l.stopped
		if how.Force {
			in.force(&fault{id: "AMQ9528W", text: "an operator has stopped it by force"})
		}
		in.quiesce() // not before, or it might end in order first
	}
	return chosen, whole
}

// Retry implements channel.Supervisor.
func (s *Supervisor) Retry(def *object.Def) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if d := s.lineOf(def).dialler(); d != nil {
		d.interrupt()
	}
}

// pingTime bounds a ping whose partner has answered, and then says no more.
const pingTime = 30 * time.Second

// Ping implements channel.Supervisor.
func (s *Supervisor) Ping(ctx context.Context, def *object.Def, size int) (took time.Duration, _ error) {
	ctx, cancel := context.WithTimeoutCause(ctx, pingTime, silence(pingTime))
	defer cancel()
	defer context.AfterFunc(s.life.quiescing, cancel)()
	err := s.search(ctx, def, func(c *connection) (bool, error) {
		defer context.AfterFunc(ctx, c.hangUp)()
		began := time.Now()
		err := s.carrierFor(def, s.newCall(def, c.address, nil, func() {})).Ping(ctx, c.conn, size)
		took = time.Since(began)
		return err == nil, err
	})
	if err == nil {
		return took, nil
	}
	entry := entryOf(def.Name, cmp.Or(context.Cause(ctx), err))
	s.log.ours.Record("ping "+def.Name+entry.ID, entry)
	return 0, reported{entry}
}
