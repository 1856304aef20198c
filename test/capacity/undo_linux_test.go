package capacity

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/keelq/keelq"
	"github.com/keelq/keelq/internal/ops/history"
	"github.com/keelq/keelq/internal/testkit"
)

// One member clears the queue, another begins the undo and is killed, and the third ends it.
func TestAClearInAGroupUnderLoadIsUndoneAcrossTakeovers(t *testing.T) {
	const cleared, senders = 6000, 4
	g := startGroup(t, testkit.Build(t, "cmd/keelq"), "--log-type", "linear", "--max-log-file-size", "1MiB")
	g.mqsc(t, "ALTER QMGR IMGSCHED(AUTO) IMGLOGLN(1)\nDEFINE QLOCAL(ORDERS) DUPWINDOW(600) DUPIDS(1000000) MAXDEPTH(999999999)\nDEFINE QLOCAL(BUSY) MAXDEPTH(999999999)")
	var orders strings.Builder
	for i := range cleared {
		orders.WriteString("order " + strconv.Itoa(i) + " " + string(payload) + "\n")
	}
	g.active(t).Run(t, strings.NewReader(orders.String()), "put", "ORDERS")

	qm := g.dial(t)
	var sent, sentToOrders atomic.Int64
	var wasCleared, stop atomic.Bool
	var sending sync.WaitGroup
	ctx, cancel := context.WithCancel(t.Context())
	defer func() { cancel(); sending.Wait() }()
	for range senders {
		sending.Go(func() {
			for ; !stop.Load(); sent.Add(1) {
				queue, m := "BUSY", &keelq.Message{Body: payload}
				if wasCleared.Load() {
					id := strconv.FormatInt(sentToOrders.Add(1), 10)
					queue, m = "ORDERS", &keelq.Message{ID: id, Body: []byte(id)}
				}
				if _, err := resend(ctx, qm, queue, m); err != nil {
					if !errors.Is(err, context.Canceled) {
						t.Errorf("a put: %v", err)
					}
					return
				}
			}
		})
	}
	awaitPuts := func() {
		goal := sent.Load() + 50
		waitFor(t, "more puts", func() bool { return sent.Load() >= goal || t.Failed() })
	}
	takeOver := func(m *member) {
		m.kill()
		g.without(m).active(t)
		m.launch(t)
		awaitPuts()
	}

	awaitPuts()
	g.mqsc(t, "CLEAR QLOCAL(ORDERS)")
	wasCleared.Store(true)
	takeOver(g.active(t))

	second := g.active(t)
	second.Run(t, nil, "image")
	undo := second.Command("undo", "ORDERS", "--yes")
	testkit.Check(t, undo.Start())
	var result history.Undone
	waitFor(t, "the undo to begin", func() bool {
		for m, err := range qm.Browse(ctx, "ORDERS") {
			if err == nil && len(m.Body) > payloadSize {
				return true
			}
		}
		return false
	})
	takeOver(second)
	_ = undo.Wait() // it fails, unless it had ended
	testkit.Check(t, json.Unmarshal([]byte(g.active(t).Run(t, nil, "undo", "ORDERS", "--yes", "--json")), &result))
	t.Logf("%d of %d were left after the takeover", result.Left, result.Persistent)
	stop.Store(true)
	sending.Wait()

	var back strings.Builder
	arrivals := map[string]bool{}
	for _, body := range bodies(t, qm, "ORDERS") {
		if strings.HasPrefix(body, "order ") {
			back.WriteString(body + "\n")
		} else if arrivals[body] = !arrivals[body]; !arrivals[body] {
			t.Errorf("message %s, which came after the clear, is there twice", body)
		}
	}
	if back.String() != orders.String() || int64(len(arrivals)) != sentToOrders.Load() {
		t.Errorf("%d of %d are back, or in another order, beside %d of %d later ones", strings.Count(back.String(), "\n"), cleared, len(arrivals), sentToOrders.Load())
	}
}
