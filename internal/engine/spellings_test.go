package engine

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/selector"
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
		r.fill("Q", 100*len(all), func(i int) *message.Message {
			id := fmt.Sprint("other-", i)
			if i%100 == 0 {
				id = all[i/100]
			}
			return build(message.Fields{ID: id, CorrelationID: id, Body: []byte(id)})
		})
	}, func(r *rig) {
		selecting := func(format string, args ...any) []string {
			s, err := selector.Parse(fmt.Sprintf(format, args...))
			r.must(err)
			return r.read("Q", ConsumerOptions{Browse: true, Selector: s})
		}
		for _, same := range ids {
			for _, id := range same {
				r.same(r.read("Q", ConsumerOptions{Browse: true, MessageID: id}), same...)
				r.same(r.read("Q", ConsumerOptions{Browse: true, CorrelationID: id}), same...)
				r.same(r.read("Q", ConsumerOptions{Browse: true, MessageID: id, CorrelationID: same[0]}), same...)
				r.same(selecting("JMSMessageID = '%s'", id), same...)
			}
			r.same(selecting("JMSCorrelationID IN ('none', '%s')", same[len(same)-1]), same...)
			r.same(selecting("NOT JMSCorrelationID <> '%s'", same[0]), same...)
		}
		r.same(selecting("JMSMessageID = 'ID:414D%s'", digits[4:]), ids[0]...)
	})
}

func TestAWaitingGetterIsWokenByAnotherSpellingOfItsID(t *testing.T) {
	bubble(t, func(r *rig) {
		digits, woken := strings.Repeat("ab", 24), make(chan struct{}, 1)
		c, err := r.s.OpenConsumer(context.Background(), "Q", ConsumerOptions{CorrelationID: "ID:" + digits, Notify: func() { signal(woken) }})
		r.must(err)
		none, _ := r.consume(c)
		r.same(none)
		r.must(putOn(r.s, "Q", build(message.Fields{CorrelationID: "ID:AMQP_BINARY:" + digits, Body: []byte("reply")})))
		<-woken
		got, _ := r.consume(c)
		r.same(got, "reply")
	})
}
