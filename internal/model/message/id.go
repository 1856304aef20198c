package message

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/keelq/keelq/internal/model/codec"
)

// A message or correlation id is a string, uuid, ulong or binary on the wire. Its
// text form keeps the type, and is what Qpid JMS shows as a correlation id:
//
//	order-7                  a string is itself,
//	ID:AMQP_STRING:ID:AMQP_… unless it starts with one of these prefixes
//	ID:AMQP_UUID:0f8fad5b-d9cb-469f-a165-70867728950e
//	ID:AMQP_ULONG:42
//	ID:AMQP_BINARY:CAFE
//
// Hashes of this form are stored, so it is part of the on-disk format.
const (
	typedPrefix  = "ID:AMQP_"
	stringPrefix = typedPrefix + "STRING:"
	uuidPrefix   = typedPrefix + "UUID:"
	ulongPrefix  = typedPrefix + "ULONG:"
	binaryPrefix = typedPrefix + "BINARY:"
	// barePrefix is how JMS shows a message id that does not start with "ID:". It
	// is understood on input, and is never in the text form.
	barePrefix = typedPrefix + "NO_PREFIX:"
)

// idBufferSize holds the text of a uuid, a ulong, or 48 bytes of binary.
const idBufferSize = 128

// NewID returns the text form of a new random UUID.
func NewID() string {
	var u codec.UUID
	// This generator is ChaCha8, seeded by the operating system in each process.
	binary.LittleEndian.PutUint64(u[:8], rand.Uint64())
	binary.LittleEndian.PutUint64(u[8:], rand.Uint64())
	u[6], u[8] = u[6]&0x0f|0x40, u[8]&0x3f|0x80
	var buf [idBufferSize]byte
	return string(u.AppendTo(append(buf[:0], uuidPrefix...)))
}

// CanonicalID returns the text form of the id that Build makes of text. It
// differs from text for other spellings, such as an upper-case UUID or JMS's
// "ID:AMQP_NO_PREFIX:". Text that Build refuses, no message has; it is unchanged.
func CanonicalID(text string) string {
	if !hasTypePrefix(text) {
		return text
	}
	encoded, err := encodeID(nil, text)
	if err != nil {
		return text
	}
	d := codec.NewDecoder(encoded)
	return readID(&d).String()
}

// JMSMessageID returns how JMS shows the message id with that text form.
func JMSMessageID(id string) string {
	if strings.HasPrefix(id, "ID:") {
		return id
	}
	return barePrefix + id
}

func hasPrefix[T string | []byte](s T, prefix string) bool {
	return len(s) >= len(prefix) && string(s[:len(prefix)]) == prefix
}

func hasTypePrefix[T string | []byte](s T) bool {
	return hasPrefix(s, typedPrefix) && (hasPrefix(s, uuidPrefix) || hasPrefix(s, ulongPrefix) ||
		hasPrefix(s, binaryPrefix) || hasPrefix(s, stringPrefix) || hasPrefix(s, barePrefix))
}

// wireID is an id as decoded. The zero value is the absent id.
type wireID struct {
	prefix string // of the text form; it tells which of the others is set
	bytes  []byte
	number uint64
	uuid   codec.UUID
}

func readID(d *codec.Decoder) (id wireID) {
	switch kind := d.Peek(); {
	case kind == codec.KindUUID:
		id.prefix, id.uuid = uuidPrefix, d.UUID()
	case kind == codec.KindBinary:
		id.prefix, id.bytes = binaryPrefix, d.Binary()
	case kind == codec.KindUlong:
		id.prefix, id.number = ulongPrefix, d.Ulong()
	case kind.IsInteger(): // what a number becomes in some script clients
		n := d.Long()
		if n < 0 {
			d.Fail(errors.New("a numeric id cannot be negative"))
		}
		id.prefix, id.number = ulongPrefix, uint64(n)
	case kind == codec.KindString, kind == codec.KindSymbol, kind == codec.KindNull:
		if id.bytes = d.Text(); hasTypePrefix(id.bytes) {
			id.prefix = stringPrefix
		}
	default:
		d.Skip()
		d.Fail(fmt.Errorf("expected string, uuid, ulong or binary, found %v", kind))
	}
	return id
}

const upperHex = "0123456789ABCDEF"

func (id wireID) appendText(b []byte) []byte {
	b = append(b, id.prefix...)
	switch id.prefix {
	case uuidPrefix:
		return id.uuid.AppendTo(b)
	case ulongPrefix:
		return strconv.AppendUint(b, id.number, 10)
	case binaryPrefix:
		for _, c := range id.bytes {
			b = append(b, upperHex[c>>4], upperHex[c&15])
		}
		return b
	}
	return append(b, id.bytes...)
}

func (id wireID) String() string {
	if id.prefix == "" {
		return string(id.bytes)
	}
	var buf [idBufferSize]byte
	return string(id.appendText(buf[:0]))
}

// hash is Hash of the text form, which may be too long to build on the stack.
func (id wireID) hash() uint32 {
	switch id.prefix {
	case "":
		return Hash(id.bytes)
	case uuidPrefix, ulongPrefix:
		var buf [idBufferSize]byte
		return Hash(id.appendText(buf[:0]))
	}
	const prime = 16777619
	h := Hash(id.prefix)
	for _, c := range id.bytes {
		if id.prefix == binaryPrefix {
			h = (h ^ uint32(upperHex[c>>4])) * prime
			c = upperHex[c&15]
		}
		h = (h ^ uint32(c)) * prime
	}
	return max(h, 1)
}

// encodeID appends the wire form of an id given as text.
func encodeID(b []byte, text string) ([]byte, error) {
	if rest, ok := strings.CutPrefix(text, uuidPrefix); ok {
		u, ok := parseUUID(rest)
		if !ok {
			return nil, fmt.Errorf("%s must be followed by a UUID of 36 characters", uuidPrefix)
		}
		return codec.AppendUUID(b, u), nil
	}
	if rest, ok := strings.CutPrefix(text, ulongPrefix); ok {
		n, err := strconv.ParseUint(rest, 10, 64)
		if err != nil {
			return nil, fmt.Errorf("%s must be followed by an unsigned 64-bit number", ulongPrefix)
		}
		return codec.AppendUlong(b, n), nil
	}
	if rest, ok := strings.CutPrefix(text, binaryPrefix); ok {
		bytes, err := hex.DecodeString(rest)
		if err != nil {
			return nil, fmt.Errorf("%s must be followed by pairs of hexadecimal digits", binaryPrefix)
		}
		return codec.AppendBinary(b, bytes), nil
	}
	if rest, ok := strings.CutPrefix(text, stringPrefix); ok {
		text = rest
	} else {
		text = strings.TrimPrefix(text, barePrefix)
	}
	if !utf8.ValidString(text) {
		return nil, fmt.Errorf("it is not UTF-8; write a binary id as %s and hexadecimal digits", binaryPrefix)
	}
	return codec.AppendString(b, text), nil
}

func parseUUID(s string) (u codec.UUID, ok bool) {
	if len(s) != 36 || s[8] != '-' || s[13] != '-' || s[18] != '-' || s[23] != '-' {
		return u, false
	}
	digits := make([]byte, 0, 32)
	for _, part := range [...]string{s[:8], s[9:13], s[14:18], s[19:23], s[24:]} {
		digits = append(digits, part...)
	}
	_, err := hex.Decode(u[:], digits)
	return u, err == nil
}
