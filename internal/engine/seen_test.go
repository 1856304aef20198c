package engine_test

import (
	"testing"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/engine/space"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

func TestFlagsOutlastASecondCrashAfterAStartOnAFullLog(t *testing.T) {
	crowd(t, "/log", true, func(c *crowded) {
		const n = maxStride + 500
		c.fillNumbered("Q", n)
		if _, out := c.consume(c.consumer(c.Session, "Q", engine.ConsumerOptions{})); len(out) != n {
			c.Fatalf("%d were delivered", len(out))
		}
		c.setGreedy(true)
		for enginetest.Put(c.Session, "CHURN", kibibyte(0)) == nil {
		}
		for range 2 { // the first start has room to take the mark back
			c.kill()
			time.Sleep(space.RetryDelay)
		}
		c.take(c.Session, "Q", "0")
		c.kill()
		if got := len(c.flagged("Q")); got != n {
			c.Errorf("%d of %d say that they may have been seen", got, n)
		}
	}, manual)
}
