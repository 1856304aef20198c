package api

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/apitest"
)

func inParallel(t *testing.T, n int, work func(i int) error) {
	var all sync.WaitGroup
	for i := range n {
		all.Go(func() {
			if err := work(i); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
}

// More goroutines wait on one temporary queue than the connection has handles, and
// those who answer them need handles too.
func TestHundredsOfRequestsShareAConnection(t *testing.T) {
	bothWays(t, "", func(t *testing.T, f fixture) {
		const requests = 400
		ctx := t.Context()
		replies, err := f.CreateTemporaryQueue(ctx)
		testkit.Check(t, err)
		ask := func(i int) error {
			request := &keelq.Message{Body: []byte(strconv.Itoa(i)), ReplyTo: replies.Name()}
			if err := f.Put(ctx, "requests", request); err != nil {
				return err
			}
			reply, err := f.Get(ctx, replies.Name(), keelq.ByCorrelationID(request.ID), longWait)
			if err == nil && string(reply.Body) != string(request.Body) {
				err = fmt.Errorf("request %s got reply %s", request.Body, reply.Body)
			}
			return err
		}
		answer := func(int) error {
			tx, err := f.Begin(ctx)
			if err != nil {
				return err
			}
			defer tx.Rollback()
			m, err := tx.Get(ctx, "requests", longWait)
			if err != nil {
				return err
			}
			return errors.Join(tx.Put(ctx, m.ReplyTo, &keelq.Message{Body: m.Body, CorrelationID: m.ID}), tx.Commit(ctx))
		}
		var asking sync.WaitGroup
		defer asking.Wait()
		asking.Go(func() { inParallel(t, requests, ask) })
		testkit.Eventually(t, "the handles are nearly all taken", func() bool { return f.status(replies.Name()).Getters > 250 })
		inParallel(t, requests, answer)
	})
}

func TestCallsGiveUpWhenNoHandleCanComeFree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		qm := apitest.Open(t, t.TempDir(), "ALTER QMGR MAXHANDS(1)")
		f := embedded(t, qm)
		holder, began := f.subscribe("prices", nil), time.Now()
		inParallel(t, 50, func(int) error {
			if _, err := f.Get(t.Context(), "Q"); keelq.ReasonCode(err) != 2017 {
				return fmt.Errorf("got %w, want reason 2017", err)
			}
			return nil
		})
		if took := time.Since(began); took > 6*time.Second {
			t.Errorf("they gave up one after another, in %v", took)
		}
		holder.Close()
		f.put("Q", "served")
		f.body("served")(f.Get(t.Context(), "Q"))
	})
}

func TestAThousandGoroutinesUseManyQueues(t *testing.T) {
	bothWays(t, "", func(t *testing.T, f fixture) {
		inParallel(t, 1000, func(i int) error {
			queue := strconv.Itoa(i % 300)
			if err := f.Put(t.Context(), queue, text(queue)); err != nil {
				return err
			}
			m, err := f.Get(t.Context(), queue)
			if err == nil && string(m.Body) != queue {
				err = fmt.Errorf("queue %s gave %q", queue, m.Body)
			}
			return err
		})
	})
}

func TestCancellingLosesAndHidesNothing(t *testing.T) {
	bothWays(t, "", func(t *testing.T, f fixture) {
		var (
			mu      sync.Mutex
			balance = map[string]int{}
		)
		count := func(m *keelq.Message, n int) {
			mu.Lock()
			defer mu.Unlock()
			if balance[m.ID] += n; m.BackoutCount != 0 || m.InDoubt {
				t.Errorf("got %+v", m)
			}
		}
		inParallel(t, 8, func(i int) error {
			random := rand.New(rand.NewPCG(1, uint64(i)))
			for range 150 {
				ctx, cancel := context.WithTimeout(t.Context(), time.Duration(random.IntN(600))*time.Microsecond)
				m, change, err := text("m"), 1, error(nil)
				if i%2 == 0 {
					err = f.Put(ctx, "q", m)
				} else {
					m, err = f.Get(ctx, "q", longWait)
					change = -1
				}
				cancel()
				if err == nil {
					count(m, change)
				} else if !errors.Is(err, context.DeadlineExceeded) {
					return err
				}
			}
			return nil
		})
		for f.status("q").Depth > 0 {
			count(f.body("m")(f.Get(t.Context(), "q", longWait)), -1)
		}
		for id, n := range balance {
			if n != 0 {
				t.Errorf("%s was put %d times more than it was got", id, n)
			}
		}
	})
}
