package keelq

import (
	"context"
	"math"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/frontend/backend"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/selector"
)

// GetOption says which message a Get or Browse wants, or how long it waits. A
// message must suit all the options. Of two of the same kind, the later counts.
type GetOption struct{ apply func(*getOptions) error }

type getOptions struct {
	query backend.Query
	wait  time.Duration
}

// Forever makes [Wait] last until the call's context ends.
const Forever time.Duration = math.MaxInt64

// Wait waits up to d for a message, if there is none at once.
func Wait(d time.Duration) GetOption {
	return GetOption{func(o *getOptions) error {
		o.wait = d
		return nil
	}}
}

// ByID wants the message with that ID.
func ByID(id string) GetOption {
	return GetOption{func(o *getOptions) error {
		o.query.MessageID = message.CanonicalID(id)
		return checkID("ByID", o.query.MessageID)
	}}
}

// ByCorrelationID wants a message with that CorrelationID.
func ByCorrelationID(id string) GetOption {
	return GetOption{func(o *getOptions) error {
		o.query.CorrelationID = message.CanonicalID(id)
		return checkID("ByCorrelationID", o.query.CorrelationID)
	}}
}

// checkID keeps an id that was left unset from taking somebody else's message.
func checkID(option, id string) error {
	if id == "" {
		return reason.OptionsError.Errorf("%s was given an empty id; leave the option out to take any message", option)
	}
	return nil
}

// Selector wants a message of which a JMS selector is true, such as
// "region = 'EU' AND amount > 100".
func Selector(expression string) GetOption {
	parsed, err := selector.Parse(expression)
	return GetOption{func(o *getOptions) error {
		o.query.Selector = parsed
		return err
	}}
}

func readOptions(queue string, options []GetOption) (getOptions, error) {
	o := getOptions{query: backend.Query{Queue: queue}}
	for _, option := range options {
		if option.apply == nil {
			continue
		}
		if err := option.apply(&o); err != nil {
			return o, err
		}
	}
	return o, nil
}

var noWait = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

// startWait returns a context that ends when the wait does.
func (o *getOptions) startWait() (context.Context, context.CancelFunc) {
	switch {
	case o.wait <= 0:
		return noWait, func() {}
	case o.wait == Forever:
		return context.Background(), func() {}
	}
	return context.WithTimeout(context.Background(), o.wait)
}
