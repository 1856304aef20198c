package msgfile

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"
	"unicode/utf8"
)

// dumpReader reads a dmpmqmsg or qload file.
type dumpReader struct {
	lines *lineReader
	limit int // of a body

	start      int  // the line on which the latest message starts
	recognized bool // a header or a message was seen
	ours       bool // keelq wrote the header
}

// dumped is a message as far as it has been read.
type dumped struct {
	ours       *record // the comment in front of it, if keelq wrote it
	descriptor descriptor
	body       []byte
	hasBody    bool
}

func hasPrefix(line []byte, prefix string) bool { return bytes.HasPrefix(line, []byte(prefix)) }

// kindOf returns a line's letter, or 0 if it does not start with a lone one.
func kindOf(line []byte) byte {
	if line[0] == '*' || len(line) == 1 || line[1] == ' ' || line[1] == '\t' {
		return line[0]
	}
	return 0
}

func (r *dumpReader) next() (*draft, error) {
	m, err := r.begin()
	if err != nil {
		return nil, err
	}
	for {
		line, err := r.lines.next()
		switch {
		case errors.Is(err, io.EOF):
			return r.finishUnmarked(m)
		case err != nil:
			return nil, err
		case hasPrefix(line, messageEnd) && m.ours != nil:
			return r.finishOurs(m, line)
		case hasPrefix(line, messageStart), isHeader(line), m.hasBody && (kindOf(line) == 'A' || kindOf(line) == 'N'):
			r.lines.again = true
			return r.finishUnmarked(m)
		case m.ours != nil && !r.lines.ended:
			return nil, r.cutShort()
		case r.lines.text.Marked() && kindOf(line) != '*' && !utf8.Valid(line):
			// Without a mark, S and T lines may be in the body's own character set.
			return nil, errNotText
		}
		if err := m.take(line); err != nil {
			return nil, err
		}
		if len(m.body) > r.limit {
			return nil, bodyTooBig(r.limit)
		}
	}
}

func isHeader(line []byte) bool { return hasPrefix(line, "* DMPMQMSG") || hasPrefix(line, "* QLOAD") }

// begin passes the comments in front of a message.
func (r *dumpReader) begin() (*dumped, error) {
	for {
		line, err := r.lines.next()
		if errors.Is(err, io.EOF) && !r.recognized {
			return nil, errNotMessages
		} else if err != nil {
			return nil, err
		}
		if isHeader(line) {
			r.recognized, r.ours = true, hasPrefix(line, ourHeader)
			var version int
			_, _ = fmt.Sscanf(string(line), ourHeader+"%d", &version) // IBM's has none of ours
			if err := checkVersion(version); err != nil {
				return nil, err
			}
		}
		m := &dumped{descriptor: descriptor{}}
		switch kind := kindOf(line); {
		case r.ours && !r.lines.ended && (hasPrefix(line, messageStart) || strings.HasPrefix(messageStart, string(line))):
			r.start = r.lines.number
			return nil, r.cutShort()
		case hasPrefix(line, messageStart):
			r.start, r.recognized = r.lines.number, true
			m.ours, err = r.readComment(line[len(messageStart):])
			return m, err
		case kind == '*':
			continue
		case kind == 'A':
			err = m.take(line)
		case kind != 'N' && !r.recognized:
			return nil, unlessNotText(line, errNotMessages)
		case kind != 'N':
			return nil, fmt.Errorf("%.40q is outside a message; a message starts with an A or N line", line)
		}
		r.start, r.recognized = r.lines.number, true
		return m, err
	}
}

// readComment reads our comment in front of a message, of which part is the first line.
func (r *dumpReader) readComment(part []byte) (*record, error) {
	var comment []byte
	for {
		text, more := bytes.CutSuffix(bytes.TrimRight(part, indentation), []byte(goesOn))
		if comment = append(comment, text...); !more {
			ours := &record{}
			return ours, ours.decode(comment)
		}
		if len(comment) > r.lines.limit {
			return nil, fmt.Errorf("the comment is longer than the limit of %d bytes; check that this is a message file", r.lines.limit)
		}
		line, err := r.lines.next()
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		if part, more = bytes.CutPrefix(line, []byte(messageMore)); !more || !r.lines.ended {
			return nil, r.cutShort()
		}
	}
}

