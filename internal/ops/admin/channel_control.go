package admin

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/model/object"
)

// ChannelRequest asks for a channel to start or stop.
type ChannelRequest struct {
	Name        string `json:"-"`
	IgnoreState bool   `json:"ignoreState,omitempty"` // say nothing if it already has
}

// StopChannelRequest also says how.
type StopChannelRequest struct {
	ChannelRequest
	channel.Stop
}

// The bounds of PING CHANNEL's DATALEN, and of RESET CHANNEL's SEQNUM.
const (
	MinPingBytes      = 16
	MaxPingBytes      = 32768
	MaxSequenceNumber = math.MaxInt64 / 2
)

// channelError has IBM's id for a command that does not fit a channel's state.
type channelError struct {
	id string
	error
}

func (e channelError) Entry() errlog.Entry { return errlog.Entry{ID: e.id, Text: e.Error()} }
func (e channelError) Unwrap() error       { return e.error }

func (a Channels) supervisor() (channel.Supervisor, error) {
	switch s := a.m.Supervision().Supervisor(); {
	case s != nil:
		return s, nil
	case a.m.Network() == nil:
		return nil, reason.NotSupported.Errorf("running channels, while %s is embedded in a program; serve it with: keelq run", a.Name())
	}
	return nil, reason.QMgrNotAvailable.Errorf("channels run only where %s serves; give the command to the active member of the site that does", a.Name())
}

func (a Channels) channelFor(right auth.Rights, name string) (*object.Def, error) {
	if err := cmp.Or(a.Ping(), a.require(auth.OnChannel(right, name))); err != nil {
		return nil, err
	}
	def, err := a.expect(object.Channel, name, a.m.Object(object.Channel, name))
	if err == nil && name == def.ChannelType().Template && !def.ChannelType().ForClients {
		return nil, reason.ObjectTypeError.Errorf("%s only gives new channels their attributes, and never runs; define a channel of your own", name)
	}
	return def, err
}

// controlChannel gives no supervisor for a client channel, which needs none.
func (a Channels) controlChannel(name string) (channel.Supervisor, *object.Def, error) {
	def, err := a.channelFor(auth.Control, name)
	if err != nil || def.ChannelType().ForClients {
		return nil, def, err
	}
	s, err := a.supervisor()
	return s, def, err
}

// StartChannel returns before the partner has answered. The channel stays started through a restart.
func (a Channels) StartChannel(ctx context.Context, r ChannelRequest) (Change, error) {
	s, def, err := a.controlChannel(r.Name)
	if err != nil {
		return Change{}, err
	}
	if err := mayRun(def); err != nil {
		return Change{}, err
	} else if s == nil {
		var change Change
		err := a.m.Supervision().InTurn(ctx, func() (err error) {
			change, err = a.startForClients(ctx, def)
			return err
		})
		return change, err
	}
	wasRunning, err := s.Start(ctx, def)
	if err != nil {
		return Change{}, err
	}
	a.Record(describe("START", object.Channel, r.Name, nil))
	if wasRunning && !r.IgnoreState {
		return Change{Warnings: []string{fmt.Sprintf("channel %s was running already", r.Name)}}, nil
	}
	return Change{}, nil
}

// StopChannel waits a few seconds for the channel to end.
func (a Channels) StopChannel(ctx context.Context, r StopChannelRequest) (Change, error) {
	s, def, err := a.controlChannel(r.Name)
	if err != nil {
		return Change{}, err
	}
	if err := mayRun(def); err != nil && (r.Inactive || r.Chooses()) {
		return Change{}, err
	}
	stop, shut := a.stopForClients, a.watchDoor()
	still := "it is still STOPPING, until its clients have settled their messages and ended their transactions; MODE(FORCE) rolls those back"
	if s != nil {
		stop, still = s.Stop, "it is still STOPPING, and waits for its partner or the log; MODE(FORCE) hangs up, and loses nothing"
	}
	asked, left, err := stop(ctx, def, r.Stop)
	switch {
	case err != nil:
		return Change{}, err
	case asked == 0 && r.Chooses() && !r.IgnoreState:
		return Change{}, channelError{"AMQ9533W", reason.OptionsError.Errorf("channel %s is not running with that partner; DISPLAY CHSTATUS shows those that it has", r.Name)}
	}
	a.Record(describe("STOP", object.Channel, r.Name, nil))
	if left > 0 {
		return shut(Change{Warnings: []string{still}}), nil
	}
	return shut(Change{}), nil
}

