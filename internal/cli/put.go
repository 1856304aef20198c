package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/base/textfile"
	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/model/message"
)

// maxBodyBytes is the highest MAXMSGL. No more than this is read into memory.
const maxBodyBytes = 100 << 20

type putOptions struct {
	file          string
	fields        message.Fields
	properties    []string
	priority      uint8
	expiry, delay time.Duration
	nonPersistent bool
	text          bool
	marked        atomic.Bool // the input began with a byte order mark
}

func putCommand(a *app) *cobra.Command {
	var o putOptions
	cmd := a.qmgrCommand(&cobra.Command{
		Use:   "put QUEUE",
		Short: "Put a message for each line of standard input, or one for a file",
		Long: `Put a persistent message for each line of standard input, or one for a file.

A line's bytes are kept exactly, without its newline; only input that starts with
a byte order mark is turned into UTF-8. The exit code is 0 only when every message
is on disk. At the first refusal the command stops, and says how many lines were
stored.`,
		Example: `  echo hello | keelq put ORDERS
  keelq put ORDERS --file order.json --priority 7 --property region=EU --property total:long=250`,
		Args: func(cmd *cobra.Command, args []string) error {
			err := oneQueue(cmd, args)
			if len(args) > 1 {
				return fmt.Errorf("%w, and messages come from standard input or --file", err)
			}
			return err
		},
		ValidArgsFunction: upTo(1, a.completeQueues),
		RunE: func(cmd *cobra.Command, args []string) error {
			if !cmd.Flags().Changed("priority") {
				o.priority = message.DefaultPriority
			} else if o.priority > message.MaxPriority {
				return usagef("--priority is 0 to %d, not %d", message.MaxPriority, o.priority)
			}
			return putMessages(a, args[0], &o)
		},
	})
	f := cmd.Flags()
	f.StringVarP(&o.file, "file", "f", "", "put this `file` as one message; - is standard input")
	f.Uint8Var(&o.priority, "priority", 0, "`0-9`, where 9 is got first (default the queue's DEFPRTY)")
	f.StringVar(&o.fields.ID, "id", "", "the message `id` (default a new UUID for each)")
	f.StringVar(&o.fields.CorrelationID, "correlation-id", "", "the correlation `id`")
	f.StringVar(&o.fields.GroupID, "group-id", "", "the message group's `id`")
	f.StringVar(&o.fields.ReplyTo, "reply-to", "", "the `queue` for replies")
	f.StringVar(&o.fields.ContentType, "content-type", "", "the body's MIME `type`")
	f.StringArrayVarP(&o.properties, "property", "p", nil, "`NAME=VALUE`, or NAME:TYPE=VALUE with a TYPE of bool, int, long or double; may be repeated")
	f.Var(duration(&o.expiry), "expiry", "discard a message that has not been got after this long")
	f.Var(duration(&o.delay), "delay", "hide each message for this long")
	f.BoolVar(&o.nonPersistent, "non-persistent", false, "skip the log: a restart loses the messages")
	f.BoolVar(&o.text, "text", false, "send UTF-8 text, which JMS sees as a TextMessage, in place of bytes")
	_ = cmd.RegisterFlagCompletionFunc("reply-to", a.completeQueues)
	return cmd
}

// putReport is put's and import's JSON.
type putReport struct {
	Queue  string `json:"queue"`
	Stored int64  `json:"stored"`
	// Duplicates counts those that a duplicate window had already, which are not among Stored.
	Duplicates int64 `json:"duplicates,omitempty"`
	// InDoubt counts the messages after those, which may or may not have been stored.
	InDoubt int64       `json:"inDoubt"`
	Reason  reason.Code `json:"reason,omitempty"`
}

func newPutReport(queue string, r control.PutResult, err error) putReport {
	report := putReport{Queue: queue, Stored: r.Stored - r.Duplicates, Duplicates: r.Duplicates, Reason: reason.Of(err)}
	if control.InDoubt(err) {
		report.InDoubt = r.Sent - r.Stored
	}
	return report
}

func putMessages(a *app, queue string, o *putOptions) (err error) {
	if o.fields.Properties, err = parseProperties(o.properties); err != nil {
		return err
	}
	if o.expiry > 0 && o.expiry <= o.delay {
		return usagef("with --expiry %v and --delay %v, a message would expire before anyone could get it", o.expiry, o.delay)
	}
	feed := func(s *control.Sender) error { return o.sendLines(s, a.stdin) }
	if o.file != "" {
		body, err := readBody(a, o.file)
		if err != nil {
			return err
		}
		feed = func(s *control.Sender) error { return o.send(s, body) }
	}
	c, err := a.dial()
	if err != nil {
		return err
	}
	defer c.Close()
	if o.file == "" && isTerminal(a.stdin) {
		fmt.Fprintln(a.stderr, "Type a message on each line, then Ctrl-D.")
	}
	result, err := c.Put(interruptible(), control.PutParams{Queue: queue}, feed, func(int64) {})
	report := newPutReport(queue, result, err)
	switch {
	case a.asJSON:
		err = cmp.Or(err, a.printJSON(report))
	case err == nil && isTerminal(a.stderr):
		fmt.Fprintf(a.stderr, "Put %s on %s.\n", plural(report.Stored, "message"), queue)
	}
	if !a.asJSON && report.Duplicates > 0 {
		fmt.Fprintf(a.stderr, "Left out %s that the duplicate window of %s had already.\n", plural(report.Duplicates, "message"), queue)
	}
	switch {
	case err == nil:
		return nil
	case o.file != "" && report.InDoubt > 0:
		return noted(err, "the message may or may not have been stored; look with: keelq browse")
	case o.file != "":
		return noted(err, "%s stored", plural(report.Stored, "message"))
	case report.InDoubt > 0:
		return noted(err, "%s stored, and perhaps some of the next %d, in order; see which with: keelq browse", plural(result.Stored, "line"), report.InDoubt)
	case result.Stored == 0:
		return noted(err, "0 lines stored")
	case o.marked.Load(): // tail would cut off the mark, and split a character of UTF-16
		return noted(err, "%s stored; to put the rest, save the input as UTF-8 and start at line %d", plural(result.Stored, "line"), result.Stored+1)
	}
	return noted(err, "%s stored; to put the rest, start at line %d (tail -n +%[2]d)", plural(result.Stored, "line"), result.Stored+1)
}

