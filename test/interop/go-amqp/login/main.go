// Command login sends a message over TLS with each kind of login, and prints how that went.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"

	"github.com/Azure/go-amqp"
)

func main() {
	file := func(name string) string { return filepath.Join(os.Getenv("CERTIFICATES"), name) }
	server, err := os.ReadFile(file("server.pem"))
	if err != nil {
		log.Fatal(err)
	}
	bob, err := tls.LoadX509KeyPair(file("bob.pem"), file("bob.key"))
	if err != nil {
		log.Fatal(err)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(server)

	try := func(name string, sasl amqp.SASLType, own ...tls.Certificate) {
		switch err := send(&amqp.ConnOptions{SASLType: sasl, TLSConfig: &tls.Config{RootCAs: roots, Certificates: own}}); {
		case err == nil:
			fmt.Println(name + ": sent")
		case strings.Contains(err.Error(), "auth failed"):
			fmt.Println(name + ": refused")
		default:
			log.Fatal(err)
		}
	}
	try("password", amqp.SASLTypePlain("ada", os.Getenv("PASSWORD")))
	try("certificate", amqp.SASLTypeExternal(""), bob)
	try("wrong password", amqp.SASLTypePlain("ada", "wrong"))
}

func send(options *amqp.ConnOptions) error {
	ctx := context.Background()
	conn, err := amqp.Dial(ctx, os.Getenv("KEELQ_URL"), options)
	if err != nil {
		return err
	}
	defer conn.Close()
	session, err := conn.NewSession(ctx, nil)
	if err != nil {
		return err
	}
	sender, err := session.NewSender(ctx, "APP.Q", nil)
	if err != nil {
		return err
	}
	return sender.Send(ctx, amqp.NewMessage([]byte("hello")), nil)
}
