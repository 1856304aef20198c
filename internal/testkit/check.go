// Package testkit holds what the tests of any layer share: checks, a collected error log,
// faults for a simulated disk, addresses on loopback and the keelq program.
//
// What needs a higher layer is in a package below this one: enginetest runs a queue
// manager, and grouptest a replicated group.
package testkit

import (
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
)

// Timeout is a wait that only a failing test reaches the end of.
const Timeout = 30 * time.Second

// Check ends the test if there is an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Must panics if there is an error. It is for the steps that prepare a test.
func Must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// WantError ends the test unless there is an error whose text has all the parts.
func WantError(t testing.TB, err error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("got no error, want one with %q", parts)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Fatalf("got %v, want an error with %q", err, part)
		}
	}
}

// WantReason ends the test unless the error has that reason code.
func WantReason(t testing.TB, err error, code reason.Code) {
	t.Helper()
	if reason.Of(err) != code {
		t.Fatalf("got %v, want reason %v", err, code)
	}
}

// Eventually ends the test unless holds comes true within Timeout.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for giveUp := time.Now().Add(Timeout); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(giveUp) {
			t.Fatalf("gave up waiting: %s", what)
		}
	}
}