// PingChannel calls the partner with size bytes, or the fewest if that is 0, and says how long its answer took.
func (a Channels) PingChannel(ctx context.Context, name string, size int) (time.Duration, error) {
	s, def, err := a.controlChannel(name)
	switch size = cmp.Or(size, MinPingBytes); {
	case err != nil:
		return 0, err
	case size < MinPingBytes || size > MaxPingBytes:
		return 0, reason.OptionsError.Errorf("a ping cannot have %d bytes; give %d to %d", size, MinPingBytes, MaxPingBytes)
	case mayRun(def) != nil:
		return 0, mayRun(def)
	case s == nil:
		return 0, reason.ObjectTypeError.Errorf("channel %s is for clients, and calls nobody; connect a client to try it", name)
	case def.Text("CONNAME") == "":
		return 0, reason.ObjectTypeError.Errorf("channel %s has no CONNAME to call; ping it from the other end", name)
	}
	return s.Ping(ctx, def, size)
}

// ResetChannel has the channel's next start go on from that number, or from 1 if it is 0, even if its ends disagree.
func (a Channels) ResetChannel(ctx context.Context, name string, next int64) (change Change, _ error) {
	def, err := a.channelFor(auth.ControlExtended, name)
	switch next = cmp.Or(next, 1); {
	case err != nil:
		return change, err
	case next < 1 || next > MaxSequenceNumber:
		return change, reason.OptionsError.Errorf("a sequence number cannot be %d; give 1 to %d", next, MaxSequenceNumber)
	case !def.ChannelType().IsNumbered():
		return change, reason.ObjectTypeError.Errorf("a %s channel has no sequence numbers, so it never needs a reset", def.Text("CHLTYPE"))
	case a.isRunning(def) && def.ChannelType().Sends:
		return change, channelError{"AMQ9514E", reason.ObjectInUse.Errorf("channel %s is running, so its ends agree; to number it anew, stop it first", name)}
	}
	inDoubt, err := a.m.Channels().Reset(a.acting(ctx), name, uint64(next))
	if err != nil {
		return change, err
	}
	a.Record(describe("RESET", object.Channel, name, map[string]string{"SEQNUM": fmt.Sprint(next)}))
	if s := a.m.Supervision().Supervisor(); s != nil {
		s.Retry(def)
	}
	if inDoubt > 0 {
		change.Warnings = []string{fmt.Sprintf("%d messages are in doubt; unless the partner can still say that it has them, they are sent again, and may then arrive twice", inDoubt)}
	}
	return change, nil
}

// ResolveChannel does nothing, and fails if there is anything that it might have been expected to do.
func (a Channels) ResolveChannel(name string) error {
	def, err := a.channelFor(auth.ControlExtended, name)
	if err != nil {
		return err
	}
	for _, saved := range a.m.Channels().Positions(def.ID) {
		if saved.InDoubt > 0 {
			return channelError{"AMQ9507E", reason.ObjectInUse.Errorf("RESOLVE is not needed, and nothing was done. Channel %s has %d messages in doubt, and learns from %s "+
				"whether they have arrived: use START CHANNEL. If that queue manager is gone for good, use RESET CHANNEL", name, saved.InDoubt, saved.Partner)}
		}
	}
	return nil
}

// StartInitiator has the trigger messages of a queue start channels, until the queue manager stops.
func (a Channels) StartInitiator(queue string) error {
	queue = cmp.Or(queue, object.ChannelInitQueue)
	if err := cmp.Or(a.Ping(), a.require(auth.OnQMgr(auth.Control), auth.OnQueue(auth.Get, queue))); err != nil {
		return err
	}
	s, err := a.supervisor()
	if err == nil {
		_, err = a.expect(object.QLocal, queue, a.m.Object(object.QLocal, queue))
	}
	if err == nil {
		err = s.Initiate(queue)
	}
	if err == nil {
		a.Record(fmt.Sprintf("START CHINIT INITQ('%s')", queue))
	}
	return err
}

// hasInstance is false of any object but a channel.
func (a Channels) hasInstance(def *object.Def, in func(channel.State) bool) bool {
	if def == nil || def.ID == 0 || def.Kind != object.Channel {
		return false
	} else if def.ChannelType().ForClients {
		state, _ := a.m.Channels().Gate.Summary(def)
		return in(state)
	}
	s := a.m.Supervision().Supervisor()
	return s != nil && slices.ContainsFunc(s.Status(def), func(status channel.Status) bool { return in(status.State) })
}

func (a Channels) isRunning(def *object.Def) bool {
	return a.hasInstance(def, channel.State.IsConnected)
}

func (a Channels) checkChannelAtRest(r DeleteRequest) error {
	if a.hasInstance(a.m.Object(r.Kind, r.Name), func(s channel.State) bool { return !s.IsAtRest() }) {
		return reason.ObjectInUse.Errorf("channel %s is running or retrying; end it first with STOP CHANNEL", r.Name)
	}
	return nil
}
