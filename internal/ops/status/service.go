package status

import (
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/model/program"
)

// Service describes one that should be running or have run, since it has CONTROL(QMGR).
type Service struct {
	Name string
	// Down is true of a server that is not running, and of a command that has failed.
	Down bool
	// Fault says why, if that is known. Barred says that no service may run.
	Fault  string
	Barred bool
}

// ControlledServices describes those that the user may display, if this process runs services.
func (v View) ControlledServices() (all []Service) {
	runner := v.m.Services()
	for _, def := range v.m.Objects(object.Service) {
		if runner == nil || def.Text("CONTROL") != "QMGR" || def.Name == object.DefaultService || !v.sees(def) {
			continue
		}
		status := runner.Status(def.ID)
		s := Service{Name: def.Name, Fault: status.Fault}
		if err := runner.Refusal(); err != nil {
			s.Fault, s.Barred = reason.Text(err), true
		}
		s.Down = status.State == "" && (program.IsServer(def) || s.Fault != "")
		all = append(all, s)
	}
	return all
}
