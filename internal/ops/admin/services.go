package admin

import (
	"errors"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/model/program"
)

// ServiceRequest asks for a service to start or stop.
type ServiceRequest struct {
	Name        string `json:"name"`
	IgnoreState bool   `json:"ignoreState,omitempty"` // succeed if a server already has
}

func (a Services) controlService(name string) (program.Runner, *object.Def, error) {
	if err := a.Ping(); err != nil {
		return nil, nil, err
	} else if err := a.require(a.namedNeed(auth.Control, object.Service, name)); err != nil {
		return nil, nil, err
	}
	def, err := a.expect(object.Service, name, a.m.Object(object.Service, name))
	runner := a.m.Services()
	if err == nil && runner == nil {
		err = reason.NotSupported.Errorf("services, while %s is embedded in a program or does not serve here; they run where keelq run serves it, with AllowServices=Yes in qm.ini", a.Name())
	}
	return runner, def, err
}

// StartService returns once the program has been started.
func (a Services) StartService(r ServiceRequest) error {
	runner, def, err := a.controlService(r.Name)
	if err != nil {
		return err
	}
	if err = runner.Start(def); err == nil {
		a.Record(describe("START", object.Service, r.Name, nil))
	} else if r.IgnoreState && errors.Is(err, reason.ObjectInUse) {
		return nil
	}
	return err
}

// StopService warns of a server that has not ended within a few seconds.
func (a Services) StopService(r ServiceRequest) (change Change, _ error) {
	runner, def, err := a.controlService(r.Name)
	if err != nil {
		return change, err
	}
	switch wasRunning, err := runner.Stop(def); {
	case err != nil || !wasRunning && r.IgnoreState:
		return change, err
	case !wasRunning:
		return change, reason.OptionsError.Errorf("service %s is not running; add IGNSTATE(YES) if that is no fault", r.Name)
	}
	if _, running := a.runningServer(def); running {
		change.Warnings = []string{"it has not ended yet; DISPLAY SVSTATUS shows it until it has"}
	}
	a.Record(describe("STOP", object.Service, r.Name, nil))
	return change, nil
}

// runningServer takes any definition, or nil.
func (a Services) runningServer(def *object.Def) (s program.Status, running bool) {
	if runner := a.m.Services(); runner != nil && def != nil && def.Kind == object.Service {
		s = runner.Status(def.ID)
	}
	return s, s.State != "" && program.IsServer(s.Def)
}

func (a Services) warnOfService(old, def *object.Def, change *Change) {
	if runner := a.m.Services(); runner != nil && def.Text("CONTROL") != "MANUAL" && runner.Refusal() != nil {
		change.Warnings = append(change.Warnings, "it will not be started: "+reason.Text(runner.Refusal()))
	}
	if _, running := a.runningServer(old); running {
		change.Warnings = append(change.Warnings, "it is running, and keeps its old settings until STOP SERVICE and START SERVICE")
	}
}

var serviceColumns = func() columns[program.Status] {
	all := columns[program.Status]{
		textColumn("STATUS", "STARTING, RUNNING or STOPPING: others are not shown", func(s program.Status) string { return s.State }),
		numberColumn("PID", "The id of its process", func(s program.Status) int { return s.PID }),
		textColumn("STARTDA", "Date at which it started", func(s program.Status) string { return date(s.Started) }),
		textColumn("STARTTI", "Time at which it started", func(s program.Status) string { return clock(s.Started) }),
	}
	for _, attr := range object.Attrs(object.Service) {
		if attr.Effect != object.ReadOnly {
			all = append(all, textColumn(attr.Name, "Its "+attr.Name+" when it started", func(s program.Status) string { return s.Def.Text(attr.Name) }))
		}
	}
	return all
}()

// ServiceStatusFields are those of ServiceStatus.
var ServiceStatusFields = serviceColumns.fields()

// ServiceStatus describes the running servers that q selects, by name.
func (a Reports) ServiceStatus(q Query) ([]Object, error) {
	return a.listObjects(q, ServiceStatusFields, []object.Kind{object.Service}, func(l *listing, def *object.Def) {
		if s, running := Services(a).runningServer(def); running {
			l.add(Object{Type: "SERVICE", Name: def.Name}, serviceColumns.of(s))
		}
	})
}
