package daemon

import (
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	"github.com/keelq/keelq/internal/frontend/control"
)

const (
	// Only the replay of a restart reports as it goes, so more time is asked for by
	// the clock: a restart that systemd cut short would only begin again.
	extendEvery = 5 * time.Second
	extendBy    = time.Minute
)

// tellSystemd keeps a unit of Type=notify informed, as sd_notify(3) describes, until
// finish. It is apart from the events, which wait for whoever reads the output.
func (d *Daemon) tellSystemd() (finish func()) {
	socket := os.Getenv("NOTIFY_SOCKET")
	if socket == "" {
		return func() {}
	}
	quit, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		tick := time.NewTicker(extendEvery)
		defer tick.Stop()
		var told unitState
		for warned, last := false, false; ; {
			now := d.unitState()
			if now != told || now.restarting {
				if err := sendDatagram(socket, now.since(told)); err == nil {
					told = now
				} else if !warned {
					warned = true
					d.notify(Warning, "cannot tell systemd how the queue manager is: "+err.Error()+"; outside a unit, unset NOTIFY_SOCKET")
				}
			}
			if last {
				return
			}
			select {
			case <-d.changed:
			case <-tick.C:
			case <-quit:
				last = true
			}
		}
	}()
	return func() { close(quit); <-done }
}

// unitState is what systemd should know. ready and stopping never go back to false.
type unitState struct {
	restarting, ready, stopping bool
	status                      string
}

func (d *Daemon) unitState() unitState {
	d.mu.Lock()
	defer d.mu.Unlock()
	p := &d.process
	return unitState{
		restarting: p.State == control.Starting && d.stopping.Err() == nil,
		ready:      d.serving != nil || p.State.Started(),
		// Not while quiescing: told of a stop, systemd starts its timeout, and no
		// longer sends the SIGTERM that would end the wait for applications.
		stopping: p.State == control.Stopping || p.State.Ended(),
		status:   unitStatus(p),
	}
}

func unitStatus(p *control.Process) string {
	switch r := p.Restart; {
	case p.Fault != "":
		return p.Fault
	case p.State == control.Running:
		return fmt.Sprintf("running: AMQP on %s, HTTP on %s", p.AMQP, p.HTTP)
	case p.State == control.Standby && p.Site != nil:
		return "standby: " + SiteSummary(p.Site)
	case p.State == control.Replica:
		return "replica: " + MemberSummary(p.Group)
	case r != nil && r.Records > 0:
		return fmt.Sprintf("%s: %s, after %d records", p.State, strings.TrimSpace(r.Phase+" "+r.Extent), r.Records)
	case r != nil:
		return fmt.Sprintf("%s: %s", p.State, r.Phase)
	}
	return string(p.State)
}

// since is the message for a systemd that knows told.
func (s unitState) since(told unitState) string {
	// A line break in a fault's text would start another assignment.
	message := "STATUS=" + strings.ToValidUTF8(strings.Join(strings.Fields(s.status), " "), "?") + "\n"
	if s.restarting {
		message += fmt.Sprintf("EXTEND_TIMEOUT_USEC=%d\n", extendBy.Microseconds())
	}
	if s.ready && !told.ready {
		message += "READY=1\n"
	}
	if s.stopping && !told.stopping {
		message += "STOPPING=1\n"
	}
	return message
}

func sendDatagram(socket, message string) error {
	conn, err := net.Dial("unixgram", socket)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.SetWriteDeadline(time.Now().Add(tellTimeout)); err != nil {
		return err
	}
	_, err = conn.Write([]byte(message))
	return err
}
