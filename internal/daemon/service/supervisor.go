// Package service runs the programs of a queue manager's SERVICE objects, for as long as this
// process serves it. Each has a process group of its own, so that what it starts ends with it.
package service

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/keelq/keelq/internal/base/chans"
	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/model/program"
	"github.com/keelq/keelq/internal/ops/home"
)

const (
	// patience is how long a program has to end, before the next step is taken.
	patience = 3 * time.Second
	// maxProcesses bounds the programs that run at once.
	maxProcesses = 1000
)

// Options say whose services to run.
type Options struct {
	QMgr *home.QMgr
	// Guard is the command that runs Guard. Without one, a program's own children outlive a killed daemon.
	Guard  []string
	Report func(errlog.Entry)
}

// Supervisor implements program.Runner, for one time of serving.
type Supervisor struct {
	Options
	ending sync.Once

	mu        sync.Mutex
	guard     guard
	open      bool // clients are served, so programs can connect
	closed    bool
	waiting   []*object.Def // for that
	latest    map[object.ID]*instance
	processes map[*process]struct{} // whose groups may have members
}

// instance is one start of a service.
type instance struct {
	program.Status
	process *process // nil unless it has been started
}

func New(o Options) *Supervisor {
	return &Supervisor{Options: o, guard: guard{command: o.Guard, dir: o.QMgr.DataDir}, latest: map[object.ID]*instance{}, processes: map[*process]struct{}{}}
}

// Refusal implements program.Runner.
func (s *Supervisor) Refusal() error {
	if s.QMgr.Settings.AllowServices {
		return nil
	}
	return reason.NotAuthorized.Errorf("queue manager %s may not run programs; to allow that, set AllowServices=Yes in the QueueManager stanza of %s, and start it again", s.QMgr.Name, s.QMgr.IniPath)
}

// Open starts those of the services that start with the queue manager, and those that have been asked for by now.
func (s *Supervisor) Open(services []*object.Def) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, def := range services {
		if def.Text("CONTROL") != "MANUAL" && def.Name != object.DefaultService && s.latest[def.ID] == nil {
			s.waiting = append(s.waiting, def)
		}
	}
	for _, def := range s.waiting {
		if err := s.start(def); err != nil {
			s.Report(errlog.Entry{ID: "KLQ0762E", Text: reason.Text(err), Action: "Put that right, then use START SERVICE."})
		}
	}
	s.open, s.waiting = true, nil
}

// Start implements program.Runner. Before Open it checks the definition, and starts it then.
func (s *Supervisor) Start(def *object.Def) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if in := s.latest[def.ID]; in != nil && in.State != "" && (program.IsServer(def) || program.IsServer(in.Def)) {
		return reason.ObjectInUse.Errorf("service %s is already running; DISPLAY SVSTATUS shows it, and STOP SERVICE ends it", def.Name)
	} else if s.open {
		return s.start(def)
	} else if _, err := s.prepare(def, "START", 0); err != nil {
		return failure("start", def, err)
	}
	s.latest[def.ID], s.waiting = &instance{Status: program.Status{Def: def, State: program.Starting, Started: time.Now()}}, append(s.waiting, def)
	return nil
}

func failure(verb string, def *object.Def, err error) error {
	code := reason.Of(err)
	if code == 0 {
		code = reason.ResourceProblem
	}
	return code.Errorf("cannot %s service %s: %s", verb, def.Name, reason.Text(err))
}

func (s *Supervisor) start(def *object.Def) (err error) {
	in := &instance{Status: program.Status{Def: def, Started: time.Now()}}
	s.latest[def.ID] = in
	if in.process, err = s.run(def, "START", 0, in.ended); err != nil {
		in.Fault = reason.Text(err)
		return failure("start", def, err)
	}
	in.State, in.PID = program.Running, in.process.pid
	id := "AMQ5030I"
	if program.IsServer(def) {
		id = "AMQ5028I"
	}
	s.Report(errlog.Entry{ID: id, Text: fmt.Sprintf("Service %s has started, as process %d.", def.Name, in.PID)})
	return nil
}

// ended returns what the error log is to say, if anything.
func (in *instance) ended(fault error) (e errlog.Entry) {
	asked := in.State == program.Stopping
	if in.State = ""; fault != nil && !asked {
		in.Fault = "it ended with " + fault.Error()
		return errlog.Entry{
			ID: "KLQ0763W", Text: fmt.Sprintf("Service %s, process %d, has ended with %v.", in.Def.Name, in.PID, fault),
			Action: "Read the file that its STDERR names. START SERVICE starts it again.",
		}
	} else if program.IsServer(in.Def) {
		e = errlog.Entry{ID: "AMQ5029I", Text: fmt.Sprintf("Service %s, process %d, has ended.", in.Def.Name, in.PID)}
	}
	return e
}

