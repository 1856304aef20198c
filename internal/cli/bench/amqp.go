package bench

import (
	"context"
	"errors"
	"fmt"
	"net/url"

	"github.com/Azure/go-amqp"

	"github.com/keelq/keelq/internal/base/reason"
)

// AMQP is any AMQP 1.0 broker. It is reached through go-amqp, which favours none.
type AMQP struct {
	url      *url.URL
	isRabbit bool
	node     any // RabbitMQ's, at url
	// Replicas, unless 0, is how many a RabbitMQ queue must have, with its leader on this node.
	Replicas int
}

// ParseURL accepts amqp[s]://[user:password@]host[:port]. Its error never repeats a password.
func ParseURL(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "amqp" && u.Scheme != "amqps" || u.Hostname() == "" || u.Path != "" && u.Path != "/" {
		return nil, errors.New("write the URL as amqp://[user:password@]host[:port], or with amqps")
	}
	return u, nil
}

// DialAMQP checks that the broker answers, and learns what kind it is.
func DialAMQP(ctx context.Context, u *url.URL) (*AMQP, error) {
	b := &AMQP{url: u}
	conn, _, err := b.connect(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	b.isRabbit, b.node = conn.Properties()["product"] == "RabbitMQ", conn.Properties()["node"]
	return b, nil
}

func (b *AMQP) connect(ctx context.Context) (*amqp.Conn, *amqp.Session, error) {
	ctx, cancel := context.WithTimeout(ctx, StallTimeout)
	defer cancel()
	options := &amqp.ConnOptions{WriteTimeout: StallTimeout}
	if b.url.User == nil {
		options.SASLType = amqp.SASLTypeAnonymous()
	}
	conn, err := amqp.Dial(ctx, b.url.String(), options)
	if err != nil {
		return nil, nil, reason.QMgrNotAvailable.Errorf("cannot connect to %s: %v; check the address and the login", b.url.Host, err)
	}
	session, err := conn.NewSession(ctx, nil)
	if err != nil {
		conn.Close()
		return nil, nil, err
	}
	return conn, session, nil
}

// Create implements Broker. AMQP has no standard way to make a durable queue.
func (b *AMQP) Create(ctx context.Context, queue string) error {
	if !b.isRabbit {
		return nil
	}
	reply, err := b.manageRabbit(ctx, "PUT", queue, map[string]any{"durable": true, "arguments": map[string]any{"x-queue-type": "quorum"}})
	if err != nil || b.Replicas == 0 {
		return err
	}
	made, _ := reply.(map[string]any)
	if replicas, _ := made["replicas"].([]string); len(replicas) != b.Replicas || made["leader"] != b.node {
		return errors.Join(b.Delete(ctx, queue), fmt.Errorf("RabbitMQ gave a queue the replicas %v and the leader %v, not %d led by %v; wait until every node has joined",
			made["replicas"], made["leader"], b.Replicas, b.node))
	}
	return nil
}

// Delete implements Broker.
func (b *AMQP) Delete(ctx context.Context, queue string) error {
	if !b.isRabbit {
		return errors.ErrUnsupported
	}
	_, err := b.manageRabbit(ctx, "DELETE", queue, amqp.Null{})
	return err
}

// manageRabbit repeats a request that has overtaken the credit for its reply, which
// RabbitMQ refuses. go-amqp has no way to wait until credit is sent.
func (b *AMQP) manageRabbit(ctx context.Context, method, queue string, body any) (any, error) {
	const attempts = 3
	for attempt := 1; ; attempt++ {
		reply, err := b.askRabbit(ctx, method, queue, body)
		if refusal, ok := errors.AsType[*amqp.Error](err); !ok || refusal.Condition != amqp.ErrCondPreconditionFailed || attempt == attempts {
			return reply, err
		}
	}
}

// askRabbit sends one request to the management node.
func (b *AMQP) askRabbit(ctx context.Context, method, queue string, body any) (any, error) {
	const node = "/management"
	conn, session, err := b.connect(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, StallTimeout)
	defer cancel()
	paired, settled := map[string]any{"paired": true}, amqp.SenderSettleModeSettled.Ptr()
	// The receiver goes first, to give its credit a start.
	replies, err := session.NewReceiver(ctx, node, &amqp.ReceiverOptions{Name: node, TargetAddress: node, Properties: paired, RequestedSenderSettleMode: settled})
	if err != nil {
		return nil, err
	}
	requests, err := session.NewSender(ctx, node, &amqp.SenderOptions{Name: node, SourceAddress: node, Properties: paired, SettlementMode: settled})
	if err != nil {
		return nil, err
	}
	properties := &amqp.MessageProperties{MessageID: queue, To: new(b.address(queue)), Subject: &method, ReplyTo: new("$me")}
	if err := requests.Send(ctx, &amqp.Message{Properties: properties, Value: body}, nil); err != nil {
		return nil, err
	}
	reply, err := replies.Receive(ctx, nil)
	if err != nil {
		return nil, err
	}
	if p := reply.Properties; p == nil || p.Subject == nil || *p.Subject != "200" && *p.Subject != "201" {
		return nil, fmt.Errorf("RabbitMQ refused %s of queue %s: %v; check the user's permissions", method, queue, reply.Value)
	}
	return reply.Value, nil
}

func (b *AMQP) address(queue string) string {
	if b.isRabbit {
		return "/queues/" + queue
	}
	return queue
}

// Without a capability, Artemis takes a new address for a topic, and keelq for a queue.
var queueCapability, topicCapability = []string{"queue"}, []string{"topic"}

// Sender implements Broker.
func (b *AMQP) Sender(ctx context.Context, queue string) (Sender, error) {
	return b.sender(ctx, b.address(queue), queueCapability)
}

// Publisher implements Topics.
func (b *AMQP) Publisher(ctx context.Context, topic string) (Sender, error) {
	return b.sender(ctx, topic, topicCapability)
}

func (b *AMQP) sender(ctx context.Context, address string, capabilities []string) (Sender, error) {
	conn, session, err := b.connect(ctx)
	if err != nil {
		return nil, err
	}
	link, err := session.NewSender(ctx, address, &amqp.SenderOptions{TargetCapabilities: capabilities})
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("cannot send to a new queue: %w; the broker must make queues on first use, or else be named with -m", err)
	}
	return amqpSender{conn, link}, nil
}

