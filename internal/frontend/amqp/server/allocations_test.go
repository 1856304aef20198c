//go:build !race

package server

import (
	"testing"

	"github.com/keelq/keelq/internal/frontend/amqp/frame"
)

// The client here allocates nothing, and neither does the real disk.
func TestAllocationsForEachMessage(t *testing.T) {
	p := newRig(t, realDisk).peer()
	transfer := p.transfer(p.producer("Q"), text(benchBody), nil)
	var (
		out    []byte
		parser frame.Parser
	)
	await := func(wanted func(frame.Body) bool) {
		for {
			f, err := p.reader.Next()
			if err != nil {
				t.Fatal(err)
			}
			if body, err := parser.Parse(f); err != nil {
				t.Fatal(err)
			} else if wanted(body) {
				return
			}
		}
	}
	ask := func(body frame.Body, wanted func(frame.Body) bool) {
		out = body.Append(out[:0], 0)
		if _, err := p.socket.Write(out); err != nil {
			t.Fatal(err)
		}
		await(wanted)
	}
	isAccepted := func(body frame.Body) bool {
		d, ok := body.(*frame.Disposition)
		return ok && d.State.Kind == frame.Accepted
	}
	isTransfer := func(body frame.Body) bool {
		_, ok := body.(*frame.Transfer)
		return ok
	}

	// The content, and the commit.
	if n := fewestAllocations(func() {
		ask(transfer, isAccepted)
		transfer.DeliveryID.Value++
	}); n > 2 {
		t.Errorf("a put allocates %v times, want 2", n)
	}

	credit := p.linkFlow(p.consumer("Q", 0), 1, false)
	accept := &frame.Disposition{Role: frame.Receiver, State: accepted}
	// The delivery, and the commit.
	if n := fewestAllocations(func() {
		ask(credit, isTransfer)
		ask(accept, isAccepted)
		credit.DeliveryCount.Value++
		accept.First++
		accept.Last++
	}); n > 2 {
		t.Errorf("a get allocates %v times, want 2", n)
	}
}

// fewestAllocations leaves out what the log allocates by the clock, which on a slow
// disk would add to an average.
func fewestAllocations(message func()) float64 {
	fewest := testing.AllocsPerRun(1, message)
	for range 50 {
		fewest = min(fewest, testing.AllocsPerRun(1, message))
	}
	return fewest
}
