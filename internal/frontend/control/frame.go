// Package control is how commands reach a running queue manager: a socket that only
// its owner can open, or a tunnel through the HTTP port, and the calls that those carry.
//
// A connection carries one call at a time. Each call is an Op, defined in a file
// of its own with its parameters, its result and both of its sides.
package control

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/base/wire"
	"github.com/keelq/keelq/internal/model/message"
)

// protocolVersion changes only with the framing, since an upgrade stops a queue manager
// with the next release's command. A call that changes its meaning takes a new name.
const protocolVersion = 1

// A connection is a sequence of frames in each direction.
//
//	| kind 1 | length 4, little-endian | payload |
//
// The client sends a hello and the server a result or an error. Then, for each
// call, the client sends a call frame, either side may send values and messages,
// and the server ends with a result or an error. The server skips what is still
// on its way from a call that has ended.
type kind byte

const (
	kindHello   kind = iota + 1 // JSON
	kindCall                    // JSON
	kindValue                   // JSON, of a type that the call defines
	kindMessage                 // see appendMessageHead
	kindEnd                     // the client has no more to send, or wants no more
	kindResult                  // JSON
	kindError                   // JSON
)

const (
	headerSize = 5
	// maxFrame has room for the largest message.
	maxFrame   = 128 << 20
	bufferSize = 64 << 10
)

type hello struct {
	Version     int    `json:"version"`
	Application string `json:"application"`
	PID         int    `json:"pid"`
}

// Welcome is the answer to a hello. The first release left it empty.
type Welcome struct {
	QMgr string `json:"qmgr"`
}

type request struct {
	Name   string          `json:"name"`
	Params json.RawMessage `json:"params"`
}

// failure is an error as it crosses the socket.
type failure struct {
	Reason      reason.Code `json:"reason,omitempty"`
	Text        string      `json:"text"`
	StartOrStop bool        `json:"startOrStop,omitempty"` // see home.StartOrStop
}

func (f *failure) Error() string { return f.Text }

func (f *failure) Unwrap() error {
	if f.Reason == 0 {
		return nil
	}
	return f.Reason
}

var errProtocol = errors.New("the other side broke the protocol of commands; use the same keelq for commands as for the queue manager")

type frame struct {
	kind    kind
	payload []byte
}

func readHeader(r *bufio.Reader) (kind, int, error) {
	header, err := r.Peek(headerSize)
	if err != nil {
		return 0, 0, err
	}
	k, size := kind(header[0]), binary.LittleEndian.Uint32(header[1:])
	if k < kindHello || k > kindError || size > maxFrame {
		return 0, 0, errProtocol
	}
	_, _ = r.Discard(headerSize) // peeked above
	return k, int(size), nil
}

// readFrame allocates each payload, so that a message can keep it.
func readFrame(r *bufio.Reader) (frame, error) {
	k, size, err := readHeader(r)
	if err != nil {
		return frame{}, err
	}
	f := frame{k, make([]byte, size)}
	_, err = io.ReadFull(r, f.payload)
	return f, err
}

func (f frame) decode(v any) error {
	if err := json.Unmarshal(f.payload, v); err != nil {
		return fmt.Errorf("%w: %w", errProtocol, err)
	}
	return nil
}

// writeFrame's payload is head and then rest.
func writeFrame(w *bufio.Writer, k kind, head, rest []byte) error {
	size := len(head) + len(rest)
	if size > maxFrame {
		return reason.ResourceProblem.Errorf("%d bytes are more than the %d that a command's connection carries at once; ask for less", size, maxFrame)
	}
	// A bufio.Writer keeps its first error, so the last write reports it.
	_, _ = w.Write(binary.LittleEndian.AppendUint32(append(w.AvailableBuffer(), byte(k)), uint32(size)))
	_, _ = w.Write(head)
	_, err := w.Write(rest)
	return err
}

func writeJSON(w *bufio.Writer, k kind, v any) error {
	payload, err := json.Marshal(v)
	if err != nil {
		return err
	}
	if err := writeFrame(w, k, payload, nil); err != nil {
		return err
	}
	return w.Flush()
}

// Delivery is a message with the number of its earlier deliveries that failed.
type Delivery struct {
	message.Message
	Backouts uint32
	Handle   string
	// HeldUntil is when a browsed message is due again, in Unix milliseconds; 0 unless it is held back.
	HeldUntil int64
}

// The flags of a message's head.
const flagRedelivered, flagHeld = 1, 2

// appendMessageHead appends all but the content. Persistence and priority go
// apart, since the stored form of Meta cannot leave them to the queue.
//
//	| persistence 1 | priority 1 | backouts uvarint | flags 1 | [held until] | handle | meta | content |
func appendMessageHead(b []byte, d *Delivery) []byte {
	meta := d.Meta
	b = binary.AppendUvarint(append(b, byte(meta.Persistence), meta.Priority), uint64(d.Backouts))
	if b = append(b, 0); meta.Redelivered {
		b[len(b)-1] = flagRedelivered
	}
	if d.HeldUntil != 0 {
		b[len(b)-1] |= flagHeld
		b = binary.AppendVarint(b, d.HeldUntil)
	}
	b = append(binary.AppendUvarint(b, uint64(len(d.Handle))), d.Handle...)
	meta.Priority = 0
	return meta.Append(b)
}

func decodeMessage(payload []byte) (Delivery, error) {
	r := wire.NewReader(payload)
	persistence, priority := message.Persistence(r.Byte()), r.Byte()
	d := Delivery{Backouts: uint32(r.Uvarint())}
	flags := r.Byte()
	if flags&flagHeld != 0 {
		d.HeldUntil = r.Varint()
	}
	d.Handle = string(r.Take(r.Uvarint()))
	d.Meta = message.ReadMeta(&r)
	d.Persistence, d.Priority, d.Redelivered = persistence, priority, flags&flagRedelivered != 0
	d.Content = r.Take(uint64(r.Len()))
	if r.Err() != nil || persistence > message.NonPersistent {
		return Delivery{}, errProtocol
	}
	return d, nil
}