// openInput takes - for standard input.
func (a *app) openInput(path string) (*os.File, error) {
	if path == "-" {
		return a.stdin, nil
	}
	if info, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s: no such file; check the path", path)
	} else if err == nil && info.IsDir() {
		return nil, fmt.Errorf("%s is a folder; name a file, or - for standard input", path)
	}
	return os.Open(path)
}

func readBody(a *app, path string) ([]byte, error) {
	file, err := a.openInput(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	body, err := io.ReadAll(io.LimitReader(file, maxBodyBytes+1))
	if err == nil && len(body) > maxBodyBytes {
		err = tooLarge(file.Name())
	}
	return body, err
}

func tooLarge(what string) error {
	return reason.MessageTooBigForQMgr.Errorf("%s is larger than %s, which is the most that a message can hold; divide it", what, formatBytes(maxBodyBytes))
}

// flushingReader sends what is waiting before each read, which may take long.
type flushingReader struct {
	io.Reader
	sender *control.Sender
}

func (r flushingReader) Read(b []byte) (int, error) {
	if err := r.sender.Flush(); err != nil {
		return 0, err
	}
	return r.Reader.Read(b)
}

func (o *putOptions) sendLines(s *control.Sender, input io.Reader) error {
	text := textfile.NewReader(flushingReader{input, s})
	r := bufio.NewReaderSize(text, 64<<10)
	var long []byte // the start of a line that outgrew r's buffer
	for number := 1; ; {
		line, err := r.ReadSlice('\n')
		if unfinished := errors.Is(err, bufio.ErrBufferFull); unfinished || len(long) > 0 {
			long = append(long, line...)
			if line = long; len(bytes.TrimSuffix(line, newline)) > maxBodyBytes {
				return tooLarge("line " + strconv.Itoa(number))
			}
			if unfinished {
				continue
			}
		}
		if err != nil && !errors.Is(err, io.EOF) {
			return fmt.Errorf("cannot read line %d: %w", number, err)
		}
		if text.Marked() {
			o.marked.Store(true)
			if line = bytes.TrimPrefix(line, []byte(textfile.Mark)); !utf8.Valid(line) {
				return fmt.Errorf("line %d: it is not the text that the input's byte order mark announces; save the file as UTF-8, or put it whole with --file", number)
			}
		}
		if len(line) > 0 {
			if err := o.send(s, bytes.TrimSuffix(line, newline)); err != nil {
				return fmt.Errorf("line %d: %w", number, err)
			}
		}
		if err != nil {
			return nil
		}
		long, number = long[:0], number+1
	}
}

var newline = []byte{'\n'}

func (o *putOptions) send(s *control.Sender, body []byte) error {
	f, now := o.fields, time.Now()
	f.Body, f.CreationTime = body, now.UnixMilli()
	if f.ID == "" {
		f.ID = message.NewID()
	}
	if o.text {
		f.BodyKind = message.Text
	}
	if o.expiry > 0 {
		f.AbsoluteExpiry = now.Add(o.expiry).UnixMilli()
	}
	if o.delay > 0 {
		f.Annotations = map[string]any{message.DeliveryTimeAnnotation: now.Add(o.delay).UnixMilli()}
	}
	m, err := message.Build(&f)
	if err != nil {
		return err
	}
	m.Priority, m.Persistence, m.Expiry = o.priority, message.Persistent, f.AbsoluteExpiry
	if o.nonPersistent {
		m.Persistence = message.NonPersistent
	}
	return s.Send(&m)
}

// propertyTypes has JMS's names.
var propertyTypes = map[string]func(string) (any, error){
	"string": func(s string) (any, error) { return s, nil },
	"bool":   func(s string) (any, error) { return strconv.ParseBool(s) },
	"long":   func(s string) (any, error) { return strconv.ParseInt(s, 10, 64) },
	"double": func(s string) (any, error) { return strconv.ParseFloat(s, 64) },
	"int": func(s string) (any, error) {
		n, err := strconv.ParseInt(s, 10, 32)
		return int32(n), err
	},
}

func parseProperties(flags []string) (map[string]any, error) {
	properties := map[string]any{}
	for _, flag := range flags {
		key, text, hasValue := strings.Cut(flag, "=")
		name, typeName := key, "string"
		if i := strings.LastIndex(key, ":"); i >= 0 {
			name, typeName = key[:i], key[i+1:]
		}
		parse := propertyTypes[typeName]
		if !hasValue || name == "" || parse == nil || !utf8.ValidString(flag) {
			return nil, usagef("--property %q: write NAME=VALUE, or NAME:TYPE=VALUE with a TYPE of string, bool, int, long or double", flag)
		}
		if _, repeated := properties[name]; repeated {
			return nil, usagef("--property %q: %s has a value already", flag, name)
		}
		value, err := parse(text)
		if err != nil {
			return nil, usagef("--property %q: %q is not of type %s", flag, text, typeName)
		}
		properties[name] = value
	}
	return properties, nil
}
