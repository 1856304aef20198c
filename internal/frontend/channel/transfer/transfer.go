// Package transfer is what two queue managers say to each other over a channel's connection.
// docs/internals/channels.md describes the protocol.
package transfer

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/amqp/frame"
	"github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
)

// End is this queue manager's end of a channel.
type End struct {
	Manager *engine.Manager
	Def     *object.Def
	// Client is whose rights apply.
	Client engine.Client
	// Quiesce is closed to ask for an orderly end.
	Quiesce  <-chan struct{}
	Progress *Progress
	// Running, if not nil, is called once the two ends have agreed where they are.
	Running func()
}

// conversation is one connection of a channel.
type conversation struct {
	End
	terms
	link     *link
	settings channel.Settings
	session  *engine.Session
	// settled is for the close; see closing.
	settled bool

	lastLetter time.Time
	unreported int // dead letters since then
}

// Call runs a channel over a connection that has had its TLS and its login, and closes that. It returns
// nil after an orderly end, ErrIdle, the cause of ctx, or a *Fault.
func Call(ctx context.Context, conn net.Conn, end End) error {
	return dialled(ctx, conn, end, false, (*conversation).run)
}

// Ping is Call that has the partner echo that many bytes, and moves no message.
func Ping(ctx context.Context, conn net.Conn, end End, size int) error {
	return dialled(ctx, conn, end, true, func(c *conversation, _ context.Context) error {
		data := make([]byte, size)
		_, _ = rand.Read(data) // never fails
		if err := c.link.send(kindEcho, data); err != nil {
			return err
		}
		echo, err := c.link.expect(kindEcho)
		if err == nil && !bytes.Equal(echo, data) {
			return garbled("other data than it was given")
		}
		return err
	})
}

func dialled(ctx context.Context, conn net.Conn, end End, ping bool, talk func(*conversation, context.Context) error) error {
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	c := &conversation{link: newLink(conn, cmp.Or(end.Progress, &Progress{}))}
	own := c.become(end)
	own.Ping = ping
	err := c.link.knock()
	if own.now = time.Now(); err == nil {
		err = c.link.send(kindHello, own.append(nil))
	}
	var theirs hello
	if err == nil {
		theirs, err = c.link.readHello(own.QMgr)
	}
	if err == nil {
		err = c.meet(&own, &theirs)
	}
	if err == nil {
		err = talk(c, ctx)
	}
	return c.finish(ctx, err)
}

// Answer is Call for a connection that has asked for frame.HeaderChannel. admit finds this end, and gives
// the context under which it runs. Its error is told to the partner, and returned as it is.
func Answer(ctx context.Context, conn net.Conn, m *engine.Manager, admit func(Greeting) (context.Context, End, error)) error {
	hangUp := func() { _ = conn.Close() }
	defer context.AfterFunc(ctx, hangUp)()
	c := &conversation{link: newLink(conn, &Progress{})}
	_, _ = c.link.out.Write(frame.HeaderChannel[:])
	err := c.link.out.Flush()
	var theirs hello
	if err == nil {
		theirs, err = c.link.readHello(m.Name())
	}
	if c.settings.Name = theirs.Channel; err != nil {
		return c.finish(ctx, err)
	}
	running, end, err := admit(theirs.Greeting)
	if err != nil {
		_ = c.finish(ctx, err)
		return err
	}
	defer context.AfterFunc(running, hangUp)()
	own := c.become(end)
	if err = c.meet(&own, &theirs); err == nil {
		err = c.link.send(kindHello, own.append(nil))
	}
	if err == nil && theirs.Ping {
		err = c.echo()
	} else if err == nil {
		err = c.run(running)
	}
	return c.finish(running, err)
}

func (c *conversation) become(end End) hello {
	c.End, c.settings = end, channel.ReadSettings(end.Def)
	c.Progress = cmp.Or(end.Progress, c.link.progress)
	c.link.progress = c.Progress
	return helloOf(&c.End, &c.settings)
}

func (c *conversation) meet(own, theirs *hello) (err error) {
	if c.terms, err = agree(&c.settings, own, theirs, c.link.opened); err != nil {
		return err
	}
	c.link.adopt(c.terms)
	c.Progress.update(func(p *channel.Progress) {
		p.Partner, p.BatchSize, p.Heartbeat, p.Substate = c.partner, c.batchSize, c.heartbeat, "RESYNCH"
	})
	return nil
}

func (c *conversation) echo() error {
	for {
		data, err := c.link.expect(kindEcho)
		if end, ok := errors.AsType[*closing](err); ok && end.ID == "" {
			return c.link.conn.Close()
		} else if err != nil {
			return err
		} else if err := c.link.send(kindEcho, data); err != nil {
			return err
		}
	}
}

