package api

import (
	"errors"
	"testing"
	"time"

	"github.com/keelq/keelq"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/apitest"
)

func TestPuttingAMessageAgainIsHarmlessWithinTheWindow(t *testing.T) {
	bothWays(t, "DEFINE QLOCAL(PAYMENTS) DUPWINDOW(600) MAXDEPTH(2)", func(t *testing.T, f fixture) {
		ctx, first, second := t.Context(), text("first"), text("second")
		testkit.Check(t, f.Put(ctx, "PAYMENTS", first))
		testkit.Check(t, f.Put(ctx, "PAYMENTS", first))

		undone := f.begin()
		testkit.Check(t, undone.Put(ctx, "PAYMENTS", second))
		undone.Rollback()
		testkit.Eventually(t, "the rollback", func() bool { return f.status("PAYMENTS").Uncommitted == 0 })
		tx := f.begin()
		for _, m := range []*keelq.Message{second, first} { // which finds the queue full
			testkit.Check(t, tx.Put(ctx, "PAYMENTS", m))
		}
		testkit.Check(t, tx.Commit(ctx))

		f.body("first")(f.Get(ctx, "PAYMENTS"))
		testkit.Check(t, f.Put(ctx, "PAYMENTS", first))
		f.holds("PAYMENTS", "second")
		if n := f.status("PAYMENTS").Duplicates; n != 3 {
			t.Errorf("%d duplicates were counted", n)
		}
	})
}

const onceScript = "DEFINE QLOCAL(Q) DUPWINDOW(600)"

func TestAMadeUpIDIsRepeatedOnlyForAResend(t *testing.T) {
	bothWays(t, onceScript, func(t *testing.T, f fixture) {
		m, tx := &keelq.Message{}, f.begin()
		for _, body := range []string{"one", "two", "three"} {
			m.Body = []byte(body)
			for _, resend := range []bool{false, true} {
				if testkit.Check(t, f.Put(t.Context(), "Q", m)); m.Duplicate != resend {
					t.Errorf("%s, resent: %v, was a duplicate: %v", body, resend, m.Duplicate)
				}
			}
		}
		for _, n := range []int{1, 2, 2} {
			m.Properties = map[string]any{"n": n}
			testkit.Check(t, tx.Put(t.Context(), "Q", m))
		}
		if testkit.Check(t, tx.Commit(t.Context())); tx.Duplicates() != 1 {
			t.Errorf("the transaction had %d duplicates", tx.Duplicates())
		}
		f.holds("Q", "one", "two", "three", "three", "three")
	})
}

func TestAReceivedMessageCanBePutBack(t *testing.T) {
	bothWays(t, onceScript, func(t *testing.T, f fixture) {
		ctx := t.Context()
		f.put("Q", "job")
		for range 3 {
			m := f.body("job")(f.Get(ctx, "Q"))
			testkit.Check(t, f.Put(ctx, "Q", m))
			testkit.Check(t, f.Put(ctx, "Q", m)) // as after an unknown outcome
			tx := f.begin()
			testkit.Check(t, tx.Put(ctx, "Q", f.body("job")(tx.Get(ctx, "Q"))))
			testkit.Check(t, tx.Commit(ctx))
		}
		f.holds("Q", "job")
	})
}

func TestAReceivedMessageCanBePutBackOnAnotherConnection(t *testing.T) {
	qm := apitest.Open(t, t.TempDir(), onceScript)
	f, url := embedded(t, qm), apitest.Serve(t, qm)
	f.put("Q", "job")
	m := f.body("job")(apitest.Dial(t, url, nil).Get(t.Context(), "Q"))
	testkit.Check(t, apitest.Dial(t, url, nil).Put(t.Context(), "Q", m))
	f.holds("Q", "job")
}

func TestOnlyAPutThatMayHaveBeenStoredIsResent(t *testing.T) {
	bothWays(t, onceScript+" MAXDEPTH(1)", func(t *testing.T, f fixture) {
		ctx := t.Context()
		f.put("Q", "job")
		for name, earlier := range map[string]func(*keelq.Message){
			"was refused": func(m *keelq.Message) {
				f.put("Q", "fills it")
				if err := f.Put(ctx, "Q", m); !errors.Is(err, keelq.ErrQueueFull) {
					t.Errorf("the put gave %v", err)
				}
				f.body("fills it")(f.Get(ctx, "Q"))
			},
			"was rolled back": func(m *keelq.Message) {
				tx := f.begin()
				testkit.Check(t, tx.Put(ctx, "Q", m))
				tx.Rollback()
				testkit.Eventually(t, "the rollback", func() bool { return f.status("Q").Uncommitted == 0 })
			},
			"went elsewhere": func(m *keelq.Message) { testkit.Check(t, f.Put(ctx, "AUDIT", m)) },
		} {
			got := f.body("job")(f.Get(ctx, "Q"))
			back := &keelq.Message{ID: got.ID, Body: got.Body}
			earlier(back)
			if testkit.Check(t, f.Put(ctx, "Q", back)); back.Duplicate {
				t.Fatalf("a put back was dropped after one that %s", name)
			}
		}
		f.holds("Q", "job")
	})
}

func TestAResendIsKnownAfterItsOwnConnectionHasGotTheMessage(t *testing.T) {
	bothWays(t, onceScript, func(t *testing.T, f fixture) {
		ctx, m, tx := t.Context(), &keelq.Message{ID: "a", Body: []byte("job")}, f.begin()
		testkit.Check(t, tx.Put(ctx, "Q", m))
		testkit.Check(t, tx.Commit(ctx))
		f.body("job")(f.Get(ctx, "Q"))
		undone := f.begin()
		testkit.Check(t, undone.Put(ctx, "Q", m))
		undone.Rollback()
		testkit.Check(t, f.Put(ctx, "Q", m))
		f.holds("Q")
	})
}

func TestAnotherDeliveryTimeMakesAnotherMessage(t *testing.T) {
	bothWays(t, onceScript, func(t *testing.T, f fixture) {
		reminder := text("pay")
		for hours := range 3 {
			reminder.DeliveryTime = time.Now().Add(time.Duration(1+hours) * time.Hour)
			testkit.Check(t, f.Put(t.Context(), "Q", reminder))
		}
		if depth := f.status("Q").Depth; depth != 3 {
			t.Errorf("%d of 3 were stored", depth)
		}
	})
}
