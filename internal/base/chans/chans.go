// Package chans has the steps on channels that carry no value.
package chans

import "time"

// Signal wakes whoever waits on c, which must have a buffer of one. It never blocks:
// a signal that is still waiting stands for this one too.
func Signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Closed reports whether c, on which nothing is ever sent, has been closed.
func Closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// Wait waits for c, but no longer than limit. It reports whether c came first.
func Wait(c <-chan struct{}, limit time.Duration) bool {
	select {
	case <-c:
		return true
	case <-time.After(limit):
		return false
	}
}
