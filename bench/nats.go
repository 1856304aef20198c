package main

import (
	"context"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/keelq/keelq/internal/cli/bench"
)

const natsConsumer = "workers"

// natsBroker is an address. A queue is a work-queue stream with one shared pull consumer.
type natsBroker string

func dialNATS(_ context.Context, address string) (bench.Broker, error) {
	return natsBroker(address), nil
}

func (b natsBroker) connect() (jetstream.JetStream, error) {
	conn, err := nats.Connect("nats://"+string(b), nats.NoReconnect())
	if err != nil {
		return nil, err
	}
	return jetstream.New(conn, jetstream.WithDefaultTimeout(bench.StallTimeout))
}

func (b natsBroker) Create(ctx context.Context, queue string) error {
	js, err := b.connect()
	if err != nil {
		return err
	}
	defer js.Conn().Close()
	stream, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: queue, Retention: jetstream.WorkQueuePolicy, Storage: jetstream.FileStorage})
	if err != nil {
		return err
	}
	// As with the others, only each consumer's prefetch limits what is unacknowledged.
	_, err = stream.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: natsConsumer, AckPolicy: jetstream.AckExplicitPolicy, MaxAckPending: -1})
	return err
}

func (b natsBroker) Delete(ctx context.Context, queue string) error {
	js, err := b.connect()
	if err != nil {
		return err
	}
	defer js.Conn().Close()
	return js.DeleteStream(ctx, queue)
}

func (b natsBroker) Sender(_ context.Context, queue string) (bench.Sender, error) {
	js, err := b.connect()
	return natsSender{js, queue}, err
}

type natsSender struct {
	js      jetstream.JetStream
	subject string
}

func (s natsSender) Send(_ context.Context, body []byte) (bench.Step, error) {
	future, err := s.js.PublishAsync(s.subject, body)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context) error {
		select {
		case <-future.Ok():
			return nil
		case err := <-future.Err():
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}, nil
}

func (s natsSender) Close(context.Context) { s.js.Conn().Close() }

func (b natsBroker) Receiver(ctx context.Context, queue string, prefetch int) (bench.Receiver, error) {
	js, err := b.connect()
	if err != nil {
		return nil, err
	}
	var messages jetstream.MessagesContext
	consumer, err := js.Consumer(ctx, queue, natsConsumer)
	if err == nil {
		messages, err = consumer.Messages(jetstream.PullMaxMessages(prefetch))
	}
	if err != nil {
		js.Conn().Close()
		return nil, err
	}
	return natsReceiver{js.Conn(), messages}, nil
}

type natsReceiver struct {
	conn     *nats.Conn
	messages jetstream.MessagesContext
}

func (r natsReceiver) Receive(ctx context.Context) ([]byte, bench.Step, error) {
	m, err := r.messages.Next(jetstream.NextContext(ctx))
	if err != nil {
		return nil, nil, err
	}
	return m.Data(), func(context.Context) error { return m.Ack() }, nil
}

func (r natsReceiver) Close(context.Context) {
	r.messages.Stop()
	r.conn.Close()
}
