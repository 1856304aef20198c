// Command embed puts its second argument on a queue in the folder that is its
// first. With only the folder, it gets that message and prints it.
package main

import (
	"context"
	"errors"
	"log"
	"os"

	"github.com/keelq/keelq"
)

func main() {
	if err := run(context.Background(), os.Args[1], os.Args[2:]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, dir string, body []string) (err error) {
	qm, err := keelq.Open(ctx, dir, nil)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, qm.Close()) }()
	if len(body) > 0 {
		return qm.Put(ctx, "orders", &keelq.Message{Body: []byte(body[0])})
	}
	m, err := qm.Get(ctx, "orders")
	if err == nil {
		_, err = os.Stdout.Write(m.Body)
	}
	return err
}
