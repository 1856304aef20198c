package engine

import (
	"testing"
	"time"
)

func TestFlagsOutlastASecondCrashAfterAStartOnAFullLog(t *testing.T) {
	crowd(t, "/log", true, func(c *crowded) {
		const n = maxStride + 500
		c.fillNumbered("Q", n)
		if _, out := c.consume(c.consumer(c.s, "Q", ConsumerOptions{})); len(out) != n {
			c.Fatalf("%d were delivered", len(out))
		}
		c.setGreedy(true)
		for putOn(c.s, "CHURN", kibibyte(0)) == nil {
		}
		for range 2 { // the first start has room to take the mark back
			c.kill()
			time.Sleep(retryDelay)
		}
		c.take(c.s, "Q", "0")
		c.kill()
		if got := len(c.flagged("Q")); got != n {
			c.Errorf("%d of %d say that they may have been seen", got, n)
		}
	}, manual)
}
