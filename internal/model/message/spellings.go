package message

import (
	"bytes"
	"encoding/hex"
	"slices"
	"strings"
	"unicode/utf8"
)

// IBM MQ's ids are all 24 bytes. Its tools write one as 48 hexadecimal digits, with
// or without "ID:", and make one of a shorter id by adding zeros. A message keeps
// its id as the sender wrote it, and the stored hashes are of that. So it is the id
// that is asked for that is widened, to each text form in which it may be stored.

// IBMIDSize is the length of IBM MQ's ids, in bytes.
const IBMIDSize = 24

// Spellings are the text forms that count as one id. Whatever compares ids uses them.
type Spellings []string

// SpellingsOf returns those of the id that text spells. The first is CanonicalID(text).
//
// A shorter id is the same as its padded form, but never as another shorter id:
// the binary ids 01 and 0100 stay apart.
func SpellingsOf(text string) Spellings {
	id := CanonicalID(text)
	s := Spellings{id}
	if full, ok := IBMID(id); ok {
		return s.withFull(full).withUnpadded(full)
	}
	short := []byte(strings.TrimPrefix(id, stringPrefix))
	if digits, ok := strings.CutPrefix(id, binaryPrefix); ok {
		short, _ = hex.DecodeString(digits)
	} else if hasPrefix(id, uuidPrefix) || hasPrefix(id, ulongPrefix) || bytes.IndexByte(short, 0) >= 0 {
		return s
	}
	var full [IBMIDSize]byte
	if copy(full[:], short) < len(short) || full == [IBMIDSize]byte{} { // all zeros is IBM's "no id"
		return s
	}
	return s.withFull(full)
}

// IBMID returns the bytes of an id, in its text form, that spells out all 24.
func IBMID(id string) (full [IBMIDSize]byte, ok bool) {
	digits, ok := strings.CutPrefix(id, binaryPrefix)
	if !ok {
		digits = strings.TrimPrefix(id, "ID:")
	}
	if len(digits) != 2*IBMIDSize {
		return full, false
	}
	_, err := hex.Decode(full[:], []byte(digits))
	return full, err == nil
}

// IDKey returns one of the Spellings of an id in its text form, and the same one for
// all that spell out its 24 bytes. Any other id is its own key.
func IDKey(id string) string {
	if full, ok := IBMID(id); ok {
		return wireID{prefix: binaryPrefix, bytes: full[:]}.String()
	}
	return id
}

func (s Spellings) withFull(full [IBMIDSize]byte) Spellings {
	lower := "ID:" + hex.EncodeToString(full[:])
	upper := strings.ToUpper(lower)
	return s.with(binaryPrefix+upper[len("ID:"):], lower, upper, lower[len("ID:"):], upper[len("ID:"):])
}

func (s Spellings) withUnpadded(full [IBMIDSize]byte) Spellings {
	short := bytes.TrimRight(full[:], "\x00")
	if len(short) == 0 {
		return s
	}
	if utf8.Valid(short) && bytes.IndexByte(short, 0) < 0 {
		s = s.with(CanonicalID(stringPrefix + string(short)))
	}
	for n := len(short); n < IBMIDSize; n++ { // the id may have ended in zeros of its own
		s = s.with(wireID{prefix: binaryPrefix, bytes: full[:n]}.String())
	}
	return s
}

func (s Spellings) with(forms ...string) Spellings {
	s = slices.Grow(s, len(forms))
	for _, form := range forms {
		if !slices.Contains(s, form) {
			s = append(s, form)
		}
	}
	return s
}

// Hashes returns the hashes that a message with this id may have.
func (s Spellings) Hashes() []uint32 {
	hashes := make([]uint32, len(s))
	for i, form := range s {
		hashes[i] = Hash(form)
	}
	return hashes
}
