package cli

import (
	"bytes"
	"errors"
	"fmt"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/ops/msgfile"
)

type getOptions struct {
	control.GetParams
	all, raw bool
}

func getCommand(a *app) *cobra.Command {
	var o getOptions
	cmd := a.qmgrCommand(&cobra.Command{
		Use:   "get QUEUE",
		Short: "Print a message and remove it",
		Long: `Print a message's body and a newline, and remove the message.

A message is removed only once it is synced in a file, or read from a pipe, so a
full disk or a reader that stops loses nothing. Without --all, finding no message
is reason 2033. With it, so is leaving messages that BODELAY holds back.`,
		Example: `  keelq get ORDERS
  keelq get ORDERS --all > orders.txt
  keelq get REPLIES --correlation-id order-7 --wait 30s`,
		RunE: func(_ *cobra.Command, args []string) error {
			if !o.all && o.Count == 0 {
				o.Count = 1
			}
			return getMessages(a, args[0], &o)
		},
	})
	cmd.Flags().BoolVarP(&o.all, "all", "a", false, "get until the queue is empty")
	getFlags(a, cmd, &o)
	return cmd
}

func browseCommand(a *app) *cobra.Command {
	o := getOptions{GetParams: control.GetParams{Browse: true}, all: true}
	cmd := a.qmgrCommand(&cobra.Command{
		Use:   "browse QUEUE",
		Short: "Print a queue's messages and leave them there",
		Long:  "Print the body of each message that could be got now or is held back after a failure, and a newline. The messages stay.",
		Example: `  keelq browse ORDERS
  keelq browse ORDERS --selector "region = 'EU'" --count 10 --json
  keelq browse SYSTEM.DEAD.LETTER.QUEUE --handles`,
		RunE: func(_ *cobra.Command, args []string) error { return getMessages(a, args[0], &o) },
	})
	getFlags(a, cmd, &o)
	cmd.Flags().BoolVar(&o.Handles, "handles", false, "show each message's handle, for --handle: in JSON, or else before the body and a tab")
	return cmd
}

func getFlags(a *app, cmd *cobra.Command, o *getOptions) {
	cmd.Args, cmd.ValidArgsFunction = oneQueue, upTo(1, a.completeQueues)
	sourceFlags(cmd, &o.Source)
	f := cmd.Flags()
	f.VarP(durationOrForever(&o.Wait), "wait", "w", "wait this long for each message, or \"forever\"")
	f.BoolVar(&o.raw, "raw", false, "print no newline after a body")
	f.Lookup("json").Usage = "print each message, with its ids and properties, as a line of JSON"
	cmd.MarkFlagsMutuallyExclusive("raw", "json")
}

func getMessages(a *app, queue string, o *getOptions) error {
	c, err := a.dial()
	if err != nil {
		return err
	}
	defer c.Close()
	out := newSink(a.stdout, !o.Browse)
	switch {
	case a.asJSON:
		out.encode = fileEncoder(&out.buffer, msgfile.JSONLines, a.qmgr, queue)
	case o.raw:
		out.encode = bodyEncoder(&out.buffer, "")
	default:
		out.encode = bodyEncoder(&out.buffer, "\n")
	}
	o.Queue, o.Paced = queue, !o.Browse && isPipe(a, "-")
	ctx := interruptible()
	result, err := c.Get(ctx, o.GetParams, func(batch []control.Delivery, _ int64) (int, error) { return out.write(ctx, batch) })
	switch {
	case o.Browse && errors.Is(err, syscall.EPIPE): // as in `keelq browse Q | head`
		return nil
	case err != nil && !o.Browse && (result.Taken > 0 || reason.Of(err) == 0):
		return noted(err, "%s", removalNote(result, err))
	case err == nil && result.PassedOver > 0 && (o.all || result.Taken == 0):
		return reason.NoMessage.Errorf("%s still has %s that BODELAY holds back after a failure; use --wait, or take all now with keelq queue export --consume", queue, plural(result.PassedOver, "message"))
	case err == nil && result.Taken == 0 && (!o.all || o.Handle != ""):
		return noMessage(o)
	}
	return err
}

// removalNote says what became of the messages of a get that failed.
func removalNote(r control.GetResult, err error) string {
	switch kept := r.Taken - r.Removed; {
	case kept == 0:
		return fmt.Sprintf("%s written and removed; the rest are still on the queue", plural(r.Taken, "message"))
	case control.InDoubt(err):
		return fmt.Sprintf("%s written; the last %d may also still be on the queue", plural(r.Taken, "message"), kept)
	default:
		return fmt.Sprintf("%s written; the last %d were not removed, and will be delivered again", plural(r.Taken, "message"), kept)
	}
}

func noMessage(o *getOptions) error {
	if o.Handle != "" {
		return reason.NoMessage.Errorf("no message with the handle %s is available on %s; it has left, is locked or has a new handle, so look again with keelq browse --handles", o.Handle, o.Queue)
	}
	what := "no message"
	if o.Chooses() {
		what = "no matching message"
	}
	if o.Wait > 0 {
		return reason.NoMessage.Errorf("%s came to %s within %v", what, o.Queue, o.Wait)
	}
	return reason.NoMessage.Errorf("%s is available on %s; wait for one with --wait 30s", what, o.Queue)
}

func bodyEncoder(to *bytes.Buffer, suffix string) func(*control.Delivery) error {
	return func(d *control.Delivery) error {
		f, err := d.Fields()
		if d.Handle != "" {
			to.WriteString(d.Handle + "\t")
		}
		to.Write(f.Body)
		to.WriteString(suffix)
		return err
	}
}

func fileEncoder(to *bytes.Buffer, format msgfile.Format, qmgrName, queue string) func(*control.Delivery) error {
	w := msgfile.NewWriter(to, format, qmgrName, queue)
	return func(d *control.Delivery) error {
		if err := w.Write(&d.Message, msgfile.Remarks{Backouts: d.Backouts, Handle: d.Handle, HeldUntil: d.HeldUntil}); err != nil {
			return err
		}
		return w.Flush()
	}
}
