package engine

import (
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/model/program"
)

// RunServicesWith names who runs the services. The queue manager only passes that on to its administrators.
func (m *Manager) RunServicesWith(r program.Runner) {
	m.lock()
	defer m.unlock()
	m.services = r
}

// Services is nil for a queue manager that is embedded in a program, or has never served.
func (m *Manager) Services() program.Runner {
	m.lock()
	defer m.unlock()
	return m.services
}

// TriggerFailed says that a monitor could not act on a trigger of the queue with that id. The
// queue gets another after a pause, if it still has messages that nobody is getting. Under DEPTH it has TRIGGER again.
func (m *Manager) TriggerFailed(queue object.ID) {
	m.lock()
	defer m.unlock()
	m.triggers.Failed(queue)
	_ = m.triggers.Undo(queue) // it is tried again until there is room
}
