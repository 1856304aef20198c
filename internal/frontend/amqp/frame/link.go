package frame

import "github.com/keelq/keelq/internal/model/codec"

// Role is an end of a link.
type Role bool

// The roles.
const (
	Sender   Role = false
	Receiver Role = true
)

// SenderSettleMode says whether deliveries are sent settled. Its zero value is
// not the standard's default: an absent mode is read as SenderMixed.
type SenderSettleMode uint8

// The sender's settle modes.
const (
	SenderUnsettled SenderSettleMode = iota
	SenderSettled
	SenderMixed
)

// ReceiverSettleMode says whether the receiver settles before the sender does.
type ReceiverSettleMode uint8

// The receiver's settle modes.
const (
	ReceiverFirst ReceiverSettleMode = iota
	ReceiverSecond
)

// Attach starts a link.
type Attach struct {
	Name                 string
	Handle               uint32
	Role                 Role
	SenderSettleMode     SenderSettleMode
	ReceiverSettleMode   ReceiverSettleMode
	Source               *Source
	Target               *Target
	Coordinator          *Coordinator // in place of Target
	Unsettled            codec.Map
	IncompleteUnsettled  bool
	InitialDeliveryCount uint32 // always sent by a Sender
	MaxMessageSize       uint64 // 0 is no limit
	OfferedCapabilities  []codec.Symbol
	DesiredCapabilities  []codec.Symbol
	Properties           codec.Map
}

var attachType = composite("attach", `name handle role snd-settle-mode rcv-settle-mode source target
	unsettled incomplete-unsettled initial-delivery-count max-message-size
	offered-capabilities desired-capabilities properties`)

// Append implements Body.
func (a *Attach) Append(b []byte, channel uint16) []byte {
	b, w := beginFrame(b, TypeAMQP, channel, codec.DescAttach)
	b = codec.AppendString(w.Field(b, 0), a.Name)
	b = codec.AppendUint(w.Field(b, 1), a.Handle)
	b = codec.AppendBool(w.Field(b, 2), bool(a.Role))
	b = codec.AppendUbyte(w.Field(b, 3), uint8(a.SenderSettleMode))
	b = codec.AppendUbyte(w.Field(b, 4), uint8(a.ReceiverSettleMode))
	if a.Source != nil {
		b = a.Source.append(w.Field(b, 5))
	}
	if a.Coordinator != nil {
		b = a.Coordinator.append(w.Field(b, 6))
	} else if a.Target != nil {
		b = a.Target.append(w.Field(b, 6))
	}
	b = w.pairs(b, 7, a.Unsettled)
	b = w.flag(b, 8, a.IncompleteUnsettled)
	if a.Role == Sender {
		b = codec.AppendUint(w.Field(b, 9), a.InitialDeliveryCount)
	}
	if a.MaxMessageSize != 0 {
		b = codec.AppendUlong(w.Field(b, 10), a.MaxMessageSize)
	}
	b = w.symbols(b, 11, a.OfferedCapabilities)
	b = w.symbols(b, 12, a.DesiredCapabilities)
	return w.endFrame(w.pairs(b, 13, a.Properties))
}

func (a *Attach) decode(d *codec.Decoder) {
	a.Name = d.Mandatory().Str()
	a.Handle = d.Mandatory().Uint()
	a.Role = Role(d.Mandatory().Bool())
	a.SenderSettleMode = SenderMixed
	if !d.Null() {
		a.SenderSettleMode = choice(d, SenderMixed)
	}
	a.ReceiverSettleMode = choice(d, ReceiverSecond)
	if present(d, codec.DescSource) {
		a.Source = decodeSource(d)
	}
	if !d.Null() {
		switch got := d.Descriptor(); got {
		case codec.DescTarget:
			a.Target = decodeTarget(d)
		case codec.DescCoordinator:
			a.Coordinator = decodeCoordinator(d)
		default:
			unexpected(d, got, "a target or a coordinator")
		}
	}
	a.Unsettled = d.Map()
	a.IncompleteUnsettled = d.Bool()
	a.InitialDeliveryCount = d.Uint()
	a.MaxMessageSize = d.Ulong()
	a.OfferedCapabilities = d.Symbols()
	a.DesiredCapabilities = d.Symbols()
	a.Properties = d.Map()
}

// Detach ends a link.
type Detach struct {
	Handle uint32
	Closed bool
	Error  *Error
}

var detachType = composite("detach", "handle closed error")

// Append implements Body.
func (t *Detach) Append(b []byte, channel uint16) []byte {
	b, w := beginFrame(b, TypeAMQP, channel, codec.DescDetach)
	b = codec.AppendUint(w.Field(b, 0), t.Handle)
	b = w.flag(b, 1, t.Closed)
	return w.endFrame(w.error(b, 2, t.Error))
}

func (t *Detach) decode(d *codec.Decoder) {
	*t = Detach{Handle: d.Mandatory().Uint(), Closed: d.Bool(), Error: decodeError(d)}
}

// Flow gives a session's windows and, if it has a Handle, a link's credit.
type Flow struct {
	NextIncomingID Optional[uint32]
	IncomingWindow uint32
	NextOutgoingID uint32
	OutgoingWindow uint32
	Handle         Optional[uint32]
	DeliveryCount  Optional[uint32]
	LinkCredit     Optional[uint32]
	Available      Optional[uint32]
	Drain          bool
	Echo           bool
	Properties     codec.Map
}

var flowType = composite("flow", `next-incoming-id incoming-window next-outgoing-id outgoing-window
	handle delivery-count link-credit available drain echo properties`)

// Append implements Body.
func (f *Flow) Append(b []byte, channel uint16) []byte {
	b, w := beginFrame(b, TypeAMQP, channel, codec.DescFlow)
	b = w.optional(b, 0, f.NextIncomingID)
	b = codec.AppendUint(w.Field(b, 1), f.IncomingWindow)
	b = codec.AppendUint(w.Field(b, 2), f.NextOutgoingID)
	b = codec.AppendUint(w.Field(b, 3), f.OutgoingWindow)
	b = w.optional(b, 4, f.Handle)
	b = w.optional(b, 5, f.DeliveryCount)
	b = w.optional(b, 6, f.LinkCredit)
	b = w.optional(b, 7, f.Available)
	b = w.flag(b, 8, f.Drain)
	b = w.flag(b, 9, f.Echo)
	return w.endFrame(w.pairs(b, 10, f.Properties))
}

func (f *Flow) decode(d *codec.Decoder) {
	f.NextIncomingID = optionalUint(d)
	f.IncomingWindow = d.Mandatory().Uint()
	f.NextOutgoingID = d.Mandatory().Uint()
	f.OutgoingWindow = d.Mandatory().Uint()
	f.Handle = optionalUint(d)
	f.DeliveryCount = optionalUint(d)
	f.LinkCredit = optionalUint(d)
	f.Available = optionalUint(d)
	f.Drain = d.Bool()
	f.Echo = d.Bool()
	f.Properties = d.Map()
}
