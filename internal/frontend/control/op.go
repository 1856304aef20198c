package control

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/keelq/keelq/internal/engine"
)

// Op is a call with parameters P and result R, both of which cross as JSON.
type Op[P, R any] struct{ name string }

// None is the parameters or the result of a call that has none.
type None struct{}

// Progress is how far a long call has come. Total is 0 if it is not known.
type Progress struct {
	Step  string `json:"step,omitempty"`
	Done  int64  `json:"done"`
	Total int64  `json:"total,omitempty"`
}

var handlers = map[string]func(*call, json.RawMessage) (any, error){}

// defineStream adds a call whose handler reads from the client.
func defineStream[P, R any](name string, serve func(*call, P) (R, error)) Op[P, R] {
	if handlers[name] != nil {
		panic("control: two calls are named " + name)
	}
	handlers[name] = func(c *call, raw json.RawMessage) (any, error) {
		var params P
		if err := json.Unmarshal(raw, &params); err != nil {
			return nil, fmt.Errorf("%w: %w", errProtocol, err)
		}
		return serve(c, params)
	}
	return Op[P, R]{name}
}

// define adds a call. Its handler's context ends when the client gives up or
// vanishes, and it may send Progress as often as it likes.
func define[P, R any](name string, serve func(*call, P) (R, error)) Op[P, R] {
	return defineStream(name, func(c *call, params P) (R, error) {
		c.watch()
		return serve(c, params)
	})
}

// defineOpen adds a call that needs the queue manager to be open.
func defineOpen[P, R any](name string, serve func(*call, *engine.Manager, P) (R, error)) Op[P, R] {
	return define(name, func(c *call, params P) (result R, err error) {
		m, err := c.manager()
		if err != nil {
			return result, err
		}
		return serve(c, m, params)
	})
}

// Call makes the call and waits for its result. When ctx ends it asks the server
// to stop, and still waits, so that the caller learns what was done.
func (op Op[P, R]) Call(ctx context.Context, c *Client, params P) (R, error) {
	return op.Follow(ctx, c, params, func(Progress) {})
}

// Follow is Call for one that reports its progress.
func (op Op[P, R]) Follow(ctx context.Context, c *Client, params P, report func(Progress)) (R, error) {
	return op.exchange(ctx, c, params, decodeTo(report))
}

func decodeTo[T any](report func(T)) func(frame) error {
	return func(f frame) error {
		var value T
		if err := f.decode(&value); err != nil {
			return err
		}
		report(value)
		return nil
	}
}

// exchange passes each frame before the result to handle. If that fails, the
// connection is of no further use.
func (op Op[P, R]) exchange(ctx context.Context, c *Client, params P, handle func(frame) error) (result R, err error) {
	if err := c.begin(op.name, params); err != nil {
		return result, err
	}
	ended := make(chan struct{})
	stop := context.AfterFunc(ctx, func() { c.end(); close(ended) })
	defer func() {
		if !stop() {
			<-ended // or it could end the next call
		}
	}()
	err = c.await(&result, handle)
	return result, err
}
