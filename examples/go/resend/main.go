// Resend puts payments on a replicated queue manager, each exactly once, whichever
// members fail meanwhile. KEELQ_URL lists the members with commas between them.
// The queue needs a duplicate window:
//
//	echo 'DEFINE QLOCAL(PAYMENTS) DUPWINDOW(600)' | keelq mqsc
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"github.com/keelq/keelq"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	members := strings.Split(cmp.Or(os.Getenv("KEELQ_URL"), "amqp://127.0.0.1:5672"), ",")
	qm, err := keelq.Dial(ctx, members[0], &keelq.DialOptions{Failover: members[1:]})
	if err != nil {
		return err
	}
	defer qm.Close()

	// An id that names the payment makes even a second run of this program harmless.
	for _, id := range []string{"payment-1", "payment-2", "payment-3"} {
		if err := putOnce(ctx, qm, &keelq.Message{ID: id, Body: []byte(id), ContentType: "text/plain"}); err != nil {
			return fmt.Errorf("%s may not be stored: %w", id, err)
		}
		fmt.Println(id, "is stored")
	}
	return nil
}

func putOnce(ctx context.Context, qm *keelq.QueueManager, m *keelq.Message) error {
	// Resends must end well within the queue's window.
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	for {
		err := qm.Put(ctx, "PAYMENTS", m)
		if ctx.Err() != nil || !errors.Is(err, keelq.ErrOutcomeUnknown) && !errors.Is(err, keelq.ErrConnectionBroken) {
			return err
		}
		log.Printf("resending: %v", err)
	}
}
