package engine_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/selector"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

func TestEverySpellingOfAnIDFindsEveryOther(t *testing.T) {
	const digits, padded = "414d5120514d31202020202020202020a1b2c3d4e5f60718", "6f726465722d370000000000000000000000000000000000"
	inHex := func(s string) []string {
		upper := strings.ToUpper(s)
		return []string{"ID:AMQP_BINARY:" + upper, "ID:" + s, "ID:" + upper, s, upper}
	}
	ids := [][]string{inHex(digits), inHex(digits[:47] + "9"), append(inHex(padded), "order-7"), {"order-70"}, {"ID:" + digits[:46]}}
	all := slices.Concat(ids...)
	everywhere(t, func(r *rig) {
		// The spellings of one id lie in different index pages.
		r.Fill("Q", 100*len(all), func(i int) *message.Message {
			id := fmt.Sprint("other-", i)
			if i%100 == 0 {
				id = all[i/100]
			}
			return enginetest.Build(message.Fields{ID: id, CorrelationID: id, Body: []byte(id)})
		})
	}, func(r *rig) {
		selecting := func(format string, args ...any) []string {
			s, err := selector.Parse(fmt.Sprintf(format, args...))
			r.Must(err)
			return r.Read("Q", engine.ConsumerOptions{Browse: true, Selector: s})
		}
		for _, same := range ids {
			for _, id := range same {
				r.Same(r.Read("Q", engine.ConsumerOptions{Browse: true, MessageID: id}), same...)
				r.Same(r.Read("Q", engine.ConsumerOptions{Browse: true, CorrelationID: id}), same...)
				r.Same(r.Read("Q", engine.ConsumerOptions{Browse: true, MessageID: id, CorrelationID: same[0]}), same...)
				r.Same(selecting("JMSMessageID = '%s'", id), same...)
			}
			r.Same(selecting("JMSCorrelationID IN ('none', '%s')", same[len(same)-1]), same...)
			r.Same(selecting("NOT JMSCorrelationID <> '%s'", same[0]), same...)
		}
		r.Same(selecting("JMSMessageID = 'ID:414D%s'", digits[4:]), ids[0]...)
	})
}

func TestAWaitingGetterIsWokenByAnotherSpellingOfItsID(t *testing.T) {
	bubble(t, func(r *rig) {
		digits, woken := strings.Repeat("ab", 24), make(chan struct{}, 1)
		c, err := r.Session.OpenConsumer(context.Background(), "Q", engine.ConsumerOptions{CorrelationID: "ID:" + digits, Notify: func() {
			select {
			case woken <- struct{}{}:
			default:
			}
		}})
		r.Must(err)
		none, _ := r.consume(c)
		r.Same(none)
		r.Must(enginetest.Put(r.Session, "Q", enginetest.Build(message.Fields{CorrelationID: "ID:AMQP_BINARY:" + digits, Body: []byte("reply")})))
		<-woken
		got, _ := r.consume(c)
		r.Same(got, "reply")
	})
}
