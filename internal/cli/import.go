package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/ops/msgfile"
)

const defaultImportBatch = 1000

type importOptions struct {
	control.PutParams
	file        string
	skip, count int64
	newPutTimes bool
}

func importCommand(a *app) *cobra.Command {
	o := importOptions{PutParams: control.PutParams{Batch: defaultImportBatch, BypassWindow: true}}
	cmd := a.qmgrCommand(&cobra.Command{
		Use:   "import QUEUE [FILE]",
		Short: "Put the messages of an exported file, or of standard input",
		Long: `Put the messages of a file in JSON Lines or dmpmqmsg format, or of standard input.

A file is checked to its end before anything is put. The messages are committed
in batches, in order; a run that stops early says which --skip resumes it.`,
		Example: `  keelq queue import ORDERS orders.jsonl
  keelq queue export ORDERS -m OLD | keelq queue import ORDERS -m NEW`,
		RunE: func(*cobra.Command, []string) error {
			r, err := importFile(a, &o)
			if err != nil && !a.asJSON {
				return err
			}
			return cmp.Or(err, a.report(r, "Imported %s to %s.", plural(r.Stored, "message"), o.Queue))
		},
	})
	queueAndFile(a, cmd, &o.Queue, &o.file)
	f := cmd.Flags()
	f.Var(number(&o.skip, 0), "skip", "leave out this many messages at the start")
	f.VarP(number(&o.count, 1), "count", "n", "at most this many messages")
	f.Var(number(&o.Batch, 1), "batch", "at most this many messages in a transaction")
	f.BoolVar(&o.newPutTimes, "new-put-times", false, "give the messages the time of the import; with --url, keeping the file's takes the right SETALL")
	return cmd
}

func importFile(a *app, o *importOptions) (putReport, error) {
	report := putReport{Queue: o.Queue}
	file, err := a.openInput(o.file)
	if err != nil {
		return report, err
	}
	defer file.Close()
	c, err := a.dial()
	if err != nil {
		return report, err
	}
	defer c.Close()
	ctx := interruptible()
	total, err := o.check(ctx, file)
	if err != nil {
		return report, err
	}

	var expired atomic.Int64
	feed := func(s *control.Sender) error {
		_, err := o.each(flushingReader{file, s}, func(m *message.Message) error {
			if m.Expiry != 0 && m.Expiry <= time.Now().UnixMilli() {
				expired.Add(1)
			}
			if o.newPutTimes {
				m.PutTime = 0
			}
			return s.Send(m)
		})
		return err
	}
	bar := a.newProgress("Importing")
	result, err := c.Put(ctx, o.PutParams, feed, func(stored int64) { bar.show(stored, total) })
	bar.clear()
	if n := expired.Load(); n > 0 {
		a.warn("%s had passed their expiry time, and will not be delivered", plural(n, "message"))
	}
	report = newPutReport(o.Queue, result, err)
	report.InDoubt = min(report.InDoubt, int64(o.Batch))
	if err != nil {
		err = noted(err, "%s", o.resumeNote(report))
	}
	return report, err
}

func (o *importOptions) resumeNote(r putReport) string {
	flags := fmt.Sprintf("--skip %d", o.skip+r.Stored)
	if o.count > r.Stored {
		flags += fmt.Sprintf(" --count %d", o.count-r.Stored)
	}
	if r.InDoubt > 0 {
		return fmt.Sprintf("%s imported, and perhaps one batch of up to %d more; resume with %s, plus any of those that the queue proves to hold", plural(r.Stored, "message"), r.InDoubt, flags)
	}
	return fmt.Sprintf("%s imported; resume with %s", plural(r.Stored, "message"), flags)
}

// check reads a file through and rewinds it. A pipe cannot be read twice, and gives 0.
func (o *importOptions) check(ctx context.Context, file *os.File) (messages int64, err error) {
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return 0, err
	}
	start, err := file.Seek(0, io.SeekCurrent)
	if err != nil {
		return 0, err
	}
	messages, err = o.each(file, func(*message.Message) error {
		if ctx.Err() != nil {
			return control.ErrInterrupted
		}
		return nil
	})
	switch {
	case err != nil && (messages == 0 || ctx.Err() != nil):
		return 0, noted(err, "nothing was imported")
	case err != nil:
		return 0, noted(err, "nothing was imported; correct the file, or take the %s before the fault with --count %d", plural(messages, "message"), messages)
	}
	_, err = file.Seek(start, io.SeekStart)
	return messages, err
}

// each visits the messages that --skip and --count choose, and counts them.
func (o *importOptions) each(input io.Reader, visit func(*message.Message) error) (visited int64, err error) {
	name := o.file
	if name == "-" {
		name = "standard input"
	}
	r := msgfile.NewReader(input)
	for read := int64(0); o.count == 0 || visited < o.count; read++ {
		m, err := r.Next()
		switch {
		case errors.Is(err, io.EOF) && read < o.skip:
			return 0, fmt.Errorf("%s has only %s, so %d cannot be skipped", name, plural(read, "message"), o.skip)
		case errors.Is(err, io.EOF):
			return visited, nil
		case err != nil:
			return visited, fmt.Errorf("%s: %w", name, err)
		case read < o.skip:
			continue
		}
		if err := visit(&m); err != nil {
			return visited, err
		}
		visited++
	}
	return visited, nil
}
