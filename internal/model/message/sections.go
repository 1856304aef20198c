package message

import (
	"fmt"

	"github.com/keelq/keelq/internal/model/codec"
)

// sections holds the parts of an encoded message, each with its descriptor.
type sections struct {
	others   [codec.DescFooter - codec.DescHeader + 1][]byte // than the body's; see get
	body     []byte                                          // all its sections
	bodyKind BodyKind
	bodySize int
}

func isBody(section codec.Descriptor) bool {
	return codec.DescData <= section && section <= codec.DescValue
}

// split checks the order of the sections, but looks inside none.
func (s *sections) split(encoded []byte) error {
	var previous codec.Descriptor
	for d := codec.NewDecoder(encoded); d.More(); {
		start := d.Rest()
		section := d.Descriptor()
		repeats := section == previous && (section == codec.DescData || section == codec.DescSequence)
		switch {
		case d.Err() != nil:
		case section < codec.DescHeader || section > codec.DescFooter:
			d.Fail(fmt.Errorf("%v is not a message section", section))
		case !repeats && (section <= previous || isBody(section) && isBody(previous)):
			d.Fail(fmt.Errorf("%v cannot follow %v", section, previous))
		case isBody(section):
			s.measureBody(&d, section)
			end := len(encoded) - len(d.Rest())
			s.body = encoded[len(encoded)-len(start)-len(s.body) : end]
		default:
			d.Skip()
			s.others[section-codec.DescHeader] = d.Since(start)
		}
		if d.Err() != nil {
			return fmt.Errorf("section at byte %d: %w", len(encoded)-len(start), d.Err())
		}
		previous = section
	}
	return nil
}

// LeastSize is how long an encoded message that begins so must be, going by the length
// of its first binary or text body. It is 0 if start does not tell.
func LeastSize(start []byte) int64 {
	for d := codec.NewDecoder(start); d.More(); d.Skip() {
		if isBody(d.Descriptor()) {
			if size := d.PeekSize(); size > 0 {
				return int64(len(start)-len(d.Rest())) + size
			}
			break
		}
	}
	return 0
}

// get returns a section that is not part of the body; nil if it is absent.
func (s *sections) get(section codec.Descriptor) []byte { return s.others[section-codec.DescHeader] }

// measureBody passes one section of the body. What is inside a list or map there
// is the application's affair.
func (s *sections) measureBody(d *codec.Decoder, section codec.Descriptor) {
	switch kind := d.Peek(); {
	case section == codec.DescSequence && kind != codec.KindList:
		d.Fail(fmt.Errorf("expected list in an amqp-sequence, found %v", kind))
	case section == codec.DescData, kind == codec.KindBinary, kind == codec.KindNull:
		s.bodySize += len(d.Binary())
	case kind == codec.KindString:
		s.bodyKind, s.bodySize = Text, len(d.Text())
	default:
		s.bodyKind = Encoded
		s.bodySize += len(d.Raw())
	}
}

// open returns a Decoder at the value of a section, which reads as null if the
// section is absent.
func open(section []byte) codec.Decoder {
	d := codec.NewDecoder(section)
	if d.More() {
		d.Descriptor()
	}
	return d
}
