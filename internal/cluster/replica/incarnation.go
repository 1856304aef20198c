package replica

import (
	"context"
	"errors"
	"sync"

	"github.com/keelq/keelq/internal/cluster/stream"
)

// incarnation is the time from one opening of the queue manager to its closing. Through
// it, other goroutines have the node's loop work for them, and end it.
type incarnation struct {
	tasks chan func()
	// ctx ends when the loop is to. exits has the first reason for the incarnation to end.
	ctx    context.Context
	cancel context.CancelFunc
	exits  chan error
	ended  chan struct{}
	// streams counts those who use the Manager's files.
	streams    sync.WaitGroup
	progressed chan struct{} // closed by node.announce
}

func newIncarnation() *incarnation {
	life := &incarnation{tasks: make(chan func()), exits: make(chan error, 1), ended: make(chan struct{}), progressed: make(chan struct{})}
	life.ctx, life.cancel = context.WithCancel(context.Background())
	return life
}

// stop returns once nothing uses the Manager or the log any more.
func (life *incarnation) stop() {
	life.cancel()
	<-life.ended
	life.streams.Wait()
}

// exit asks for the incarnation to end. The loop goes on until stop.
func (life *incarnation) exit(why error) {
	select {
	case life.exits <- why:
	default:
	}
}

var errReopening = errors.New("the member is restarting its part in the group; try again")

// do runs fn in the loop, and waits for it.
func (life *incarnation) do(ctx context.Context, fn func()) error {
	done := make(chan struct{})
	select {
	case life.tasks <- func() { defer close(done); fn() }:
		<-done
		return nil
	case <-life.ended:
		return errReopening
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// await runs try in the loop, and again after each change of leader or members, until it is done.
func (life *incarnation) await(ctx context.Context, try func() (done bool, err error)) (err error) {
	for {
		var done bool
		var progressed <-chan struct{}
		if fault := life.do(ctx, func() { done, err = try(); progressed = life.progressed }); fault != nil {
			return fault
		} else if done || err != nil {
			return err
		}
		select {
		case <-progressed:
		case <-life.ended:
		case <-ctx.Done():
		}
	}
}

// withFiles keeps the Manager open during send, and ends the stream if it has to close.
func (life *incarnation) withFiles(s *stream.Stream, send func(*stream.Stream) error) error {
	if err := life.do(life.ctx, func() { life.streams.Add(1) }); err != nil {
		return errReopening
	}
	defer life.streams.Done()
	defer context.AfterFunc(life.ctx, func() { s.Close() })()
	return send(s)
}
