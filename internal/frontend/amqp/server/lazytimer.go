package server

import "time"

// lazyTimer is left to run out, since moving it for each message would wake a thread.
// Its owner guards it, and clears running when it has fired.
type lazyTimer struct {
	delay   time.Duration
	timer   *time.Timer
	running bool
}

// start has owner's expire called within the delay.
func (t *lazyTimer) start(owner interface{ expire() }) {
	if t.timer == nil {
		t.timer = time.AfterFunc(t.delay, owner.expire)
	} else if !t.running {
		t.timer.Reset(t.delay)
	}
	t.running = true
}
