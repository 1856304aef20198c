// Package bridge carries messages to and from any AMQP 1.0 broker, at least once. See
// docs/reference/bridges.md.
//
// A message leaves one side only when the other has it. It is never decoded and encoded again,
// which is why this package speaks frames itself and uses no client library. Each connection
// has one loop that owns all its state, and the engine's callbacks only wake that loop.
package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/amqp/frame"
	"github.com/keelq/keelq/internal/frontend/channel"
	model "github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/model/codec"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
)

// maxHeldBytes bounds the messages that a channel has in memory. One more may go beyond it.
const maxHeldBytes = 16 << 20

var allOutcomes = []codec.Symbol{frame.OutcomeAccepted, frame.OutcomeRejected, frame.OutcomeReleased, frame.OutcomeModified}

// Kinds is for channel.Options.
var Kinds = map[string]channel.Kind{object.BridgeSender: newCarrier, object.BridgeReceiver: newCarrier}

func newCarrier(call channel.Call) channel.Carrier {
	return &carrier{
		Call: call, reported: map[string]time.Time{},
		progress: model.Progress{State: model.Binding, Heartbeat: call.Settings.Heartbeat, BatchSize: call.Settings.Bridge.InFlight},
	}
}

// carrier is what the two directions share.
type carrier struct {
	channel.Call
	session *engine.Session
	// maxBody is the channel's MAXMSGL, and maxHops the queue manager's MAXHOPS.
	maxBody, maxHops int64
	// note is the trouble that a channel has even while it runs.
	note     string
	noted    time.Time
	reported map[string]time.Time

	mu       sync.Mutex
	progress model.Progress
}

// Run implements channel.Carrier.
func (c *carrier) Run(ctx context.Context, socket net.Conn) (err error) {
	if c.session, err = c.Manager.Connect(c.Client); err != nil {
		return err
	}
	defer c.session.Close()
	qmgr := c.Manager.Object(object.QMgr, "")
	c.maxBody, c.maxHops = cmp.Or(c.Settings.MaxMessageBytes, qmgr.Int("MAXMSGL")), qmgr.Int("MAXHOPS")
	if c.Settings.Type.Sends {
		return c.send(ctx, socket)
	}
	return c.receive(ctx, socket)
}

// Ping implements channel.Carrier. It logs in and opens a session, but attaches no link,
// since that makes a queue on many brokers.
func (c *carrier) Ping(ctx context.Context, socket net.Conn, _ int) error {
	b, err := c.connect(ctx, socket)
	if err == nil {
		b.close()
	}
	return err
}

// Progress implements channel.Carrier.
func (c *carrier) Progress() model.Progress {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.progress
}

func (c *carrier) update(change func(*model.Progress)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(&c.progress)
}

// established is for when the broker has accepted the channel.
func (c *carrier) established() {
	c.update(func(p *model.Progress) {
		if p.Substate = "RECEIVE"; c.Settings.Type.Sends {
			p.Substate = "MQGET"
		}
	})
	c.resume()
	c.Running()
}

func (c *carrier) resume() {
	c.update(func(p *model.Progress) { p.State, p.Trouble, p.TroubleTime = model.Running, c.note, c.noted })
}

// pause shows why no message is moving.
func (c *carrier) pause(why error) {
	c.update(func(p *model.Progress) { p.State, p.Trouble, p.TroubleTime = model.Paused, why.Error(), time.Now() })
}

// moved counts a batch of messages that have crossed.
func (c *carrier) moved(messages, bytes int) {
	c.update(func(p *model.Progress) {
		p.CountBatch(messages, time.Now())
		if c.Settings.Type.Sends {
			p.BytesSent += int64(bytes)
		} else {
			p.BytesReceived += int64(bytes)
		}
	})
}

// report logs an entry, unless the channel has just logged one with that id.
func (c *carrier) report(e errlog.Entry) {
	if last, ok := c.reported[e.ID]; !ok || time.Since(last) >= errlog.RepeatInterval {
		c.reported[e.ID] = time.Now()
		c.Manager.Report(e)
	}
}

// capabilities tell a broker that has both queues and topics which of them an address is.
func (c *carrier) capabilities() []codec.Symbol {
	return map[string][]codec.Symbol{"QUEUE": {"queue"}, "TOPIC": {"topic"}}[c.Settings.Bridge.AddressType]
}

func (c *carrier) tooLarge(size int64) error {
	return reason.MessageTooBigForChannel.Errorf("a message of %d bytes is too large for channel %s, which takes %d; raise its MAXMSGL", size, c.Settings.Name, c.maxBody)
}

// deadLetter adds the channel's facts to l, and has put store the letter durably.
func (c *carrier) deadLetter(msg *message.Message, l message.DeadLetter, why error, put func(*message.Message) error) error {
	if !c.Settings.UseDLQ {
		return errors.New("the channel has USEDLQ(NO)")
	}
	l.Reason, l.Words, l.Time = reason.Of(why), reason.Text(why), time.Now().UnixMilli()
	l.QMgr, l.Channel, l.By = c.Manager.Name(), c.Settings.Name, "channel "+c.Settings.Name
	err := put(new(new(withoutCrossings(msg)).AsDeadLetter(l)))
	if err == nil {
		c.report(errlog.Entry{
			ID: "AMQ9544W", Text: fmt.Sprintf("Channel %s put %s on the dead-letter queue: %v", c.Settings.Name, msg.Mention(), why),
			Explanation: "The channel goes on with the next message. Others that follow soon are not logged.",
			Action:      "Remove the cause, and then send the dead letters back with runmqdlq.",
		})
	}
	return err
}

// stuck ends a channel whose next message can go neither on nor to the dead-letter queue.
func stuck(msg *message.Message, where string, why, noLetter error) error {
	return reason.Of(why).Errorf("%s stays %s: %s. It could not be dead-lettered: %s", msg.Mention(), where, reason.Text(why), reason.Text(noLetter))
}