// run ends early if the session does: with its queue manager, by STOP CONN, or for a new connection of the partner.
func (c *conversation) run(ctx context.Context) (err error) {
	client := c.Client
	client.Application, client.Protocol = "channel "+c.settings.Name, channel.Protocol
	client.Address = cmp.Or(client.Address, c.link.conn.RemoteAddr().String())
	if c.session, err = c.Manager.Connect(client); err != nil {
		return failed(idCannotOpen, err)
	}
	defer c.session.Close()

	ctx, cancel := context.WithCancelCause(ctx)
	stopping, stop := context.WithCancelCause(ctx)
	watched := make(chan struct{})
	defer func() { cancel(nil); stop(nil); <-watched }()
	go func() {
		defer close(watched)
		for quiesce := c.Quiesce; ; quiesce = nil {
			select {
			case <-quiesce:
				stop(errQuiesced)
			case <-c.session.Done():
				cancel(failed(idOther, c.session.Err()))
				c.link.interrupt()
				return
			case <-ctx.Done():
				return
			}
		}
	}()
	if c.settings.Type.Sends {
		err = c.send(ctx, stopping)
	} else {
		err = c.receive(ctx, stopping)
	}
	if errors.Is(err, errInterrupted) {
		return context.Cause(stopping)
	}
	return err
}

// errQuiesced stands for an orderly end, until that is returned.
var errQuiesced = errors.New("the channel has been asked to stop")

// interruptOn has the end of ctx interrupt the link, until the function that it returns is called.
func (c *conversation) interruptOn(ctx context.Context) (undo func()) {
	done := make(chan struct{})
	stop := context.AfterFunc(ctx, func() { c.link.interrupt(); close(done) })
	return func() {
		if !stop() {
			<-done
		}
	}
}

func (c *conversation) running(substate string) {
	if c.Progress.enter(channel.Running, substate); c.Running != nil {
		c.Running()
	}
}

// finish tells the partner why the channel ends, if it does not know, and returns the same.
func (c *conversation) finish(ctx context.Context, err error) error {
	defer c.link.conn.Close()
	theirs, closed := errors.AsType[*closing](err)
	last := &closing{settled: c.settled}
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case closed:
		theirs.Channel = c.settings.Name
		return theirs.outcome(c.settings.Type.Sends)
	case err == nil || errors.Is(err, errQuiesced):
		err = nil
	case errors.Is(err, ErrIdle):
		last.ID = idIdle
	default:
		f := faultOf(idOther, err)
		f.Channel = c.settings.Name
		last.Fault, err = *f, f
	}
	if !last.lost {
		c.link.hangUp(last)
	}
	return err
}

// reportInterval is the least time between two of a connection's entries about dead letters.
const reportInterval = 10 * time.Second

// letter is the message as a dead letter, unless the channel may make none.
func (c *conversation) letter(msg *message.Message, source string, why error) (message.Message, error) {
	if !c.settings.UseDLQ {
		return message.Message{}, errors.New("the channel has USEDLQ(NO)")
	}
	to, _ := msg.Transmission()
	return msg.AsDeadLetter(message.DeadLetter{
		Reason: reason.Of(why), Words: reason.Text(why), Source: source, QMgr: c.Manager.Name(), Channel: c.settings.Name,
		DestQueue: to.Queue, DestQMgr: to.QMgr, By: "channel " + c.settings.Name, Time: time.Now().UnixMilli(),
	}), nil
}

func (c *conversation) reportLetter(msg *message.Message, why error) {
	if c.unreported++; time.Since(c.lastLetter) < reportInterval {
		return
	}
	c.Manager.Report(errlog.Entry{
		ID: idDeadLettered, Text: fmt.Sprintf("Channel %s is putting %s on the dead-letter queue: %v", c.settings.Name, msg.Mention(), why),
		Explanation: fmt.Sprintf("That makes %d since the last such entry, of which there is at most one in %v. Later messages go on, and so overtake it.", c.unreported, reportInterval),
		Action:      "Put the cause right, and send the letters on with runmqdlq, or with keelq queue move --to-source.",
	})
	c.lastLetter, c.unreported = time.Now(), 0
}

// stuck is the fault for a message that can be neither delivered nor dead-lettered.
func (c *conversation) stuck(msg *message.Message, why, noLetter error) error {
	return refusal(idCannotPut, "Put either cause right. The message stays on its transmission queue, and those behind it wait.",
		"%s cannot deliver %s: %v; nor put it on its dead-letter queue: %v", c.Manager.Name(), msg.Mention(), why, noLetter)
}

// reportOverruled is called at both ends.
func (c *conversation) reportOverruled(cause string) {
	c.Manager.Report(errlog.Entry{
		ID: "KLQ0701W", Text: fmt.Sprintf("Channel %s goes on after RESET CHANNEL, although %s.", c.settings.Name, cause),
		Explanation: "Messages of that time may be missing, or arrive twice. From here on each arrives once.",
		Action:      "Check them with keelq trace at both ends. keelq replay can send again those that a linear log still has.",
	})
}
