package server

import "testing"

func TestMessagesThatWaitForRoomCannotKeepOverdrawing(t *testing.T) {
	b := newBudget(100)
	received := 0
	for ; received < 50; received++ {
		s := &share{budget: b}
		if s.take(40) != nil {
			break
		}
		s.giveBack()
		b.add(40) // whole now, and waiting for the log
	}
	if received != 3 {
		t.Fatalf("%d messages of 40 bytes were let into a budget of 100", received)
	}
	if b.add(-40); (&share{budget: b}).take(40) != nil {
		t.Error("no message is let in after one has been put")
	}
}
