package engine_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/base/invariant"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

// subscribed has that many queues, Q0 and on, that each take what is published on "news".
func subscribed(t *testing.T, queues int) (*rig, *engine.Producer) {
	r := newRig(t, func(c *engine.Config) { c.LogFilePages, c.TailMemory = 256, 64<<10 })
	for i := range queues {
		r.Define(object.QLocal, fmt.Sprint("Q", i))
		r.Define(object.Sub, fmt.Sprint("S", i), "TOPICSTR=news", fmt.Sprint("DEST=Q", i))
	}
	return r, testkit.Must(r.Session.OpenPublisher("news"))
}

func TestAPublicationIsInMemoryOnceUntilItsLastCopyLeaves(t *testing.T) {
	const queues = 20
	r, publisher := subscribed(t, queues)
	body := strings.Repeat("x", 10<<10)
	msg := enginetest.Text(body)
	r.Must(enginetest.Send(publisher, msg))
	for i := range queues {
		if held := engine.HeldInMemory(r.Manager); held != int64(len(msg.Content)) {
			t.Fatalf("%d copies of %d bytes take %d", queues-i, len(msg.Content), held)
		}
		d, got, err := enginetest.Next(r.Session, fmt.Sprint("Q", i), engine.ConsumerOptions{})
		if r.Must(err); &got.Content[0] != &msg.Content[0] {
			t.Errorf("copy %d was read back from the log", i)
		}
		r.Must(enginetest.Ack(r.Session, d))
	}
	if held := engine.HeldInMemory(r.Manager); held != 0 {
		t.Errorf("%d bytes are left in memory", held)
	}
}

func TestATrickleToManySubscriptionsIsRewrittenOnlyAFewTimes(t *testing.T) {
	const queues, checkpoints, size = 100, 16, 4000
	r, publisher := subscribed(t, queues)
	var written int64
	for range checkpoints {
		r.Must(enginetest.Send(publisher, enginetest.Text(strings.Repeat("x", size))))
		r.Checkpoint()
		written += r.Status().CheckpointBytes
	}
	if times := written / (queues * checkpoints * size); times > 5 {
		t.Errorf("each copy was written %d times", times)
	}
}

func TestAPublicationAllocatesNothingForEachCopy(t *testing.T) {
	if invariant.Enabled {
		t.Skip("the checks allocate")
	}
	const queues = 100
	r, publisher := subscribed(t, queues)
	msg := enginetest.Text("a")
	for range 70 { // after which the tails have room for those that are counted
		r.Must(enginetest.Send(publisher, msg))
	}
	if n := testing.AllocsPerRun(30, func() { r.Must(enginetest.Send(publisher, msg)) }); n > queues/4 {
		t.Errorf("a publication to %d queues makes %v allocations", queues, n)
	}
}
