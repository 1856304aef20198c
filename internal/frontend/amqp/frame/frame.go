// Package frame is AMQP 1.0's framing and the types that frames carry, for
// servers and clients alike.
//
//	| size 4 | data offset 1 | type 1 | channel 2 | extended header | performative | payload |
//
// A Reader cuts a stream into frames and a Parser decodes them. Every Body
// appends itself as a whole frame. Transfers, flows and dispositions are read
// and written without allocating.
//
// The zero value of a field is the standard's default, except where its comment
// says otherwise. Maps may hold what codec.AppendAny takes; anything else is a
// bug in the caller, and panics.
package frame

import (
	"encoding/binary"
	"fmt"

	"github.com/keelq/keelq/internal/model/codec"
)

const (
	// HeaderSize is the size of a frame's fixed header, and of a protocol header.
	HeaderSize = 8
	// MinMaxSize is the frame size that every peer must accept.
	MinMaxSize = 512
)

// ProtocolHeader is what each side sends before the frames of a protocol layer.
type ProtocolHeader [HeaderSize]byte

// The protocol headers of AMQP 1.0.
var (
	HeaderAMQP = ProtocolHeader{'A', 'M', 'Q', 'P', 0, 1, 0, 0}
	HeaderTLS  = ProtocolHeader{'A', 'M', 'Q', 'P', 2, 1, 0, 0}
	HeaderSASL = ProtocolHeader{'A', 'M', 'Q', 'P', 3, 1, 0, 0}
	// HeaderChannel is keelq's own. It takes the place of HeaderAMQP between two queue managers.
	HeaderChannel = ProtocolHeader{'K', 'E', 'E', 'L', 'Q', 'C', 'H', 'L'}
)

// Append appends h.
func (h ProtocolHeader) Append(b []byte) []byte { return append(b, h[:]...) }

// Type is the protocol layer of a frame.
type Type uint8

// The frame types.
const (
	TypeAMQP Type = 0
	TypeSASL Type = 1
)

// Frame is a frame that has not been decoded.
type Frame struct {
	Type    Type
	Channel uint16
	Body    []byte // empty in a heartbeat
}

// Body is a pointer to a performative or to one of the SASL types.
type Body interface {
	// Append appends a whole frame. SASL frames ignore the channel.
	Append(b []byte, channel uint16) []byte
	// decode reads the fields, once the parser has entered their list.
	decode(d *codec.Decoder)
}

// AppendHeartbeat appends an empty frame.
func AppendHeartbeat(b []byte) []byte { return append(b, 0, 0, 0, HeaderSize, 2, byte(TypeAMQP), 0, 0) }

// Parser decodes frames. Its zero value is ready for use.
type Parser struct {
	d           codec.Decoder
	transfer    Transfer
	flow        Flow
	disposition Disposition
}

// Parse decodes f. The Body is nil for a heartbeat, and an error is an *Error.
//
// A *Transfer, *Flow or *Disposition is overwritten by the next call, and its
// byte slices point into f.Body. Every other Body is the caller's to keep.
func (p *Parser) Parse(f Frame) (Body, error) {
	if len(f.Body) == 0 {
		return nil, nil
	}
	p.d = codec.NewDecoder(f.Body)
	d := &p.d
	descriptor := d.Descriptor()
	body, names := p.bodyFor(f.Type, descriptor)
	if body == nil {
		d.Fail(fmt.Errorf("%v does not belong in a frame of type %d", descriptor, f.Type))
	} else {
		outer := d.EnterList()
		body.decode(d)
		d.LeaveComposite(outer, names)
	}
	if descriptor == codec.DescTransfer {
		p.transfer.Payload = d.Rest()
	} else if d.More() {
		d.Fail(fmt.Errorf("%d stray bytes follow %v", len(d.Rest()), descriptor))
	}
	if d.Err() != nil {
		return nil, Errorf(DecodeError, "malformed frame on channel %d: %v", f.Channel, d.Err())
	}
	return body, nil
}

func (p *Parser) bodyFor(t Type, descriptor codec.Descriptor) (Body, *codec.Composite) {
	if t == TypeSASL {
		return saslBodyFor(descriptor)
	}
	switch descriptor {
	case codec.DescTransfer:
		return &p.transfer, transferType
	case codec.DescFlow:
		return &p.flow, flowType
	case codec.DescDisposition:
		return &p.disposition, dispositionType
	case codec.DescOpen:
		return new(Open), openType
	case codec.DescBegin:
		return new(Begin), beginType
	case codec.DescAttach:
		return new(Attach), attachType
	case codec.DescDetach:
		return new(Detach), detachType
	case codec.DescEnd:
		return new(End), endType
	case codec.DescClose:
		return new(Close), closeType
	}
	return nil, nil
}

// frameWriter writes a frame's header around the fields of its body.
type frameWriter struct {
	fieldWriter
	start int
}

func beginFrame(b []byte, t Type, channel uint16, d codec.Descriptor) ([]byte, frameWriter) {
	start := len(b)
	b, w := beginFields(append(b, 0, 0, 0, 0, 2, byte(t), byte(channel>>8), byte(channel)), d)
	return b, frameWriter{w, start}
}

func (w *frameWriter) endFrame(b []byte) []byte { return setSize(w.End(b), w.start) }

func setSize(b []byte, start int) []byte {
	binary.BigEndian.PutUint32(b[start:], uint32(len(b)-start))
	return b
}
