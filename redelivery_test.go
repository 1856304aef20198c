package keelq_test

import (
	"testing"

	"github.com/keelq/keelq/internal/qmgr"
)

func TestRedeliveredNeedsNoBackout(t *testing.T) {
	bothWays(t, "DEFINE QLOCAL(Q) BOTHRESH(1)", func(t *testing.T, f fixture) {
		f.put("Q", "a", "b", "c")
		lost, err := f.engine.Connect(qmgr.Client{})
		check(t, err)
		c, err := lost.OpenConsumer(t.Context(), "Q", qmgr.ConsumerOptions{})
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
