// Package apitest opens, serves and dials queue managers through the public API. Each
// is closed when the test ends, and must close without an error.
package apitest

import (
	"errors"
	"net"
	"sync"
	"testing"

	"github.com/keelq/keelq"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/amqp/server"
	"github.com/keelq/keelq/internal/frontend/testhook"
	"github.com/keelq/keelq/internal/testkit"
)

// Open starts a queue manager with a small log, and runs an MQSC script on it.
func Open(t testing.TB, dir, script string) *keelq.QueueManager {
	t.Helper()
	qm, err := keelq.Open(t.Context(), dir, &keelq.Options{LogFilePages: 256, MQSC: script})
	testkit.Check(t, err)
	t.Cleanup(func() { testkit.Check(t, qm.Close()) })
	return qm
}

// Dial connects to a server.
func Dial(t testing.TB, url string, o *keelq.DialOptions) *keelq.QueueManager {
	t.Helper()
	qm, err := keelq.Dial(t.Context(), url, o)
	testkit.Check(t, err)
	t.Cleanup(func() { testkit.Check(t, qm.Close()) })
	return qm
}

// ServeOn serves AMQP on a listener.
func ServeOn(t testing.TB, m *engine.Manager, listener net.Listener, o server.Options) (stop func()) {
	s, served := server.New(m, o), make(chan error, 1)
	go func() { served <- s.Serve(listener) }()
	stop = sync.OnceFunc(func() { testkit.Check(t, errors.Join(s.Close(), <-served)) })
	t.Cleanup(stop)
	return stop
}

// Serve serves AMQP on a free port, for a queue manager that came from Open.
func Serve(t testing.TB, qm *keelq.QueueManager) (url string) {
	listener := testkit.Listen(t)
	ServeOn(t, testhook.Engine(qm), listener, server.Options{})
	return "amqp://" + listener.Addr().String()
}
