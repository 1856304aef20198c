package channel

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/base/chans"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/model/object"
)

// instance is a call that a channel has answered, or all the calls that it makes from a START
// to a STOP. The supervisor's mutex guards what changes.
type instance struct {
	lifetime
	line *line
	done chan struct{}
	// An instance has one of these two.
	dialler *dialler
	caller  *engine.PartnerCall

	status channel.Status
	// progress is nil while there is no connection.
	progress func() channel.Progress
}

// newInstance returns nil once the supervisor is closing. It needs the mutex.
func (s *Supervisor) newInstance(l *line, status channel.Status) *instance {
	if s.life.quiescing.Err() != nil {
		return nil
	}
	status.State, status.Started = channel.Binding, time.Now()
	in := &instance{lifetime: newLifetime(s.life.forced), line: l, done: make(chan struct{}), status: status}
	l.instances = append(l.instances, in)
	s.workers.Add(1)
	return in
}

// remove may be called again. It needs the mutex.
func (s *Supervisor) remove(in *instance) {
	if i := slices.Index(in.line.instances, in); i >= 0 {
		in.line.instances = slices.Delete(in.line.instances, i, i+1)
		in.force(context.Canceled)
		close(in.done)
		s.workers.Done()
	}
}

func (s *Supervisor) locked(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

func (in *instance) describe() channel.Status {
	status := in.status
	if in.progress != nil {
		status.Progress = in.progress()
		status.Partner = cmp.Or(status.Partner, in.status.Partner)
	}
	switch kind := in.line.def.ChannelType(); {
	case in.quiescing.Err() != nil:
		status.State = channel.Stopping
	case status.State == channel.Binding && in.dialler != nil && kind.Name == object.Requester:
		status.State = channel.Requesting
	}
	return status
}

// awaitEnd counts those of the instances that have not ended when ctx does.
func awaitEnd(ctx context.Context, instances []*instance) (left int) {
	for _, in := range instances {
		select {
		case <-in.done:
		case <-ctx.Done():
			if !chans.Closed(in.done) {
				left++
			}
		}
	}
	return left
}
