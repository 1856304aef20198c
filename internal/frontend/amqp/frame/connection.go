package frame

import (
	"math"

	"github.com/keelq/keelq/internal/model/codec"
)

// Open starts a connection.
type Open struct {
	ContainerID         string
	Hostname            string
	MaxFrameSize        uint32           // absent is read as math.MaxUint32; 0 is not sent
	ChannelMax          Optional[uint16] // absent means math.MaxUint16
	IdleTimeout         uint32           // milliseconds; 0 is none
	OutgoingLocales     []codec.Symbol
	IncomingLocales     []codec.Symbol
	OfferedCapabilities []codec.Symbol
	DesiredCapabilities []codec.Symbol
	Properties          codec.Map
}

var openType = composite("open", `container-id hostname max-frame-size channel-max idle-time-out
	outgoing-locales incoming-locales offered-capabilities desired-capabilities properties`)

// Append implements Body.
func (o *Open) Append(b []byte, channel uint16) []byte {
	b, w := beginFrame(b, TypeAMQP, channel, codec.DescOpen)
	b = codec.AppendString(w.Field(b, 0), o.ContainerID)
	b = w.string(b, 1, o.Hostname)
	b = w.uint(b, 2, o.MaxFrameSize)
	if o.ChannelMax.Set {
		b = codec.AppendUshort(w.Field(b, 3), o.ChannelMax.Value)
	}
	b = w.uint(b, 4, o.IdleTimeout)
	b = w.symbols(b, 5, o.OutgoingLocales)
	b = w.symbols(b, 6, o.IncomingLocales)
	b = w.symbols(b, 7, o.OfferedCapabilities)
	b = w.symbols(b, 8, o.DesiredCapabilities)
	return w.endFrame(w.pairs(b, 9, o.Properties))
}

func (o *Open) decode(d *codec.Decoder) {
	o.ContainerID = d.Mandatory().Str()
	o.Hostname = d.Str()
	if o.MaxFrameSize = d.Uint(); o.MaxFrameSize == 0 {
		o.MaxFrameSize = math.MaxUint32
	}
	o.ChannelMax = optionalUshort(d)
	o.IdleTimeout = d.Uint()
	o.OutgoingLocales = d.Symbols()
	o.IncomingLocales = d.Symbols()
	o.OfferedCapabilities = d.Symbols()
	o.DesiredCapabilities = d.Symbols()
	o.Properties = d.Map()
}

// Close ends a connection.
type Close struct{ Error *Error }

var closeType = composite("close", "error")

// Append implements Body.
func (c *Close) Append(b []byte, channel uint16) []byte {
	b, w := beginFrame(b, TypeAMQP, channel, codec.DescClose)
	return w.endFrame(w.error(b, 0, c.Error))
}

func (c *Close) decode(d *codec.Decoder) { c.Error = decodeError(d) }

// Begin starts a session.
type Begin struct {
	RemoteChannel       Optional[uint16] // set in a reply
	NextOutgoingID      uint32
	IncomingWindow      uint32
	OutgoingWindow      uint32
	HandleMax           Optional[uint32] // absent means math.MaxUint32
	OfferedCapabilities []codec.Symbol
	DesiredCapabilities []codec.Symbol
	Properties          codec.Map
}

var beginType = composite("begin", `remote-channel next-outgoing-id incoming-window outgoing-window
	handle-max offered-capabilities desired-capabilities properties`)

// Append implements Body.
func (s *Begin) Append(b []byte, channel uint16) []byte {
	b, w := beginFrame(b, TypeAMQP, channel, codec.DescBegin)
	if s.RemoteChannel.Set {
		b = codec.AppendUshort(w.Field(b, 0), s.RemoteChannel.Value)
	}
	b = codec.AppendUint(w.Field(b, 1), s.NextOutgoingID)
	b = codec.AppendUint(w.Field(b, 2), s.IncomingWindow)
	b = codec.AppendUint(w.Field(b, 3), s.OutgoingWindow)
	b = w.optional(b, 4, s.HandleMax)
	b = w.symbols(b, 5, s.OfferedCapabilities)
	b = w.symbols(b, 6, s.DesiredCapabilities)
	return w.endFrame(w.pairs(b, 7, s.Properties))
}

func (s *Begin) decode(d *codec.Decoder) {
	s.RemoteChannel = optionalUshort(d)
	s.NextOutgoingID = d.Mandatory().Uint()
	s.IncomingWindow = d.Mandatory().Uint()
	s.OutgoingWindow = d.Mandatory().Uint()
	s.HandleMax = optionalUint(d)
	s.OfferedCapabilities = d.Symbols()
	s.DesiredCapabilities = d.Symbols()
	s.Properties = d.Map()
}

// End ends a session.
type End struct{ Error *Error }

var endType = composite("end", "error")

// Append implements Body.
func (e *End) Append(b []byte, channel uint16) []byte {
	b, w := beginFrame(b, TypeAMQP, channel, codec.DescEnd)
	return w.endFrame(w.error(b, 0, e.Error))
}

func (e *End) decode(d *codec.Decoder) { e.Error = decodeError(d) }
