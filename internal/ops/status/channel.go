package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keelq/keelq/internal/base/stats"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/model/object"
)

// Channel describes an instance of a channel, or a channel that has none. Its counts are of the present connection.
type Channel struct {
	Name    string        `json:"name"`
	Type    string        `json:"type"`
	State   channel.State `json:"state"`
	Address string        `json:"conname,omitempty"`
	Partner string        `json:"partner,omitempty"`
	XmitQ   string        `json:"xmitq,omitempty"`
	// Waiting counts the messages on XmitQ, and InDoubt those of them that may have arrived.
	Waiting     int64     `json:"waiting"`
	InDoubt     uint64    `json:"inDoubt"`
	Messages    int64     `json:"messages"`
	Batches     int64     `json:"batches"`
	LastMessage time.Time `json:"lastMessage,omitzero"`
	LastError   string    `json:"lastError,omitempty"`
	NeedsReset  bool      `json:"-"`

	ChannelDetail `json:"-"`
}

// ChannelDetail is the part of Channel that is not in its JSON.
type ChannelDetail struct {
	channel.Status
	Def *object.Def
	// Saved is the position with its partner. It is zero if there is none.
	Saved engine.ChannelPosition
	// Available counts the messages on XmitQ that nobody has taken.
	Available int64
	// QueueTime is that of XmitQ.
	QueueTime *stats.QueueTime
	// Instances counts the connections of one of ClientChannels.
	Instances int
	// Hidden marks one that the user may not display. It has only its type, its state and its queue's figures.
	Hidden bool

	queue object.ID // of XmitQ
}

// IsStuck reports whether it has failed, is paused and says why, or is stopped while messages wait for it.
func (c *Channel) IsStuck() bool {
	return c.State == channel.Retrying || c.State == channel.Paused && c.LastError != "" || c.State == channel.Stopped && c.Waiting > 0
}

// Channels describes those that carry messages, but for the templates, by name. There are none where the queue manager runs no channels.
func (v View) Channels() (all []Channel) {
	if v.m.Supervision().Supervisor() == nil {
		return nil
	}
	for _, def := range v.m.Objects(object.Channel) {
		if t := def.ChannelType(); def.Name != t.Template && !t.ForClients {
			all = append(all, v.Channel(def)...)
		}
	}
	return all
}

// Channel has an item for each of a channel's instances, or else one for the channel.
func (v View) Channel(def *object.Def) (all []Channel) {
	if def.ChannelType().ForClients {
		return v.clientInstances(def)
	}
	instances := []channel.Status{{Progress: channel.Progress{State: channel.Inactive}}}
	if s := v.m.Supervision().Supervisor(); s != nil {
		instances = s.Status(def)
	}
	positions := v.m.Channels().Positions(def.ID)
	for _, s := range instances {
		var saved engine.ChannelPosition
		// Only a receiver has several partners.
		if i := slices.IndexFunc(positions, func(p engine.ChannelPosition) bool { return p.Partner == s.Partner || def.ChannelType().Sends }); i >= 0 {
			saved = positions[i]
		}
		all = append(all, v.describeChannel(def, s, saved))
	}
	return all
}

// SavedChannel has an item for each partner with which a channel has a position.
func (v View) SavedChannel(def *object.Def) (all []Channel) {
	current := v.Channel(def)
	for _, saved := range v.m.Channels().Positions(def.ID) {
		s := channel.Status{Progress: channel.Progress{State: channel.Inactive}, Address: def.Text("CONNAME")}
		if i := slices.IndexFunc(current, func(c Channel) bool { return c.Saved.Partner == saved.Partner || c.State == channel.Stopped }); i >= 0 {
			s = current[i].Status
		}
		all = append(all, v.describeChannel(def, s, saved))
	}
	return all
}

func (v View) describeChannel(def *object.Def, s channel.Status, saved engine.ChannelPosition) Channel {
	c := Channel{
		Name: def.Name, Type: def.Text("CHLTYPE"), State: s.State, Address: s.Address, Partner: cmp.Or(s.Partner, saved.Partner), XmitQ: def.Text("XMITQ"),
		InDoubt: saved.InDoubt, Messages: s.Messages, Batches: s.Batches, LastMessage: s.LastMessage, NeedsReset: s.NeedsReset, LastError: s.LastError,
		ChannelDetail: ChannelDetail{Status: s, Def: def, Saved: saved},
	}
	if queue := v.m.Object(object.QLocal, c.XmitQ); queue != nil {
		q, _ := v.m.QueueStatus(queue.ID)
		c.queue, c.Waiting, c.Available, c.QueueTime = queue.ID, q.Depth, q.Available, q.QueueTime
	}
	if !v.sees(def) {
		return Channel{Type: c.Type, State: c.State, Waiting: c.Waiting, ChannelDetail: ChannelDetail{Status: channel.Status{Dormant: s.Dormant}, Hidden: true, queue: c.queue}}
	}
	return c
}

// Trouble says what IsStuck has found, without a full stop.
func (c *Channel) Trouble() string {
	text := fmt.Sprintf("Channel %s is %s", c.Name, strings.ToLower(string(c.State)))
	if c.Waiting > 0 {
		text += fmt.Sprintf(", and the messages that wait on %s are %d", c.XmitQ, c.Waiting)
	}
	return text
}

// Unserved returns those of the transmission queues that hold messages, and that nothing reads or is about to.
// A channel that is stopped or retrying answers for its own queue.
func Unserved(queues []Queue, channels []Channel) (unserved []*Queue) {
	claimed := map[object.ID]bool{}
	for i := range channels {
		if c := &channels[i]; c.State != channel.Inactive || c.Dormant {
			claimed[c.queue] = true
		}
	}
	for i := range queues {
		if q := &queues[i]; q.Transmission && q.Depth > 0 && q.Getters == 0 && !claimed[q.Def.ID] {
			unserved = append(unserved, q)
		}
	}
	return unserved
}

// reportChannels fills in the part of Report that is about channels, and returns its problems.
func (v View) reportChannels(q *QMgr) (problems []string) {
	if q.Follows() {
		return nil
	}
	all := v.Channels()
	if len(all) > 0 {
		q.ChannelConnections = len(slices.DeleteFunc(v.Connections(), func(c engine.Connection) bool { return c.Protocol != channel.Protocol }))
	}
	for _, queue := range Unserved(q.Queues, all) {
		problems = append(problems, fmt.Sprintf("No channel serves transmission queue %s, and the messages that wait on it are %d", queue.Name, queue.Depth))
	}
	q.Channels = slices.DeleteFunc(all, func(c Channel) bool { return c.Hidden })
	for i := range q.Channels {
		if c := &q.Channels[i]; c.IsStuck() {
			problems = append(problems, strings.TrimSuffix(c.Trouble()+": "+c.LastError, ": "))
		}
	}
	q.Channels = append(q.Channels, slices.DeleteFunc(v.ClientChannels(), func(c Channel) bool { return !c.IsStopped() })...)
	for _, missing := range v.MissingQueues(q.Queues) {
		problems = append(problems, missing.String())
	}
	const most = 10 // since one outage can stop hundreds
	if more := len(problems) - most; more > 0 {
		problems = append(problems[:most], fmt.Sprintf("There are %d more like these", more))
	}
	return problems
}
