package bridge

import (
	"context"
	"net"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/keelq/keelq/internal/frontend/channel"
	"github.com/keelq/keelq/internal/frontend/mqsc"
	model "github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/ops/status"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/repo"
)

// TestTheGuide runs its commands under the supervisor. Whatever they call is a broker in memory, without TLS.
func TestTheGuide(t *testing.T) {
	guide := repo.Read(t, "docs/guides/moving-a-queue-at-a-time.md")
	guide = strings.NewReplacer("+\n", "", "SSLCIPH(ANY_TLS12_OR_HIGHER)", "").Replace(guide)
	blocks := regexp.MustCompile("(?s)```mqsc\n(.*?)```").FindAllStringSubmatch(guide, -1)
	inBubble(t, func(r *rig) {
		old := newBroker(r.TB)
		old.Define(object.QLocal, "ORDERS")
		old.Define(object.QLocal, "INVOICES")
		supervisor := channel.New(r.Manager, channel.Options{
			Kinds: Kinds, Dial: func(context.Context, model.Address, bool) (net.Conn, error) { return r.socketTo(old), nil },
		})
		supervisor.Begin()
		defer supervisor.Close()
		do := func(script string) {
			for command := range strings.Lines(script) {
				if result := testkit.Must(mqsc.NewExecutor(admin.New(r.Manager))(context.Background(), mqsc.Command{Text: strings.TrimSpace(command)})); result.Outcome != mqsc.OK {
					t.Fatalf("%s: %+v", command, result)
				}
				synctest.Wait()
			}
		}

		old.Fill("ORDERS", 3, numbered)
		do(blocks[0][1] + "PING CHANNEL(OLD.ORDERS)")
		r.holds("ORDERS")
		do("ALTER QLOCAL(ORDERS) MAXDEPTH(2)\nSTART CHANNEL(OLD.ORDERS)")
		if c := status.Of(r.Manager).Channel(r.Object(object.Channel, "OLD.ORDERS"))[0]; !c.IsStuck() || !strings.Contains(c.LastError, "2053") {
			t.Errorf("with a full queue its status is %+v", c)
		}
		do("ALTER QLOCAL(ORDERS) MAXDEPTH(9)\nSTOP CHANNEL(OLD.ORDERS)\nSTART CHANNEL(OLD.ORDERS)")
		r.holds("ORDERS", numbers(3)...)

		do(blocks[1][1] + "START CHANNEL(TO.OLD)")
		r.Put("INVOICES", "paid")
		old.holds("INVOICES", "paid")

		do("STOP CHANNEL(OLD.ORDERS)\n" + blocks[2][1] + "START CHANNEL(ORDERS.BACK)")
		old.holds("ORDERS", numbers(3)...)
		r.depth("ORDERS", 0)
	})
}
