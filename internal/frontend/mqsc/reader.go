// Package mqsc reads, checks and runs IBM MQ's command language.
//
// The reader joins lines into a Command, the lexer splits that into terms, and
// the parser checks those against a form: one verb and object type, with its
// keywords and the function that runs it. To add a command, add a form to the
// list in forms.go; it then has syntax errors, help and completion as well.
package mqsc

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode"

	"github.com/keelq/keelq/internal/base/textfile"
)

// MaxCommandBytes bounds a line, and the lines of one command together. The
// longest definition that Dump can write fits.
const MaxCommandBytes = 512 << 10

// Command is one logical command. Only Text is needed to run it; the rest
// places a syntax error in the script.
type Command struct {
	// Text is the command with its lines joined.
	Text string `json:"text"`
	// Line is the number of its first line, from 1.
	Line   int          `json:"line,omitempty"`
	Source []SourceLine `json:"source,omitempty"`
	// Fault says why the reader could not complete the command.
	Fault string `json:"fault,omitempty"`
}

// SourceLine is a line that gave part of a command: Text, from byte Skip,
// stands in the command's text from byte Offset.
type SourceLine struct {
	Number int    `json:"number"`
	Text   string `json:"text"`
	Skip   int    `json:"skip,omitempty"`
	Offset int    `json:"offset,omitempty"`
}

// line is a line of input without its end.
type line struct {
	text string
	// skipRest is set if text is only the start of a line that is too long. It
	// discards the remainder, and returns the last non-blank byte of that.
	skipRest func() (last byte, err error)
}

// A lineSource gives the next line; continued tells that a command is open.
type lineSource func(continued bool) (line, error)

func linesOf(r io.Reader) lineSource {
	in := bufio.NewReaderSize(textfile.WithLF(textfile.NewReader(r)), MaxCommandBytes+1)
	return func(bool) (line, error) {
		b, err := in.ReadSlice('\n')
		switch b = bytes.TrimPrefix(b, []byte(textfile.Mark)); {
		case errors.Is(err, bufio.ErrBufferFull):
			last := lastNonBlank(b, 0)
			return line{string(b), func() (byte, error) { return skipLine(in, last) }}, nil
		case err == nil, errors.Is(err, io.EOF) && len(b) > 0:
			return line{text: strings.TrimSuffix(string(b), "\n")}, nil
		}
		return line{}, err
	}
}

func skipLine(in *bufio.Reader, last byte) (byte, error) {
	for {
		b, err := in.ReadSlice('\n')
		last = lastNonBlank(b, last)
		if !errors.Is(err, bufio.ErrBufferFull) {
			return last, err
		}
	}
}

func lastNonBlank(b []byte, otherwise byte) byte {
	if b = bytes.TrimSpace(b); len(b) > 0 {
		return b[len(b)-1]
	}
	return otherwise
}

// reader joins lines into commands.
type reader struct {
	source lineSource
	// echo sees each line as it is read; first marks the start of a command.
	echo   func(text string, first bool)
	number int
	// refused is the line at which a command was refused for its length. The
	// rest of that command is skipped only after the refusal has been reported.
	refused *line
}

// next returns the next command, or io.EOF.
func (r *reader) next() (Command, error) {
	if err := r.skipRefused(); err != nil {
		return Command{}, err
	}
	var j joiner
	for {
		open := j.command.Line > 0
		l, err := r.nextLine(open)
		if errors.Is(err, io.EOF) && open {
			return j.finish("the input ends where this command should continue; remove the last + or -, or add the missing lines"), nil
		}
		if err != nil {
			return Command{}, err
		}
		r.echo(j.shown(l.text), !open)
		if !open {
			j.command.Line = r.number
		}
		if j.sourceBytes += len(l.text); j.sourceBytes > MaxCommandBytes {
			r.refused = &l
			return Command{Line: j.command.Line, Fault: fmt.Sprintf("the command is longer than %d bytes; check that this is an MQSC script", MaxCommandBytes)}, nil
		}
		if j.add(r.number, l.text) {
			return j.finish(""), nil
		}
	}
}

// nextLine returns the next line that is neither blank nor a comment.
func (r *reader) nextLine(continued bool) (line, error) {
	for {
		l, err := r.source(continued)
		if err != nil {
			return line{}, err
		}
		r.number++
		comment := strings.HasPrefix(l.text, "*")
		if !comment && (l.skipRest != nil || strings.TrimSpace(l.text) != "") {
			return l, nil
		}
		r.echo(HideSecrets(l.text), false)
		if err := checkDumpFormat(l.text); err != nil {
			return line{}, err
		}
		if l.skipRest != nil {
			if _, err := l.skipRest(); err != nil {
				return line{}, err
			}
		}
	}
}

func (r *reader) skipRefused() error {
	if r.refused == nil {
		return nil
	}
	l := *r.refused
	r.refused = nil
	for {
		var err error
		last := lastNonBlank([]byte(l.text), 0)
		if l.skipRest != nil {
			last, err = l.skipRest()
		}
		if err != nil || (last != '+' && last != '-') {
			return err
		}
		if l, err = r.nextLine(true); err != nil {
			return err
		}
	}
}

// joiner builds one command.
type joiner struct {
	command     Command
	text        strings.Builder
	sourceBytes int
	quoted      bool // the text so far ends inside quotes
	skipBlanks  bool // the last line ended in +
	// No secret that begins before scanned is still open. One has been for the last secretLines lines.
	scanned, secretLines int
}

// add appends a line that is not blank, and reports whether it ends the command.
func (j *joiner) add(number int, source string) (complete bool) {
	for i, c := range source {
		if j.quoted = j.quoted != (c == '\''); c == ';' && !j.quoted {
			// Only a comment may follow, whose bytes need not be text.
			source, complete = source[:i]+strings.ToValidUTF8(strings.ReplaceAll(source[i:], "\x00", "?"), "?"), true
			break
		}
	}
	part := source
	if j.skipBlanks {
		part = strings.TrimLeftFunc(part, unicode.IsSpace)
	}
	j.command.Source = append(j.command.Source, SourceLine{number, source, len(source) - len(part), j.text.Len()})
	part = strings.TrimRightFunc(part, unicode.IsSpace)
	mark := part[len(part)-1]
	if complete = complete || (mark != '+' && mark != '-'); !complete {
		part, j.skipBlanks = part[:len(part)-1], mark == '+'
	}
	j.text.WriteString(part)
	return complete
}

func (j *joiner) finish(fault string) Command {
	j.command.Text, j.command.Fault = j.text.String(), fault
	if at := textfile.IndexNotText(j.command.Text); at >= 0 { // a fault is shown where Text ends
		j.command.Text, j.command.Fault = j.command.Text[:at], "this is "+textfile.ErrNotText.Error()
	}
	return j.command
}
