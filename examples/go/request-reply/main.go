// Request-reply sends a request, and waits for its reply on a temporary queue. The
// service that answers would usually be another program.
package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/keelq/keelq"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	qm, err := keelq.Dial(ctx, cmp.Or(os.Getenv("KEELQ_URL"), "amqp://127.0.0.1:5672"), nil)
	if err != nil {
		return err
	}
	defer qm.Close()

	served := make(chan error, 1)
	go func() { served <- serveOne(ctx, qm) }()

	replies, err := qm.CreateTemporaryQueue(ctx)
	if err != nil {
		return err
	}
	defer replies.Close()
	request := &keelq.Message{
		Body: []byte("hello"), ContentType: "text/plain", ReplyTo: replies.Name(),
		Expiry: time.Now().Add(10 * time.Second), // nobody waits for the reply after that
	}
	if err := qm.Put(ctx, "REQUESTS", request); err != nil {
		return err
	}
	reply, err := qm.Get(ctx, replies.Name(), keelq.ByCorrelationID(request.ID), keelq.Wait(10*time.Second))
	if err != nil {
		return err
	}
	fmt.Printf("%s -> %s\n", request.Body, reply.Body)
	return <-served
}

func serveOne(ctx context.Context, qm *keelq.QueueManager) error {
	request, err := qm.Get(ctx, "REQUESTS", keelq.Wait(10*time.Second))
	if err != nil {
		return err
	}
	return qm.Put(ctx, request.ReplyTo, &keelq.Message{
		Body: bytes.ToUpper(request.Body), ContentType: "text/plain", CorrelationID: request.ID,
	})
}
