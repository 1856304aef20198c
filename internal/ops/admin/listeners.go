package admin

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"regexp"
	"strconv"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/object"
)

// ListenerRequest asks for a listener to start or stop.
type ListenerRequest struct {
	Name        string `json:"name"`
	IgnoreState bool   `json:"ignoreState,omitempty"` // succeed if it already has
}

func (a *caller) network() (engine.Network, error) {
	if n := a.m.Network(); n != nil {
		return n, nil
	}
	return nil, reason.NotSupported.Errorf("listeners and certificates, while %s is embedded in a program; serve it with: keelq run", a.Name())
}

func (a Listeners) controlListener(name string) (engine.Network, *object.Def, error) {
	if err := a.require(a.namedNeed(auth.Control, object.Listener, name)); err != nil {
		return nil, nil, err
	}
	def, err := a.expect(object.Listener, name, a.lookup(object.Listener, name))
	if err != nil {
		return nil, nil, err
	}
	network, err := a.network()
	return network, def, err
}

// StartListener returns once the port is bound, with its address.
func (a Listeners) StartListener(r ListenerRequest) (address string, _ Change, err error) {
	network, def, err := a.controlListener(r.Name)
	if err != nil {
		return "", Change{}, err
	}
	if def.ID == 0 { // a stand-in
		if err := a.store(context.Background(), object.Listener, r.Name); err != nil {
			return "", Change{}, err
		}
		return a.StartListener(r)
	}
	status, err := network.StartListener(def)
	if err != nil && (!r.IgnoreState || !errors.Is(err, reason.ObjectInUse)) {
		return "", Change{}, err
	}
	address = net.JoinHostPort(status.IP, strconv.Itoa(status.Port))
	if err == nil {
		a.Record(describe("START", object.Listener, r.Name, nil) + " on " + address)
	}
	if status.Confined != "" {
		return address, Change{Warnings: []string{status.Confined}}, nil
	}
	return address, Change{}, nil
}

// StopListener closes the port, and leaves its connections open.
func (a Listeners) StopListener(r ListenerRequest) (Change, error) {
	network, _, err := a.controlListener(r.Name)
	switch {
	case err != nil:
		return Change{}, err
	case network.StopListener(r.Name):
		a.Record(describe("STOP", object.Listener, r.Name, nil))
	case !r.IgnoreState:
		return Change{Warnings: []string{fmt.Sprintf("listener %s was not running", r.Name)}}, nil
	}
	return Change{}, nil
}

func (a Listeners) runningListener(name string) (engine.ListenerStatus, bool) {
	if network := a.m.Network(); network != nil {
		for _, s := range network.Listeners() {
			if s.Def.Name == name {
				return s, true
			}
		}
	}
	return engine.ListenerStatus{}, false
}

// hostName has a letter in its last label, which tells it from a mistyped address.
var hostName = regexp.MustCompile(`^([\w-]+\.)*[\w-]*[A-Za-z][\w-]*\.?$`)

func (a Listeners) checkListener(verb string, def *object.Def, change *Change) error {
	if text := def.Text("IPADDR"); object.NamesHost(def) && !hostName.MatchString(text) {
		return reason.OptionsError.Errorf("IPADDR cannot be %q; give a host name or an IP address such as '127.0.0.1' or '::', or leave it blank", text)
	}
	if verb == "DEFINE" && def.Name != object.DefaultListener {
		change.Warnings = append(change.Warnings, "this listener speaks AMQP 1.0, and not IBM MQ's own protocol")
	}
	if _, running := a.runningListener(def.Name); running {
		change.Warnings = append(change.Warnings, "it is running, and keeps its old settings until STOP LISTENER and START LISTENER")
	}
	return nil
}

var listenerColumns = columns[engine.ListenerStatus]{
	textColumn("STATUS", "Always RUNNING: others are not shown", func(engine.ListenerStatus) string { return "RUNNING" }),
	textColumn("IPADDR", "The address that it has bound", func(s engine.ListenerStatus) string { return s.IP }),
	numberColumn("PORT", "The port that it has bound", func(s engine.ListenerStatus) int { return s.Port }),
	numberColumn("PID", "The queue manager's process, which does the listening", func(engine.ListenerStatus) int { return os.Getpid() }),
	textColumn("TLS", "† Whether it uses TLS", func(s engine.ListenerStatus) string { return yesNo(s.TLS) }),
	textColumn("TRPTYPE", "Always TCP", func(engine.ListenerStatus) string { return "TCP" }),
	textColumn("CONTROL", "Its CONTROL when it started", func(s engine.ListenerStatus) string { return s.Def.Text("CONTROL") }),
	textColumn("DESCR", "Its DESCR when it started", func(s engine.ListenerStatus) string { return s.Def.Text("DESCR") }),
	textColumn("STARTDA", "Date at which it started", func(s engine.ListenerStatus) string { return date(s.Started) }),
	textColumn("STARTTI", "Time at which it started", func(s engine.ListenerStatus) string { return clock(s.Started) }),
}

// ListenerStatusFields are those of ListenerStatus.
var ListenerStatusFields = listenerColumns.fields()

// ListenerStatus describes the running listeners that q selects, by name.
func (a Reports) ListenerStatus(q Query) ([]Object, error) {
	return a.listObjects(q, ListenerStatusFields, []object.Kind{object.Listener}, func(l *listing, def *object.Def) {
		if s, running := Listeners(a).runningListener(def.Name); running {
			l.add(Object{Type: "LISTENER", Name: def.Name}, listenerColumns.of(s))
		}
	})
}
