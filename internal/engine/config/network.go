package config

import (
	"time"

	"github.com/keelq/keelq/internal/model/object"
)

// ListenerStatus describes a running listener.
type ListenerStatus struct {
	Def     *object.Def // as it was at its start
	IP      string
	Port    int
	TLS     bool
	Started time.Time
	// Confined says why it took only the loopback address, if it would have taken all.
	Confined string
}

// Network is the process around a queue manager, which runs its LISTENER objects.
// The queue manager only passes it on to its administrators.
type Network interface {
	// StartListener answers reason.ObjectInUse if one of that name is running.
	StartListener(*object.Def) (ListenerStatus, error)
	// StopListener leaves the listener's connections open.
	StopListener(name string) (wasRunning bool)
	// Listeners lists those that are running, by name.
	Listeners() []ListenerStatus
	// ReloadCertificates says why the TLS files cannot be used, if they cannot.
	ReloadCertificates() error
}
