package engine

import (
	"context"
	"errors"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine/dispatch"
	"github.com/keelq/keelq/internal/engine/monitor"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/model/object"
)

// Supervision is the engine's side of whoever runs its channels, or watches them. Its exported methods take the lock.
type Supervision struct {
	m          *Manager
	supervisor channel.Supervisor
	redefined  monitor.Alarm
	turn       monitor.Turn
}

// Supervision is never nil.
func (m *Manager) Supervision() *Supervision { return &m.supervision }

// changed follows a command that defines or deletes an object of that kind.
func (s *Supervision) changed(kind object.Kind) {
	if s.redefined != nil && (kind == object.Channel || auth.Concerns(kind)) {
		s.redefined.Ring()
	}
}

// Begin names who runs the channels. What it returns signals a change to a channel, or to anyone's rights.
func (s *Supervision) Begin(by channel.Supervisor) (redefined <-chan struct{}) {
	s.m.lock()
	defer s.m.unlock()
	s.supervisor, s.redefined = by, monitor.NewAlarm()
	return s.redefined
}

// Supervisor is nil for a queue manager that is embedded in a program, or does not serve.
func (s *Supervision) Supervisor() channel.Supervisor {
	s.m.lock()
	defer s.m.unlock()
	return s.supervisor
}

// InTurn runs change, without the lock, while no other runs. It keeps a client channel's port in step with its state.
func (s *Supervision) InTurn(ctx context.Context, change func() error) error {
	s.m.lock()
	err := s.m.monitor.Take(ctx, s.turn)
	if s.m.unlock(); err != nil {
		return err
	}
	defer s.turn.End()
	return change()
}

var errUnchanged = errors.New("it is so already")

// Remember logs the state in which a restart, a takeover or a promotion is to find the channel.
func (s *Supervision) Remember(ctx context.Context, def *object.Def, state string) error {
	err := s.m.Define(ctx, object.Channel, def.Name, func(old *object.Def) (map[string]string, error) {
		switch {
		case old == nil || old.ID != def.ID:
			return nil, reason.UnknownObject.Errorf("channel %s has just been deleted", def.Name)
		case old.Text(object.ChannelState) == state:
			return nil, errUnchanged
		}
		return old.With(map[string]string{object.ChannelState: state}).Attrs, nil
	})
	if errors.Is(err, errUnchanged) {
		return nil
	}
	return err
}

// AwaitMessage returns when the local queue has a message that could be got, when there is no such
// queue, or when ctx ends. It does not have the queue open meanwhile.
func (s *Supervision) AwaitMessage(ctx context.Context, queueName string) {
	m, news := s.m, monitor.NewAlarm()
	m.lock()
	defer m.unlock()
	for ctx.Err() == nil {
		def := m.catalog.Def(object.QLocal, queueName)
		if def == nil {
			return
		}
		q := m.dispatcher.Queue(def.ID)
		if q == nil || q.Available() > 0 && !q.GetInhibited {
			return
		}
		cancel := dispatch.OnNews(q, news.Ring)
		m.monitor.Sleep(news, ctx.Done(), time.Time{})
		cancel()
	}
}
