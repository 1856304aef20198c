package advice

import (
	"os"
	"time"

	"github.com/keelq/keelq/internal/base/descriptors"
	"github.com/keelq/keelq/internal/base/human"
	"github.com/keelq/keelq/internal/base/stats"
)

// countsClients is the Network of a process that has clients.
type countsClients interface{ Descriptors() descriptors.Usage }

func (e *exam) openFiles() []Finding {
	process, ok := e.Config.Network.(countsClients)
	if !ok {
		return nil
	}
	u := process.Descriptors()
	var summary string
	switch since := time.Since(u.LastFull); {
	case u.Free == 0:
		summary = sprintf("New clients are refused: the limit of %d open files has room for no more than the %d that are connected.", u.Limit, u.Clients)
	case since < stats.RecentPeriod:
		summary = sprintf("The limit of %d open files had no room for a client %s ago.", u.Limit, human.Duration(since))
	case u.Free*9 <= u.Clients:
		summary = sprintf("The limit of %d open files has room for %d more clients, beside the %d that are connected.", u.Limit, u.Free, u.Clients)
	default:
		return nil
	}
	enough := max(4*u.Limit, 65536)
	return found(criticalIf(u.Free == 0), summary, "The rest is kept for the log, the queue files and the operator. Under systemd, the limit is LimitNOFILE.",
		Fix{"Raise the limit of the running process, as root on Linux", sprintf("prlimit --pid %d --nofile=%d", os.Getpid(), enough)},
		Fix{"Raise it in the shell that next starts keelq", sprintf("ulimit -n %d", enough)},
		Fix{"See who is connected", e.shell.mqsc("DISPLAY CONN(*) ALL")})
}
