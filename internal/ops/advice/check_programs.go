package advice

import (
	"cmp"

	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/model/trigger"
	"github.com/keelq/keelq/internal/ops/status"
)

// manyFruitless is how many triggers in a row may lead to no get before that is reported.
const manyFruitless = 3

func (e *exam) untriggeredQueues() (findings []Finding) {
	for i := range e.queues {
		q := &e.queues[i]
		if t := q.Trigger; t != nil && t.Waiting {
			if problem, fix := e.triggerProblem(q, t); problem != "" {
				findings = append(findings, e.about(q, Finding{
					Severity: Warning, Summary: sprintf("The %s has TRIGGER and messages, and %s.", title(q), problem),
					Detail: sprintf("Nobody is getting its messages, of which there are %d. They are triggered again once this is put right.", q.Depth), Fixes: []Fix{fix},
				}))
			}
		}
	}
	return findings
}

func (e *exam) triggerProblem(q *status.Queue, t *trigger.Status) (string, Fix) {
	name, initQueue, process := mqscName(q.Name), mqscName(t.InitQueue), mqscName(t.Process)
	switch {
	case t.Obstacle == trigger.NoProcess && t.Process == "":
		return "no PROCESS", Fix{"Name the process that is to get them", e.shell.mqsc("ALTER QLOCAL(%s) PROCESS(name)", name)}
	case t.Obstacle == trigger.NoProcess:
		return sprintf("its PROCESS, %s, does not exist", t.Process), Fix{"Define it, with your program", e.shell.mqsc("DEFINE PROCESS(%s) APPLICID('/path/to/program')", process)}
	case t.Obstacle == trigger.NoInitQueue:
		usual := object.DefaultInitQueue
		if q.Def.Text("USAGE") == "XMITQ" {
			usual = object.ChannelInitQueue
		}
		return "its INITQ names no ordinary local queue", Fix{"Name one", e.shell.mqsc("ALTER QLOCAL(%s) INITQ(%s)", name, usual)}
	case t.Obstacle == trigger.InitQueueShut:
		return sprintf("its INITQ, %s, allows no puts or no gets", t.InitQueue), Fix{"Allow both", e.shell.mqsc("ALTER QLOCAL(%s) PUT(ENABLED) GET(ENABLED)", initQueue)}
	case t.Obstacle == trigger.NoMonitor:
		return sprintf("no trigger monitor reads its INITQ, %s", t.InitQueue), Fix{"Start one", e.shell.Keelq("runmqtrm", "-q", t.InitQueue)}
	case t.Obstacle != "":
	case t.Owed > 0:
		return sprintf("its trigger waits for room on %s", t.InitQueue), Fix{"See whether the monitor is held up by a program", e.shell.mqsc("DISPLAY QSTATUS(%s) ALL", initQueue)}
	case t.Process != "" && t.Failed:
		return sprintf("its PROCESS, %s, fails", t.Process), Fix{"Read the monitor's output or the dead letters, and check the command", e.shell.mqsc("DISPLAY PROCESS(%s)", process)}
	case t.Process != "" && t.Fruitless > manyFruitless:
		return sprintf("its last %d triggers have led to no get", t.Fruitless), Fix{"Check the program", e.shell.mqsc("DISPLAY PROCESS(%s)", process)}
	}
	return "", Fix{}
}

func (e *exam) stoppedServices() (findings []Finding) {
	for _, s := range e.services {
		if !s.Down {
			continue
		}
		fix := Fix{"Read the error log and the file that its STDERR names, then start it", e.shell.mqsc("START SERVICE(%s)", mqscName(s.Name))}
		if s.Barred {
			fix = Fix{"Set AllowServices=Yes in qm.ini, then", e.shell.Keelq("stop") + " && " + e.shell.Keelq("start")}
		}
		findings = append(findings, Finding{
			Severity: Warning, Object: s.Name, Summary: sprintf("Service %s has CONTROL(QMGR), and is not running.", s.Name),
			Detail: sentence(cmp.Or(s.Fault, "it has ended, or has not been started since it was defined")), Fixes: []Fix{fix},
		})
	}
	return findings
}