func (r *dumpReader) cutShort() error {
	return fmt.Errorf("the message that starts on line %d is incomplete: the file was cut short, or its lines were altered; export or copy it again", r.start)
}

// finishUnmarked ends a message where the next one starts, or the file ends.
func (r *dumpReader) finishUnmarked(m *dumped) (*draft, error) {
	if m.ours != nil || !m.hasBody {
		return nil, r.cutShort()
	}
	d, err := m.descriptor.draft(m.body, time.Now().UnixMilli())
	return d, r.inMessage(err)
}

func (r *dumpReader) finishOurs(m *dumped, line []byte) (*draft, error) {
	if want := endLine(len(m.body)); string(bytes.TrimSpace(line)) != want {
		if !r.lines.ended && strings.HasPrefix(want, string(line)) {
			return nil, r.cutShort()
		}
		return nil, fmt.Errorf("the message that starts on line %d does not have the size given here; if you changed its body on purpose, make this line %q", r.start, want)
	}
	d, err := m.ours.draft()
	if err == nil {
		// An attribute that is not as it was written has been edited, and wins.
		d.Body = m.body
		err = m.descriptor.apply(d, describe(d, int64(m.ours.Exported)), time.Now().UnixMilli())
	}
	return d, r.inMessage(err)
}

func (r *dumpReader) inMessage(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("in the message that starts on line %d, %w", r.start, err)
}

func (m *dumped) take(line []byte) (err error) {
	rest := line[min(2, len(line)):]
	switch kindOf(line) {
	case '*':
		return nil
	case 'A':
		return m.takeAttribute(rest)
	case 'X':
		m.body, err = appendHexLine(m.body, rest)
	case 'S':
		m.body, err = appendStringLine(m.body, rest)
	case 'T':
		m.body = append(append(m.body, rest...), '\n')
	default:
		return fmt.Errorf("%.40q is not a line of a message; those start with A, X, S or T and a blank, and a comment starts with *", line)
	}
	m.hasBody = true
	return err
}

func (m *dumped) takeAttribute(text []byte) (err error) {
	tag, value, _ := strings.Cut(strings.TrimLeft(strings.ReplaceAll(string(text), "\t", " "), " "), " ")
	a, ok := attributeTagged(strings.ToUpper(tag))
	if !ok {
		return fmt.Errorf("%.20q is not an attribute of the message descriptor; correct or remove the line", tag)
	}
	if _, seen := m.descriptor[a.tag]; seen {
		return fmt.Errorf("%s comes twice before a body; remove one, or give the earlier message its X, S or T line", a.tag)
	}
	m.descriptor[a.tag], err = a.parse(value)
	return err
}

// appendHexLine ignores the printable column that may follow in angle brackets.
func appendHexLine(body, text []byte) ([]byte, error) {
	digits, _, _ := bytes.Cut(text, []byte("<"))
	body, err := hex.AppendDecode(body, bytes.Trim(digits, indentation))
	if err != nil {
		return nil, errors.New("an X line holds pairs of hexadecimal digits; correct it, or check whether the file was cut short")
	}
	return body, nil
}

// appendStringLine reads text in double quotes, where ~ escapes a quote or a ~.
func appendStringLine(body, text []byte) ([]byte, error) {
	text = bytes.Trim(text, indentation)
	if !hasPrefix(text, `"`) {
		return append(body, text...), nil
	}
	for i := 1; i < len(text); i++ {
		switch c := text[i]; {
		case c == '"' && i == len(text)-1:
			return body, nil
		case c == '~' && i+1 < len(text) && (text[i+1] == '"' || text[i+1] == '~'):
			i++
		case c == '"' || c == '~':
			return nil, fmt.Errorf("an S line has a bare %c inside its quotes; write ~%[1]c", c)
		}
		body = append(body, text[i])
	}
	return nil, errors.New("an S line lacks its closing quote; add it, or check whether the file was cut short")
}
