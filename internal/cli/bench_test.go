package cli

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
)

func TestBenchWaitsForClosingHandles(t *testing.T) {
	for openFor, want := range map[time.Duration]error{time.Second: nil, time.Hour: reason.ObjectInUse} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			err := retryWhileInUse(t.Context(), func() error {
				if time.Since(start) < openFor {
					return reason.ObjectInUse.Errorf("the queue is open")
				}
				return nil
			})
			if !errors.Is(err, want) {
				t.Errorf("with handles open for %s, got %v, want %v", openFor, err, want)
			}
		})
	}
}
