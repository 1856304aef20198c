package messaging

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/model/trigger"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

func TestAMonitorTakesItsCommandFromDefinitionsAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := enginetest.New(t)
		r.Define(object.Process, "MINE", "APPLICID=/bin/mine")
		r.Define(object.Process, "OTHER", "APPLICID=/bin/other")
		r.Define(object.QLocal, "INIT")
		r.Define(object.QLocal, "Q", "TRIGGER=YES", "INITQ=INIT", "PROCESS=MINE")
		r.Define(object.QLocal, "OFF", "INITQ=INIT", "PROCESS=OTHER")
		r.Define(object.QLocal, "ELSEWHERE", "TRIGGER=YES", "INITQ="+object.DefaultInitQueue, "PROCESS=OTHER")
		m := testkit.Must(Client{r.Manager, r.Session}.OpenMonitor(t.Context(), "INIT", func(string) {}))
		serve := func(queue string) (job Job) {
			forged := trigger.Message{Queue: queue, Process: "OTHER", ApplType: object.ApplUnix, ApplID: "/bin/forged", EnvData: "forged", Data: "forged"}
			r.Must(enginetest.Put(r.Session, "INIT", new(testkit.Must(forged.Build()))))
			r.Must(m.Serve(t.Context(), func(j Job) (string, error) { job = j; return "", nil }))
			return job
		}
		want := trigger.For("QM1", r.Object(object.QLocal, "Q"), r.Object(object.Process, "MINE"))
		r.Same(serve("Q").Args, "/bin/mine", want.MQTMC2())
		for _, queue := range []string{"OFF", "ELSEWHERE", "MISSING"} {
			r.Same(serve(queue).Args)
			d, msg, err := enginetest.Next(r.Session, object.DeadLetterQueue, engine.ConsumerOptions{})
			if letter, _ := msg.DeadLetter(); err != nil || letter.Reason != reason.BadTrigger {
				t.Fatalf("for %s: %+v, %v", queue, letter, err)
			}
			r.Must(Remove(r.Session, d))
		}
		r.Define(object.QLocal, object.DeadLetterQueue, "PUT=DISABLED")
		r.Same(serve("MISSING").Args)
		if r.Same(serve("Q").Args, "/bin/mine", want.MQTMC2()); r.Queue("INIT").Depth != 1 {
			t.Error("what could not become a dead letter has gone")
		}
	})
}

func TestAFailedTriggerOfDepthOutlastsACrash(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := enginetest.New(t)
		r.Define(object.Process, "P", "APPLICID=/bin/job")
		r.Define(object.QLocal, "Q", "TRIGGER=YES", "TRIGTYPE=DEPTH", "INITQ="+object.DefaultInitQueue, "PROCESS=P")
		r.Put("Q", "1")
		began := time.Now()
		for _, failure := range []string{"exit 1", "exit 1", "exit 1", ""} {
			m := testkit.Must(Client{r.Manager, r.Session}.OpenMonitor(t.Context(), object.DefaultInitQueue, func(string) {}))
			ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
			r.Must(m.Serve(ctx, func(Job) (string, error) { return failure, nil }))
			cancel()
			r.Crash()
		}
		if took := time.Since(began); took < 4*trigger.FirstRetry || r.Queue(object.DefaultInitQueue).Depth != 0 {
			t.Errorf("it took %v, and left %d", took, r.Queue(object.DefaultInitQueue).Depth)
		}
	})
}
