package msgfile

import (
	"bytes"
	"unicode/utf8"

	"github.com/keelq/keelq/internal/model/message"
)

// EncodeJSON returns one message as JSON Lines has it, with at most maxBody bytes
// of its body.
func EncodeJSON(m *message.Message, remarks Remarks, maxBody int) (encoded []byte, truncated bool, err error) {
	d, err := draftOf(m)
	if err != nil {
		return nil, false, err
	}
	if truncated = len(d.Body) > maxBody; truncated {
		// Text is cut between characters.
		for back := 1; back < utf8.UTFMax && maxBody > 0 && !utf8.RuneStart(d.Body[maxBody]); back++ {
			maxBody--
		}
		d.Body, d.exact = d.Body[:maxBody], nil
	}
	var b bytes.Buffer
	err = writeJSON(&b, d, "", remarks)
	return b.Bytes(), truncated, err
}

// DecodeJSON reads one message of JSON Lines, which here may span lines. A message
// that has no id is given one, unless it comes with its exact encoding.
func DecodeJSON(encoded []byte) (message.Message, error) {
	d, err := parseJSON(encoded)
	if err != nil {
		return message.Message{}, err
	}
	if d.ID == "" && d.exact == nil {
		d.ID = message.NewID()
	}
	return d.message()
}
