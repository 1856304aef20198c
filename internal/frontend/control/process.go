package control

import (
	"time"

	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/model/site"
	"github.com/keelq/keelq/internal/ops/messaging"
	"github.com/keelq/keelq/internal/ops/status"
)

// State is where a queue manager's process is in its life.
type State string

// The states of a process, in order, and then the ways in which one has ended.
const (
	Starting  State = "starting"
	Running   State = "running"
	Replica   State = "replica"   // a member of a group that is not the active one
	Standby   State = "standby"   // a site that serves nobody
	Quiescing State = "quiescing" // waiting for applications to disconnect
	Stopping  State = "stopping"

	EndedNormally     State = "ended normally"
	EndedImmediately  State = "ended immediately"
	EndedUnexpectedly State = "ended unexpectedly"
	// Embedded means that a program has the queue manager open as a library.
	Embedded State = "embedded"
)

// Started reports whether the process is in its role, whichever that is.
func (s State) Started() bool { return s == Running || s == Replica || s == Standby }

// Ended reports whether nothing has the queue manager open.
func (s State) Ended() bool {
	return s == EndedNormally || s == EndedImmediately || s == EndedUnexpectedly
}

// Process describes the process that serves a queue manager, or last did.
type Process struct {
	Name    string    `json:"name"`
	State   State     `json:"state"`
	Version string    `json:"version,omitempty"`
	PID     int       `json:"pid,omitempty"`
	Started time.Time `json:"started,omitzero"`
	Ended   time.Time `json:"ended,omitzero"`
	// AMQP and HTTP are the addresses that it has bound.
	AMQP string `json:"amqp,omitempty"`
	HTTP string `json:"http,omitempty"`
	// TLS says whether both ports use it.
	TLS bool `json:"tls,omitempty"`
	// Restart is set while it is Starting.
	Restart *status.Restart `json:"restart,omitempty"`
	// Group is set while it is a member of one.
	Group *roster.Status `json:"group,omitempty"`
	// Site is set while it is a source or a standby.
	Site *site.Status `json:"site,omitempty"`
	// Fault is why it ended unexpectedly, if it had the time to say.
	Fault string `json:"fault,omitempty"`
}

// URLs are those of the two ports. One that is not bound has none.
func (p *Process) URLs() (amqp, http string) {
	url := func(scheme, address string) string {
		switch {
		case address == "":
			return ""
		case p.TLS:
			return scheme + "s://" + address
		}
		return scheme + "://" + address
	}
	return url("amqp", p.AMQP), url("http", p.HTTP)
}

// Describe answers in every state.
var Describe = define("process", func(c *call, _ None) (Process, error) { return c.process(), nil })

// Forever is a wait without a limit.
const Forever = messaging.Forever

// StopParams say how to stop a queue manager.
type StopParams struct {
	// Grace is how long applications have to disconnect by themselves; it may be Forever.
	Grace time.Duration `json:"grace"`
	// HandOverNow has a member of a group give no Grace, since its applications can go on elsewhere.
	HandOverNow bool `json:"handOverNow,omitempty"`
	// Within, if not 0, is when to give up compacting queue files.
	Within time.Duration `json:"within,omitempty"`
	// NoWait answers as soon as the stop has begun.
	NoWait bool `json:"noWait,omitempty"`
}

// Stop stops the queue manager. Interrupting the call does not call the stop off.
var Stop = define("stop", func(c *call, p StopParams) (None, error) {
	c.host.Stop(p)
	if p.NoWait {
		return None{}, nil
	}
	return None{}, c.host.Wait(c.ctx)
})
