package msgfile

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"unicode/utf8"

	"github.com/keelq/keelq/internal/model/codec"
	"github.com/keelq/keelq/internal/model/message"
)

// exactEncoding is the sender's own bytes, where the fields would be encoded
// otherwise: in another order or width, or without a footer. Either the content
// is Before, the body and After, or it is Whole.
//
// It is used only while it agrees with the fields, so that an edit of the file wins.
type exactEncoding struct {
	Before []byte `json:"before,omitempty"`
	After  []byte `json:"after,omitempty"`
	Whole  []byte `json:"whole,omitempty"`
	// Shown marks a message that Build refuses, and whose fields are shown all the same.
	// A file without the mark has such a message's properties and annotations only here.
	Shown bool `json:"shown,omitempty"`
}

// exactEncodingOf returns nil if fields, from which Rebuild made built, are all there is to m.
func exactEncodingOf(m *message.Message, fields *message.Fields, built []byte) *exactEncoding {
	e := &exactEncoding{Whole: m.Content, Shown: !buildable(*fields)}
	if !e.Shown && bytes.Equal(built, m.Content) {
		return nil
	}
	if at := bytes.LastIndex(m.Content, fields.Body); at >= 0 {
		e.Before, e.After, e.Whole = m.Content[:at], m.Content[at+len(fields.Body):], nil
	}
	return e
}

// buildable says whether Build takes f. It spares itself a copy of the body.
func buildable(f message.Fields) bool {
	body, kind := f.Body, f.BodyKind
	f.Body, f.BodyKind = nil, message.Data
	_, err := message.Build(&f)
	return err == nil && (kind != message.Text || utf8.Valid(body))
}

// showable returns f without the names and fields that JSON cannot hold, because a
// client sent them in something other than UTF-8, and says which fields those are.
func showable(f message.Fields) (shown message.Fields, hidden []string) {
	for _, field := range []struct {
		name string
		text *string
	}{
		{"id", &f.ID}, {"correlationId", &f.CorrelationID}, {"groupId", &f.GroupID}, {"replyTo", &f.ReplyTo}, {"replyToGroupId", &f.ReplyToGroupID},
		{"to", &f.To}, {"subject", &f.Subject}, {"contentType", &f.ContentType}, {"contentEncoding", &f.ContentEncoding},
	} {
		if !utf8.ValidString(*field.text) {
			*field.text, hidden = "", append(hidden, field.name)
		}
	}
	for _, named := range []*map[string]any{&f.Properties, &f.Annotations} {
		*named = maps.Clone(*named)
		maps.DeleteFunc(*named, func(name string, _ any) bool { return !utf8.ValidString(name) })
	}
	if f.BodyKind == message.Text && !utf8.Valid(f.Body) {
		f.BodyKind = message.Data
	}
	return f, hidden
}

// original returns the message in its exact encoding, if that would be shown with
// the fields that built the given content.
func (e *exactEncoding) original(body, built []byte) (message.Message, bool) {
	content := e.Whole
	if content == nil {
		content = slices.Concat(e.Before, body, e.After)
	}
	m, err := message.Received(content, 0)
	if err != nil {
		return m, false
	}
	all, err := m.Fields()
	if err != nil {
		return m, false
	}
	shown, _ := showable(all)
	views := []message.Fields{shown}
	if !e.Shown && !buildable(all) {
		shown.Properties, shown.Annotations = nil, nil
		views = append(views, shown, message.Fields{Body: shown.Body, BodyKind: shown.BodyKind})
	}
	return m, slices.ContainsFunc(views, func(f message.Fields) bool {
		again, err := message.Rebuild(&f)
		return err == nil && bytes.Equal(again.Content, built)
	})
}

// unshown names what is only in e, and would be lost by building the message from its
// fields. It looks at no body, since that may be what was edited.
func (e *exactEncoding) unshown() (names []string) {
	content, headSize, hasFooter := slices.Concat(e.Whole, e.Before), 0, len(e.After) > 0
	for d := codec.NewDecoder(content); d.More(); {
		section := d.Descriptor()
		hasFooter = hasFooter || section == codec.DescFooter
		value := d.Raw()
		if d.Err() != nil || section >= codec.DescData {
			continue
		}
		headSize = len(content) - len(d.Rest())
		if noun := keyNouns[section]; noun != "" {
			names = append(names, unshownKeys(noun, value)...)
		}
	}
	if head, err := message.Received(content[:headSize], 0); err == nil {
		all, _ := head.Fields() // what was received can be decoded
		_, hidden := showable(all)
		if names = append(names, hidden...); len(names) == 0 && !e.Shown && !buildable(all) {
			names = append(names, "properties and annotations")
		}
	}
	if hasFooter {
		names = append(names, "footer")
	}
	return names
}

var keyNouns = map[codec.Descriptor]string{codec.DescMessageAnnotations: "annotation", codec.DescApplicationProperties: "property"}

// unshownKeys names the entries of a map for which a JSON object has no key.
func unshownKeys(noun string, encoded []byte) (names []string) {
	d, seen := codec.NewDecoder(encoded), map[string]bool{}
	for _, entry := range d.Map() {
		_, numeric := entry.Key.(uint64)
		key := fmt.Sprint(entry.Key)
		switch {
		case numeric:
			names = append(names, noun+" "+key)
		case !utf8.ValidString(key):
			names = append(names, fmt.Sprintf("%s %.60q", noun, key))
		case seen[key]:
			names = append(names, fmt.Sprintf("second %s %.60q", noun, key))
		default:
			seen[key] = true
		}
	}
	return names
}
