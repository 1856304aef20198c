package keelq_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/keelq/keelq"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/amqp/server"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
)

func TestRedeliveredNeedsNoBackout(t *testing.T) {
	bothWays(t, "DEFINE QLOCAL(Q) BOTHRESH(1)", func(t *testing.T, f fixture) {
		f.put("Q", "a", "b", "c")
		lost, err := f.engine.Connect(engine.Client{})
		check(t, err)
		c, err := lost.OpenConsumer(t.Context(), "Q", engine.ConsumerOptions{})
		check(t, err)
		for range 2 {
			_, _, err := c.Next()
			check(t, err)
		}
		lost.Close()
		for _, body := range []string{"a", "b", "c"} {
			if m := f.body(body)(f.Get(t.Context(), "Q")); m.Redelivered != (body != "c") || m.BackoutCount != 0 {
				t.Errorf("got %+v", m)
			}
		}
	})
}

func TestARemoteGetKeepsItsDeadlineWhileABackoutIsLogged(t *testing.T) {
	disk := simdisk.New(1)
	manager, err := engine.Open(t.Context(), engine.Config{Name: "QM1", FS: disk, DataDir: "data", LogDir: "log/active", LogFilePages: 64, AutoCreateQueues: true})
	check(t, err)
	t.Cleanup(func() { check(t, manager.Close(context.Background())) })
	listener := listen(t)
	serve(t, manager, listener, server.Options{})
	f := fixture{dial(t, "amqp://"+listener.Addr().String(), nil), t, manager}
	f.put("Q", "a")
	tx := f.begin()
	f.body("a")(tx.Get(t.Context(), "Q"))

	stall := make(chan struct{})
	disk.SetHook(func(op simdisk.Op) error {
		if op.Kind == simdisk.OpSync {
			<-stall
		}
		return nil
	})
	resume := sync.OnceFunc(func() { close(stall) })
	defer resume()
	tx.Rollback()
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	wantError(t, errorOf(f.Get(ctx, "Q")), context.DeadlineExceeded)
	check(t, f.Put(t.Context(), "Q", &keelq.Message{Persistence: keelq.NonPersistent})) // the connection is not held up
	resume()
	if m := f.body("a")(f.Get(t.Context(), "Q", patient)); m.BackoutCount != 1 {
		t.Errorf("got %+v", m)
	}
}
