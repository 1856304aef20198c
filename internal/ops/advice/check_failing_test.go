package advice

import (
	"strings"
	"testing"
	"testing/synctest"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

func TestAMessageThatKeepsFailingIsNamed(t *testing.T) {
	trial(t, nil, func(r *rig) {
		r.Must(enginetest.Put(r.Session, "Q", enginetest.Build(message.Fields{ID: "order-7"})))
		fail := func() {
			d, _, err := enginetest.Next(r.Session, "Q", engine.ConsumerOptions{})
			r.Must(err)
			r.Session.Return([]*engine.Delivery{d}, engine.Failed)
			synctest.Wait()
		}
		for range 5 {
			r.healthy()
			fail()
		}
		r.Stop()
		r.start()
		f := r.finds("failing-message", Warning, "Q", `Message "order-7" on the queue Q has failed 5 times`)
		if !strings.Contains(f.Fixes[1].Command, "--handle") {
			t.Errorf("got %+v", f.Fixes)
		}
		r.apply(f.Fixes[len(f.Fixes)-1].Command)
		fail()
		r.healthy()
	})
}
