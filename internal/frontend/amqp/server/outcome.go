package server

import (
	"fmt"
	"math"
	"reflect"
	"strings"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/amqp/frame"
	"github.com/keelq/keelq/internal/model/codec"
	"github.com/keelq/keelq/internal/model/message"
)

// delayAnnotation delays a message by a number of milliseconds, unless it has a delivery time.
const delayAnnotation = "x-opt-delivery-delay"

// wordsAnnotation gives the reason for a modified outcome, and is not stored with the message.
const wordsAnnotation = "x-opt-keelq-words"

// outcome is a terminal delivery state, as far as it matters to a queue.
type outcome struct {
	kind            frame.StateKind
	failed, notHere bool
	change          *engine.Change // nil without annotations
	words           string         // for a dead letter
}

var failedDelivery = outcome{kind: frame.Modified, failed: true}

// outcomeOf gives the zero outcome for a state that is not terminal.
func outcomeOf(s *frame.State, now int64) (o outcome, err error) {
	switch s.Kind {
	case frame.Accepted, frame.Released, frame.Rejected, frame.Modified:
		o = outcome{kind: s.Kind, failed: s.DeliveryFailed, notHere: s.UndeliverableHere}
	}
	if s.Error != nil {
		o.words = errorWords(s.Error)
	}
	if len(s.Annotations) == 0 {
		return o, nil
	}
	if o.change, err = changeOf(s.Annotations, now); err != nil {
		return o, err
	}
	if words, given := o.change.Annotations[wordsAnnotation].(string); given {
		o.words = words
		delete(o.change.Annotations, wordsAnnotation)
	} else {
		o.words = pairWords(s.Annotations)
	}
	if len(o.change.Annotations) == 0 {
		o.change = nil
	} else if o.notHere {
		return o, reason.NotSupported.Errorf("a modified outcome cannot have both annotations and undeliverable-here; leave one out")
	}
	return o, nil
}

func errorWords(e *frame.Error) string {
	if info := pairWords(e.Info); info != "" {
		return e.Error() + " (" + info + ")"
	}
	return e.Error()
}

// pairWords gives what a map says as text, but for a delay.
func pairWords(pairs codec.Map) string {
	var words strings.Builder
	for _, p := range pairs {
		key := fmt.Sprint(p.Key)
		if key == delayAnnotation || key == message.DeliveryTimeAnnotation || words.Len() > message.MaxWords {
			continue
		}
		if words.Len() > 0 {
			words.WriteString(", ")
		}
		fmt.Fprintf(&words, "%s=%v", key, p.Value)
	}
	return words.String()
}

func changeOf(annotations codec.Map, now int64) (_ *engine.Change, err error) {
	change := &engine.Change{Annotations: map[string]any{}}
	for _, p := range annotations {
		switch key := p.Key.(type) {
		case symbol:
			change.Annotations[string(key)] = p.Value
		case string:
			change.Annotations[key] = p.Value
		default:
			return nil, reason.NotSupported.Errorf("the annotations of a modified outcome have the key %.40v; use symbols", key)
		}
	}
	for name := range change.Annotations {
		if message.IsSteering(name) {
			return nil, reason.NotAuthorized.Errorf("a modified outcome cannot set %s, which says where a message goes; leave it out", name)
		}
	}
	if at := change.Annotations[message.DeliveryTimeAnnotation]; at != nil {
		change.DeliverAt, err = millis(message.DeliveryTimeAnnotation, at)
	} else if delay := change.Annotations[delayAnnotation]; delay != nil {
		change.DeliverAt, err = millis(delayAnnotation, delay)
		change.DeliverAt += now
		change.Annotations[message.DeliveryTimeAnnotation] = change.DeliverAt
	}
	return change, err
}

// millis takes a double too, which is what numbers are in JavaScript.
func millis(name string, value any) (int64, error) {
	if t, ok := value.(time.Time); ok {
		return t.UnixMilli(), nil
	}
	var ms float64
	switch v := reflect.ValueOf(value); {
	case v.CanInt():
		ms = float64(v.Int())
	case v.CanUint():
		ms = float64(v.Uint())
	case v.CanFloat():
		ms = v.Float()
	default:
		ms = math.NaN()
	}
	if !(math.Abs(ms) < 1<<62) {
		return 0, reason.OptionsError.Errorf("the annotation %s is %.40v; give it in milliseconds, as a long", name, value)
	}
	return max(int64(ms), 0), nil
}

func (o outcome) state() frame.State {
	return frame.State{Kind: o.kind, DeliveryFailed: o.failed, UndeliverableHere: o.notHere}
}

// takesAway is true of the outcomes after which a message is no longer on its queue.
func (o outcome) takesAway() bool { return o.kind == frame.Accepted || o.kind == frame.Rejected }

func (o outcome) forEngine() (as engine.Outcome) {
	switch {
	case o.kind == frame.Accepted:
		return engine.Accepted
	case o.kind == frame.Rejected:
		return engine.Rejected
	case o.failed:
		as = engine.Failed
	}
	if o.notHere {
		as |= engine.NotHere
	}
	return as
}

// settlement applies outcomes. It gathers like ones, so that a range goes back to its
// queue in one step and so in its old order.
type settlement struct {
	outcome    outcome
	link       *consumerLink
	deliveries []*engine.Delivery
	unsettled  []uint32 // by the client, which is told once the outcome has been applied
}

func (b *settlement) add(id uint32, d sent, o outcome, settled bool) {
	if d.link.session.forget(id, d.link); o.kind == frame.Accepted {
		d.link.conn.ack(id, d, settled)
		return
	}
	if o != b.outcome || d.link != b.link {
		b.flush()
	}
	b.outcome, b.link, b.deliveries = o, d.link, append(b.deliveries, d.delivery)
	if !settled {
		b.unsettled = append(b.unsettled, id)
	}
}

func (b *settlement) flush() {
	l, o := b.link, b.outcome
	if l != nil {
		l.conn.engine.Explain(b.deliveries, o.words)
	}
	var err error
	switch {
	case l == nil:
	case o.change == nil:
		l.conn.engine.Return(b.deliveries, o.forEngine())
	default:
		err = l.conn.engine.ReturnChanged(b.deliveries, o.forEngine(), *o.change)
	}
	switch {
	case err == nil:
		for _, id := range b.unsettled {
			l.session.dispose(frame.Sender, id, true, o.state())
		}
	case inDoubt(err) || l.finished: // then there is no detach left to say it with
		l.conn.giveUp(err)
	default:
		l.fail(err)
	}
	*b = settlement{}
}
