package wal

// yielder sends its goroutine to the back of its own processor's queue.
// runtime.Gosched uses the shared queue instead, which an idle processor looks at
// before it takes over any of the goroutines that were to go first.
type yielder struct {
	reached chan struct{}
	reach   func()
}

func (y *yielder) yield() {
	if y.reached == nil {
		y.reached = make(chan struct{})
		y.reach = func() { y.reached <- struct{}{} }
	}
	go y.reach()
	go func() {}() // the newest goroutine runs next, and so moves the other to the back
	<-y.reached
}
