package admin

import (
	"fmt"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/status"
)

// ofChannels leaves a field out for the channels that lack it.
func ofChannels(has func(*status.Channel) bool, cs ...column[*status.Channel]) columns[*status.Channel] {
	for i, c := range cs {
		cs[i].get = func(ch *status.Channel) any {
			if has(ch) {
				return c.get(ch)
			}
			return nil
		}
	}
	return cs
}

// luwid names a batch by the start in which it was sent, and its last message.
func luwid(m engine.ChannelMark) string { return fmt.Sprintf("%08X%016X", m.Start, m.Number) }

var channelColumns = slices.Concat(
	columns[*status.Channel]{
		textColumn("CHLTYPE", "The type of channel", func(c *status.Channel) string { return c.Type }),
		textColumn("STATUS", "BINDING, REQUESTING, RUNNING, PAUSED, RETRYING, STOPPING, STOPPED or, with SAVED, INACTIVE", func(c *status.Channel) string { return string(c.State) }),
		textColumn("SUBSTATE", "What a running channel is waiting for", func(c *status.Channel) string { return c.Substate }),
		textColumn("CONNAME", "The address of the partner or the client", func(c *status.Channel) string { return c.Address }),
		textColumn("STOPREQ", "Whether it has been asked to stop", func(c *status.Channel) string { return yesNo(c.State == channel.Stopping) }),
		textColumn("MCAUSER", "The user whose rights it has; blank if it has all", func(c *status.Channel) string { return c.User }),
		textColumn("SSLPEER", "The subject of the partner's certificate", func(c *status.Channel) string { return c.Peer }),
		textColumn("CHSTADA", "Date at which it started", func(c *status.Channel) string { return date(c.Started) }),
		textColumn("CHSTATI", "Time at which it started", func(c *status.Channel) string { return clock(c.Started) }),
		numberColumn("MSGS", "Messages that have crossed since then", func(c *status.Channel) int64 { return c.Messages }),
		numberColumn("BYTSSENT", "Bytes sent", func(c *status.Channel) int64 { return c.BytesSent }),
		numberColumn("BYTSRCVD", "Bytes received", func(c *status.Channel) int64 { return c.BytesReceived }),
		textColumn("LSTMSGDA", "Date of the last message", func(c *status.Channel) string { return date(c.LastMessage) }),
		textColumn("LSTMSGTI", "Time of the last message", func(c *status.Channel) string { return clock(c.LastMessage) }),
	},
	ofChannels(func(c *status.Channel) bool { return !c.Def.ChannelType().ForClients },
		textColumn("RQMNAME", "The partner's name", func(c *status.Channel) string { return c.Partner }),
		numberColumn("BATCHES", "Batches that have crossed since it started", func(c *status.Channel) int64 { return c.Batches }),
		numberColumn("BATCHSZ", "The batch size that the ends have agreed", func(c *status.Channel) int { return c.BatchSize }),
		numberColumn("HBINT", "The seconds between heartbeats that they have agreed", func(c *status.Channel) int64 { return int64(c.Heartbeat / time.Second) }),
		numberColumn("NETTIME", "Microseconds that the partner has lately taken to answer", func(c *status.Channel) int64 { return int64(c.NetworkTime.Short()) }),
	),
	ofChannels(func(c *status.Channel) bool { return c.Connection != 0 },
		textColumn("RAPPLTAG", "A client's application, or its AMQP container id", func(c *status.Channel) string { return c.Application }),
		textColumn("CONN", "† Its connection, for DISPLAY CONN and STOP CONN", func(c *status.Channel) string { return hexID(c.Connection) }),
		numberColumn("CURSHCNV", "Always 1: each connection has a socket of its own", func(*status.Channel) int { return 1 }),
	),
	ofChannels(func(c *status.Channel) bool { return c.LastError != "" },
		textColumn("LASTERR", "† Why it last failed, until it runs again", func(c *status.Channel) string { return c.LastError }),
		textColumn("LASTERDA", "† Date at which it did", func(c *status.Channel) string { return date(c.LastErrorTime) }),
		textColumn("LASTERTI", "† Time at which it did", func(c *status.Channel) string { return clock(c.LastErrorTime) }),
	),
	ofChannels(func(c *status.Channel) bool { return c.Def.ChannelType().Dials },
		numberColumn("SHORTRTS", "Short retries that are left", func(c *status.Channel) int64 { return c.ShortRetries }),
		numberColumn("LONGRTS", "Long retries that are left", func(c *status.Channel) int64 { return c.LongRetries }),
	),
	ofChannels(func(c *status.Channel) bool { return c.Def.ChannelType().Sends },
		textColumn("XMITQ", "The queue whose messages it sends", func(c *status.Channel) string { return c.XmitQ }),
		numberColumn("XQMSGSA", "Messages on that queue that wait to be sent", func(c *status.Channel) int64 { return c.Available }),
	),
	ofChannels(func(c *status.Channel) bool { return c.Def.ChannelType().IsNumbered() },
		textColumn("NPMSPEED", "Always NORMAL", func(*status.Channel) string { return "NORMAL" }),
		textColumn("INDOUBT", "Whether a sender has yet to learn the fate of some messages", func(c *status.Channel) string { return yesNo(c.InDoubt > 0) }),
		numberColumn("CURMSGS", "How many those are", func(c *status.Channel) uint64 { return c.InDoubt }),
		numberColumn("CURSEQNO", "The number of the last message that may have been sent", func(c *status.Channel) uint64 { return c.Saved.Numbered.Number }),
		textColumn("CURLUWID", "The id of its batch", func(c *status.Channel) string { return luwid(c.Saved.Numbered) }),
		numberColumn("LSTSEQNO", "The number of the last message that is known to have arrived", func(c *status.Channel) uint64 { return c.Saved.Arrived.Number }),
		textColumn("LSTLUWID", "The id of its batch, which is the same at both ends", func(c *status.Channel) string { return luwid(c.Saved.Arrived) }),
	),
)

// ChannelStatusFields are those of ChannelStatus and SavedChannelStatus.
var ChannelStatusFields = channelColumns.fields()

// ChannelStatus has a row for each instance of the channels that q selects, and for each that is stopped.
func (a Reports) ChannelStatus(q Query) ([]Object, error) {
	return a.listChannels(q, func(def *object.Def) []status.Channel {
		return slices.DeleteFunc(a.view().Channel(def), func(c status.Channel) bool { return c.State == channel.Inactive })
	})
}

// SavedChannelStatus has a row for each partner with which they have a position.
func (a Reports) SavedChannelStatus(q Query) ([]Object, error) {
	return a.listChannels(q, a.view().SavedChannel)
}

func (a Reports) listChannels(q Query, rowsOf func(*object.Def) []status.Channel) ([]Object, error) {
	return a.listObjects(q, ChannelStatusFields, []object.Kind{object.Channel}, func(l *listing, def *object.Def) {
		for _, c := range rowsOf(def) {
			if !c.Hidden { // the right to see it may just have been lost
				l.add(Object{Type: "CHANNEL", Name: def.Name}, channelColumns.of(&c))
			}
		}
	})
}

// pendingReset is RESETSEQ.
func (a Reports) pendingReset(def *object.Def) any {
	for _, saved := range a.m.Channels().Positions(def.ID) {
		if saved.Reset != 0 {
			return int64(saved.Reset)
		}
	}
	return "NO"
}
