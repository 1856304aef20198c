package daemon

import (
	"testing"

	"github.com/Azure/go-amqp"

	"github.com/keelq/keelq"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/testkit"
)

// A link that ended at once would take its prefetch with it, at every attempt.
func TestMessagesAheadOfOneThatIsTooLargeCanBeSettled(t *testing.T) {
	s := door{script: []string{svrconn("NARROW", "MAXMSGL(1000)")}}.open(t)
	wide := s.mustDial(knock{})
	for queue, c := range map[string]struct {
		channel string
		options amqp.ReceiverOptions
		code    reason.Code
	}{
		"CHANNEL":    {"NARROW", amqp.ReceiverOptions{Credit: 10}, reason.DataLengthError},
		"PRESETTLED": {"NARROW", amqp.ReceiverOptions{Credit: 10, RequestedSenderSettleMode: amqp.SenderSettleModeSettled.Ptr()}, reason.DataLengthError},
		"LINK":       {"", amqp.ReceiverOptions{Credit: 10, MaxMessageSize: 1000}, reason.MessageTooBigForQ},
	} {
		s.mqsc("DEFINE QLOCAL(" + queue + ") BOTHRESH(1)")
		for _, size := range []int{1, 2, 3, 1001} {
			testkit.Must(0, wide.Put(s.ctx, queue, &keelq.Message{Body: make([]byte, size)}))
		}
		conn, session, err := s.dialAMQP(knock{channel: c.channel})
		testkit.Check(t, err)
		receiver := testkit.Must(session.NewReceiver(s.ctx, queue, &c.options))
		for range 3 {
			m, err := receiver.Receive(s.ctx, nil)
			testkit.Check(t, err)
			if c.options.RequestedSenderSettleMode == nil {
				testkit.Must(conn.NewSession(s.ctx, nil)) // by when any detach has arrived
				testkit.Check(t, receiver.AcceptMessage(s.ctx, m))
			}
		}
		testkit.WantReason(t, withReason(errorOf(receiver.Receive(s.ctx, nil))), c.code)
		testkit.Check(t, conn.Close())
		if m := testkit.Must(wide.Get(s.ctx, queue)); len(m.Body) != 1001 || m.BackoutCount != 0 {
			t.Errorf("%s has a message of %d bytes, backed out %d times", queue, len(m.Body), m.BackoutCount)
		}
	}
}