// run starts a service's STARTCMD or STOPCMD. ended is called under the mutex.
func (s *Supervisor) run(def *object.Def, verb string, serverPID int, ended func(error) errlog.Entry) (*process, error) {
	if s.closed {
		return nil, reason.Stopping.Errorf("queue manager %s has stopped serving here", s.QMgr.Name)
	} else if len(s.processes) >= maxProcesses && verb == "START" {
		return nil, fmt.Errorf("%d programs are running already; stop some", maxProcesses)
	}
	l, err := s.prepare(def, verb, serverPID)
	if err != nil {
		return nil, err
	}
	keepDescriptors()
	if err := s.guard.ensure(); err != nil {
		return nil, err
	}
	p, err := l.start()
	if err != nil {
		return nil, err
	}
	p.service, s.processes[p] = def.ID, struct{}{}
	s.guard.add(p.pid)
	go s.follow(p, ended)
	return p, nil
}

func (s *Supervisor) follow(p *process, ended func(error) errlog.Entry) {
	fault := <-p.exit
	s.mu.Lock()
	e := ended(fault)
	s.mu.Unlock()
	if e.ID != "" {
		s.Report(e)
	}
	close(p.ended)
	p.awaitGroup()
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.processes, p)
	s.guard.remove(p.pid)
	close(p.gone)
}

// Stop implements program.Runner. It waits a little for a server to end, so that a start can follow.
func (s *Supervisor) Stop(def *object.Def) (bool, error) {
	awaited, wasRunning, err := s.stop(def)
	awaitAll(awaited, (*process).hasEnded)
	return wasRunning, err
}

func (s *Supervisor) stop(def *object.Def) (awaited []*process, wasRunning bool, _ error) {
	if err := s.Refusal(); err != nil {
		return nil, false, failure("stop", def, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	in, serverPID := s.latest[def.ID], 0
	switch running := in != nil && in.State != ""; {
	case running && in.process == nil:
		in.State, s.waiting = "", slices.DeleteFunc(s.waiting, func(d *object.Def) bool { return d.ID == def.ID })
		return nil, true, nil
	case running && program.IsServer(in.Def):
		awaited, serverPID = append(awaited, in.process), in.PID
	case program.IsServer(def):
		return nil, false, nil
	}
	stopper, err := s.run(def, "STOP", serverPID, func(fault error) (e errlog.Entry) {
		if fault != nil {
			e = errlog.Entry{ID: "KLQ0763W", Text: fmt.Sprintf("The STOPCMD of service %s has ended with %v.", def.Name, fault), Action: "Read the file that its STDERR names."}
		}
		return e
	})
	if errors.Is(err, errNoProgram) {
		for p := range s.processes {
			if p.service == def.ID {
				p.terminate()
				awaited = append(awaited, p)
			}
		}
	} else if err != nil {
		return nil, true, failure("stop", def, err)
	} else {
		awaited = append(awaited, stopper)
	}
	if in != nil && in.State != "" {
		in.State = program.Stopping
	}
	return awaited, true, nil
}

// awaitAll gives them one patience between them.
func awaitAll(processes []*process, event func(*process) <-chan struct{}) {
	giveUp := time.Now().Add(patience)
	for _, p := range processes {
		chans.Wait(event(p), time.Until(giveUp))
	}
}

// Status implements program.Runner.
func (s *Supervisor) Status(id object.ID) program.Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	if in := s.latest[id]; in != nil {
		return in.Status
	}
	return program.Status{}
}

// Dismiss stops those of the services that have CONTROL(QMGR), while they can still use the queue manager.
func (s *Supervisor) Dismiss(services []*object.Def) {
	var awaited []*process
	for _, def := range services {
		if status := s.Status(def.ID); def.Text("CONTROL") != "QMGR" || status.PID == 0 {
			continue
		}
		processes, _, err := s.stop(def)
		if awaited = append(awaited, processes...); err != nil {
			s.Report(errlog.Entry{ID: "KLQ0762E", Text: reason.Text(err), Explanation: "It is sent SIGTERM instead, once the queue manager has stopped."})
		}
	}
	awaitAll(awaited, (*process).hasEnded)
}

// Close ends every program, by force if need be. Every call returns only once that is done.
func (s *Supervisor) Close() {
	s.ending.Do(func() {
		s.mu.Lock()
		s.closed = true
		for _, in := range s.latest {
			if in.State != "" {
				in.State = program.Stopping
			}
		}
		s.mu.Unlock()
		awaitAll(s.signalAll((*process).askToEnd), (*process).isGone)
		awaitAll(s.signalAll((*process).kill), (*process).hasEnded)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.guard.end()
	})
}

func (s *Supervisor) signalAll(signal func(*process)) []*process {
	s.mu.Lock()
	defer s.mu.Unlock()
	for p := range s.processes {
		signal(p)
	}
	return slices.Collect(maps.Keys(s.processes))
}
