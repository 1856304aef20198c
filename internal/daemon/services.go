package daemon

import (
	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/daemon/service"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/object"
)

// services are those of the last queue manager to take clients. Only the goroutine of Run uses them.
type services struct {
	manager    *engine.Manager
	supervisor *service.Supervisor
}

// attach lets m's services be asked for. They end when it stops serving, and those of an earlier one first.
func (s *services) attach(d *Daemon, m *engine.Manager, report func(errlog.Entry)) {
	s.close()
	supervisor := service.New(service.Options{QMgr: d.qm, Guard: d.options.ServiceGuard, Report: report})
	s.manager, s.supervisor = m, supervisor
	m.RunServicesWith(supervisor)
	go func() {
		<-m.Done()
		supervisor.Close()
	}()
}

// open comes once programs can connect.
func (s *services) open() { s.supervisor.Open(s.manager.Objects(object.Service)) }

// dismiss comes before the wait for applications to disconnect.
func (s *services) dismiss() {
	if s.supervisor != nil {
		s.supervisor.Dismiss(s.manager.Objects(object.Service))
	}
}

func (s *services) close() {
	if s.supervisor != nil {
		s.supervisor.Close()
		*s = services{}
	}
}
