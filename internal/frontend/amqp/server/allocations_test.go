//go:build !race

package server

import (
	"math"
	"runtime"
	"testing"

	"github.com/keelq/keelq/internal/frontend/amqp/frame"
	"github.com/keelq/keelq/internal/testkit"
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

// A large message is put together in the memory that it keeps, and is never copied whole again.
func TestBytesAllocatedForALargeMessage(t *testing.T) {
	const size = 1 << 20
	p := newRig(t, realDisk).peer()
	to, from, payload := p.producer("Q"), p.consumer("Q", 0), dataSection(size)
	var out []byte
	var parser frame.Parser
	fewest := uint64(math.MaxUint64)
	for id := range uint32(5) {
		out = p.inFrames(p.linkFlow(from, 1, false).Append(out[:0], 0), to, payload, maxFrameSize)
		// Twice empties the pools, so that memory for the time between frames would count.
		runtime.GC()
		runtime.GC()
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		p.writeBytes(out)
		for p.received[from] == id {
			if t, ok := testkit.Must(parser.Parse(testkit.Must(p.reader.Next()))).(*frame.Transfer); ok {
				if p.nextIncoming++; !t.More {
					p.received[from]++
				}
			}
		}
		runtime.ReadMemStats(&after)
		fewest = min(fewest, after.TotalAlloc-before.TotalAlloc)
		p.write(settling(id, id, accepted))
	}
	if fewest >= 2*size {
		t.Errorf("a message of %d bytes allocates %d on its way in and out", size, fewest)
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
