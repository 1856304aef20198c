package chans

import (
	"testing"
	"time"
)

func TestSignalsThatAreNotTakenCountAsOne(t *testing.T) {
	c := make(chan struct{}, 1)
	Signal(c)
	Signal(c)
	if !Wait(c, time.Hour) || Wait(c, 0) {
		t.Error("two signals did not end exactly one wait")
	}
}

func TestClosed(t *testing.T) {
	c := make(chan struct{})
	if Closed(c) || Closed(nil) {
		t.Error("a channel is closed before its close")
	}
	if close(c); !Closed(c) {
		t.Error("a channel is open after its close")
	}
}
