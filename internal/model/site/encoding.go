package site

import (
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"fmt"

	"github.com/keelq/keelq/internal/base/wire"
)

// The stored forms. Numbers are varints, and a part in brackets follows a byte that says whether it is there.
//
//	change        | epoch | [tenure] | [fork] |
//	history       | origin | count | epoch ... | tenure | [fork] | self | [supersession] |
//	epoch         | id | after | term |
//	tenure        | generation | time | holder | name |
//	fork          | generation | epoch's id | marks |
//	supersession  | tenure | common | marks |
//	marks         | count | queue, lane, next ... |

// Append appends the stored form.
func (c *Change) Append(b []byte) []byte {
	if b = wire.AppendBool(c.append(b), c.Tenure != nil); c.Tenure != nil {
		b = c.Tenure.append(b)
	}
	return c.Fork.append(b)
}

// ReadChange reads what Append wrote.
func ReadChange(r *wire.Reader) *Change {
	c := &Change{Epoch: readEpoch(r)}
	if r.Bool() {
		c.Tenure = new(readTenure(r))
	}
	if c.Fork = readFork(r); c.Fork != nil && c.Tenure == nil {
		r.Fail()
	}
	return c
}

// Append appends the stored form.
func (h *History) Append(b []byte) []byte {
	b = wire.AppendUvarints(b, uint64(h.Origin), uint64(len(h.Epochs)))
	for _, e := range h.Epochs {
		b = e.append(b)
	}
	b = wire.AppendUvarints(h.Fork.append(h.Tenure.append(b)), uint64(h.Self))
	s := h.Superseded
	if b = wire.AppendBool(b, s != nil); s != nil {
		b = binary.AppendVarint(appendMarks(wire.AppendUvarints(s.By.append(b), s.Common), s.Marks), s.Defined)
	}
	return b
}

// ReadHistory reads what Append wrote.
func ReadHistory(r *wire.Reader) *History {
	h := &History{Origin: ID(r.Uvarint())}
	for range r.Count(3) {
		h.Epochs = append(h.Epochs, readEpoch(r))
	}
	h.Tenure, h.Fork, h.Self = readTenure(r), readFork(r), ID(r.Uvarint())
	if r.Bool() {
		h.Superseded = &Supersession{readTenure(r), r.Uvarint(), readMarks(r), r.Varint()}
	}
	return h
}

// MarshalText is the stored form, for a greeting in JSON.
func (h *History) MarshalText() ([]byte, error) {
	return base64.StdEncoding.AppendEncode(nil, h.Append(nil)), nil
}

// UnmarshalText reads what MarshalText wrote.
func (h *History) UnmarshalText(text []byte) error {
	b, err := base64.StdEncoding.AppendDecode(nil, text)
	r := wire.NewReader(b)
	*h = *ReadHistory(&r)
	return cmp.Or(err, r.End())
}

func (e Epoch) append(b []byte) []byte { return wire.AppendUvarints(b, uint64(e.ID), e.After, e.Term) }

func readEpoch(r *wire.Reader) Epoch { return Epoch{ID(r.Uvarint()), r.Uvarint(), r.Uvarint()} }

func (t Tenure) append(b []byte) []byte {
	return wire.AppendBytes(wire.AppendUvarints(b, t.Generation, uint64(t.Time), uint64(t.Holder)), t.Name)
}

func readTenure(r *wire.Reader) Tenure {
	return Tenure{r.Uvarint(), int64(r.Uvarint()), ID(r.Uvarint()), r.Text()}
}

func (f *Fork) append(b []byte) []byte {
	if b = wire.AppendBool(b, f != nil); f == nil {
		return b
	}
	return binary.AppendVarint(appendMarks(wire.AppendUvarints(b, f.Generation, uint64(f.Epoch)), f.Marks), f.Defined)
}

func readFork(r *wire.Reader) *Fork {
	if !r.Bool() {
		return nil
	}
	return &Fork{r.Uvarint(), ID(r.Uvarint()), readMarks(r), r.Varint()}
}

func appendMarks(b []byte, marks []Mark) []byte {
	b = wire.AppendUvarints(b, uint64(len(marks)))
	for _, m := range marks {
		b = wire.AppendUvarints(b, m.Queue, uint64(m.Lane), m.Next)
	}
	return b
}

func readMarks(r *wire.Reader) (marks []Mark) {
	for range r.Count(3) {
		marks = append(marks, Mark{r.Uvarint(), uint8(r.Uvarint()), r.Uvarint()})
	}
	return marks
}

// String describes the entry in a line.
func (c *Change) String() string {
	text := fmt.Sprintf("epoch %x follows entry %d", uint64(c.ID), c.After)
	switch {
	case c.Fork != nil:
		return fmt.Sprintf("%s; %q is promoted without its source", text, c.Tenure.Name)
	case c.Promotes():
		return fmt.Sprintf("%s; the source hands over to %q", text, c.Tenure.Name)
	}
	return text
}
