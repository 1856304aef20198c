package channel

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/channel"
)

// fault is a failure that the supervisor itself finds.
type fault struct {
	id, text, action string
	cause            error
	logged           bool // by whoever found it
}

func (f *fault) Error() string { return f.text }
func (f *fault) Unwrap() error { return f.cause }

// reported is a failure in the words of the error log.
type reported struct{ entry errlog.Entry }

func (r reported) Error() string {
	return strings.TrimRight(strings.TrimSuffix(r.entry.Text, ".")+". "+r.entry.Action, ". ")
}
func (r reported) Entry() errlog.Entry { return r.entry }

func silence(limit time.Duration) error { return fmt.Errorf("no answer within %v", limit) }

// ErrPlaintext is for Options.Dial to wrap when it will not connect without TLS.
var ErrPlaintext = errors.New("messages and passwords would cross the network in the clear")

// mostTelling prefers what a partner has said to its not being there, since all but one of a group's members are not.
func mostTelling(addresses []channel.Address, faults []error) error {
	absent := &fault{id: "AMQ9202E", action: "Check CONNAME, and that the partner is running, is not a replica or a standby, and has no BLOCKADDR rule for this address."}
	var each []string
	for i, err := range faults {
		if errors.Is(err, ErrPlaintext) {
			return &fault{
				id: "KLQ0720E", text: fmt.Sprintf("it does not call %v: %v", addresses[i], err),
				action: "Give the channel SSLCIPH(ANY_TLS12_OR_HIGHER) or, on a network that you trust, start the queue manager with --allow-plaintext.",
			}
		}
		if alert, ok := errors.AsType[*net.OpError](err); ok && alert.Op == "remote error" { // which TLS 1.3 sends after the handshake
			return &fault{
				id: "AMQ9665E", text: fmt.Sprintf("%v has refused this queue manager's certificate: %v", addresses[i], alert.Err),
				action: "It must allow use by a client, and be from an authority in the partner's --tls-client-ca.",
			}
		}
		if isTelling(err) {
			return err
		}
		each = append(each, fmt.Sprintf("%v: %s", addresses[i], strings.TrimSuffix(reason.Text(err), ".")))
	}
	absent.text = "no partner answers at " + strings.Join(each, ", nor at ")
	return absent
}

// The ids of a partner that is not there, and of one that says it has been stopped.
var (
	ofAbsence = []string{"AMQ9202E", "AMQ9206E", "AMQ9208E", "AMQ9209E", "AMQ9259E", "AMQ9524E"}
	ofAStop   = []string{"AMQ9524E", "AMQ9528W", "AMQ9558E"}
)

// isTelling is false of a connection that has only failed or been closed.
func isTelling(err error) bool {
	if r, ok := errors.AsType[Reportable](err); ok {
		return !slices.Contains(ofAbsence, r.Entry().ID)
	}
	_, own := errors.AsType[*fault](err)
	return own || reason.Of(err) != 0 && !errors.Is(err, reason.ConnectionBroken)
}

func entryOf(name string, err error) errlog.Entry {
	if r, ok := errors.AsType[Reportable](err); ok {
		return r.Entry()
	}
	f, ok := errors.AsType[*fault](err)
	if !ok {
		f = &fault{id: "AMQ9999E", text: err.Error()}
	}
	return errlog.Entry{ID: f.id, Text: fmt.Sprintf("Channel %s cannot run: %s.", name, f.text), Action: f.action}
}

func (l *line) noteError(e errlog.Entry) {
	l.lastErrorID = e.ID
	l.lastError, l.lastErrorTime = errlog.Printable(e.ID+": "+reported{e}.Error()), time.Now()
}

// reporter keeps channels from flooding the error log. Neither good news nor callers who are
// turned away can crowd out the failures of this queue manager's own channels.
type reporter struct {
	m                   *engine.Manager
	ours, callers, news errlog.Limiter
}

func newReporter(m *engine.Manager) *reporter {
	return &reporter{m, errlog.Limiter{Report: m.Report}, errlog.Limiter{Report: m.Report}, errlog.Limiter{Report: m.Report}}
}

func (r *reporter) note(name, id, what string) {
	r.news.Record(name+id, errlog.Entry{ID: id, Text: fmt.Sprintf("Channel %s %s.", name, what)})
}

// ended is for an end that was meant: in order if why is nil.
func (r *reporter) ended(name string, why error) {
	switch {
	case why == nil:
		r.note(name, "AMQ9001I", "has ended normally")
	case errors.Is(why, ErrIdle):
		r.note(name, "AMQ9545I", "has closed, since there was nothing to send for its disconnect interval")
	default:
		r.note(name, "AMQ9528I", "has been ended: "+reason.Text(why))
	}
}

// failed reports whether the entry has been written. As in IBM MQ, AMQ9999 follows the cause, unless that
// is the partner's orderly stop, or its absence after one.
func (r *reporter) failed(name, partner string, cause errlog.Entry, afterStop bool) bool {
	if !r.ours.Record(name+"\n"+partner+"\n"+cause.ID, cause) {
		return false
	}
	orderly := slices.Contains(ofAStop, cause.ID) || afterStop && slices.Contains(ofAbsence, cause.ID)
	if cause.ID != "AMQ9999E" && cause.Level() == "ERROR" && !orderly {
		r.m.Report(errlog.Entry{ID: "AMQ9999E", Text: fmt.Sprintf("Channel %s has ended abnormally; the entry %s says why.", name, cause.ID)})
	}
	return true
}
