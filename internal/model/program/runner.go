package program

import (
	"time"

	"github.com/keelq/keelq/internal/model/object"
)

// Runner runs the services of a queue manager that serves. It is safe for concurrent use.
type Runner interface {
	// Refusal says why it runs nothing at all, if that is so.
	Refusal() error
	// Start answers reason.ObjectInUse for a server that runs.
	Start(*object.Def) error
	// Stop reports false, and does nothing, for a server that does not run.
	Stop(*object.Def) (wasRunning bool, _ error)
	// Status is the zero one for a service that has not been started.
	Status(object.ID) Status
}

// The values of Status.State. That of a service with no process is empty.
const (
	Starting = "STARTING"
	Running  = "RUNNING"
	Stopping = "STOPPING"
)

// Status is that of a service's latest start.
type Status struct {
	Def     *object.Def // as it was then
	State   string
	PID     int
	Started time.Time
	// Fault says why it could not start, or how it ended if that was not in good order.
	Fault string
}

// IsServer reports whether a service runs once at a time.
func IsServer(service *object.Def) bool { return service.Text("SERVTYPE") == "SERVER" }
