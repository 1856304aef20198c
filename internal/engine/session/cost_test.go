package session_test

import (
	"fmt"
	"testing"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/engine/monitor"
	"github.com/keelq/keelq/internal/engine/session"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

func TestWorkLooksAtNoOtherConnection(t *testing.T) {
	r := enginetest.New(t)
	r.Put("Q", "a")
	r.Define(object.QAlias, "A", "TARGET=Q")
	indexed, remove := session.Indexed(r.Session), session.Trap(r.Session)
	ann := testkit.Must(r.Connect(engine.Client{ClientID: "ann"}))
	c := testkit.Must(ann.OpenConsumer(t.Context(), "A", engine.ConsumerOptions{Name: "link"}))
	_, _, err := c.Next()
	r.Must(err)

	r.Define(object.QAlias, "A", "DESCR=altered")
	r.Define(object.Topic, "T", "TOPICSTR=t")
	again := testkit.Must(r.Connect(engine.Client{ClientID: "ann"}))
	r.Same(testkit.Must(enginetest.Read(again, "Q", engine.ConsumerOptions{Name: "link"})), "a")

	ann.Close()
	again.Close()
	if remove(); session.Indexed(r.Session) != indexed {
		t.Error("closed connections are still indexed")
	}
}

func TestAWalkOfAllConnectionsReleasesTheLock(t *testing.T) {
	r := enginetest.New(t)
	for range monitor.Pace {
		r.NewSession("idle")
	}
	for name, walk := range map[string]func(*session.Hub){
		"Connections":  func(h *session.Hub) { h.Connections() },
		"ReviewAccess": func(h *session.Hub) { h.ReviewAccess(object.AuthRec) },
	} {
		if !session.Releases(r.Session, walk) {
			t.Errorf("%s holds the lock throughout", name)
		}
	}
}

func TestSelectorsAreEvaluatedAgainIfTheRoutesChange(t *testing.T) {
	r := enginetest.New(t)
	r.Define(object.Sub, "S", "TOPICSTR=t", "SELECTOR=JMSPriority = 1")
	p := testkit.Must(r.Session.OpenPublisher("t"))
	msg := enginetest.Text("a", func(m *message.Message) { m.Priority = 1 })
	if n := session.Reached(p, msg, func() { r.Define(object.Sub, "NEW", "TOPICSTR=t") }); n != 2 {
		t.Errorf("it reaches %d queues, though a second subscription has come", n)
	}
}

func TestAResendIsLeftOutOfSomeCopiesOnly(t *testing.T) {
	r := enginetest.New(t)
	for i, window := range []int{0, 60, 0, 60, 0} {
		r.Define(object.QLocal, fmt.Sprint("Q", i), fmt.Sprint("DUPWINDOW=", window))
		r.Define(object.Sub, fmt.Sprint("S", i), "TOPICSTR=t", fmt.Sprint("DEST=Q", i))
	}
	p := testkit.Must(r.Session.OpenPublisher("t"))
	for range 3 {
		r.Must(enginetest.Send(p, enginetest.Build(message.Fields{ID: "once", Body: []byte("a")})))
	}
	for i, want := range []uint64{3, 1, 3, 1, 3} {
		if q := r.Queue(fmt.Sprint("Q", i)); q.Puts != want || q.Depth != int64(want) {
			t.Errorf("queue %d has counted %d puts and holds %d, want %d", i, q.Puts, q.Depth, want)
		}
	}
}