type amqpSender struct {
	conn *amqp.Conn
	link *amqp.Sender
}

var durable = &amqp.MessageHeader{Durable: true, Priority: 4}

func (s amqpSender) Send(ctx context.Context, body []byte) (Step, error) {
	receipt, err := s.link.SendWithReceipt(ctx, &amqp.Message{Header: durable, Data: [][]byte{body}}, nil)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context) error {
		state, err := receipt.Wait(ctx)
		if _, accepted := state.(*amqp.StateAccepted); err == nil && !accepted {
			err = fmt.Errorf("the broker did not accept a message: %v", state)
		}
		return err
	}, nil
}

func (s amqpSender) Close(context.Context) { s.conn.Close() }

// Receiver implements Broker.
func (b *AMQP) Receiver(ctx context.Context, queue string, prefetch int) (Receiver, error) {
	return b.receiver(ctx, b.address(queue), &amqp.ReceiverOptions{Credit: int32(prefetch), SourceCapabilities: queueCapability})
}

// Subscriber implements Topics. go-amqp's random container id and link name identify the subscription.
func (b *AMQP) Subscriber(ctx context.Context, topic string, prefetch int) (Receiver, error) {
	return b.receiver(ctx, topic, &amqp.ReceiverOptions{
		Credit: int32(prefetch), SourceCapabilities: topicCapability,
		SourceDurability: amqp.DurabilityUnsettledState, SourceExpiryPolicy: amqp.ExpiryPolicyNever,
	})
}

func (b *AMQP) receiver(ctx context.Context, address string, options *amqp.ReceiverOptions) (Receiver, error) {
	conn, session, err := b.connect(ctx)
	if err != nil {
		return nil, err
	}
	link, err := session.NewReceiver(ctx, address, options)
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("cannot receive from %s: %w", address, err)
	}
	return amqpReceiver{conn, link}, nil
}

type amqpReceiver struct {
	conn *amqp.Conn
	link *amqp.Receiver
}

func (r amqpReceiver) Receive(ctx context.Context) ([]byte, Step, error) {
	m, err := r.link.Receive(ctx, nil)
	if err != nil {
		return nil, nil, err
	}
	return m.GetData(), func(ctx context.Context) error { return r.link.AcceptMessage(ctx, m) }, nil
}

// Close detaches first, so that the broker has taken every acknowledgement.
func (r amqpReceiver) Close(ctx context.Context) {
	r.link.Close(ctx)
	r.conn.Close()
}
