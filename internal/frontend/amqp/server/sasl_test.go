package server

import (
	"net"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/keelq/keelq/internal/frontend/amqp/frame"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

// pipeListener lets a server run on synctest's clock.
type pipeListener struct {
	sockets chan net.Conn
	close   sync.Once
}

func (l *pipeListener) Accept() (net.Conn, error) {
	if socket, open := <-l.sockets; open {
		return socket, nil
	}
	return nil, net.ErrClosed
}

func (l *pipeListener) Close() error   { l.close.Do(func() { close(l.sockets) }); return nil }
func (l *pipeListener) Addr() net.Addr { return &net.TCPAddr{} }

func TestOnlyWrongCredentialsAreRefusedForGood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{Rig: enginetest.Open(t), ctx: t.Context()}
		verifier, err := auth.NewVerifier("secret")
		r.Must(err)
		r.Must(r.Manager.Define(r.ctx, object.User, "ada", func(*object.Def) (map[string]string, error) {
			return auth.User{Name: "ada", Verifier: verifier}.Attrs(), nil
		}))
		server, listener := New(r.Manager, Options{}), &pipeListener{sockets: make(chan net.Conn)}
		defer server.Close()
		go server.Serve(listener) //nolint:errcheck // it ends with the test

		choose := func(mechanism symbol, response string) *peer {
			ours, theirs := net.Pipe()
			t.Cleanup(func() { _ = ours.Close() })
			listener.sockets <- theirs
			p := &peer{rig: r, socket: ours, reader: frame.NewReader(ours, maxFrameSize)}
			p.writeBytes(frame.HeaderSASL.Append(nil))
			p.header(frame.HeaderSASL)
			next[*frame.SASLMechanisms](p)
			p.writeBytes((&frame.SASLInit{Mechanism: mechanism, InitialResponse: []byte(response)}).Append(nil, 0))
			return p
		}
		want := func(what string, p *peer, code frame.SASLCode) {
			if got := next[*frame.SASLOutcome](p).Code; got != code {
				t.Errorf("%s: code %d, want %d", what, got, code)
			}
		}
		want("a wrong password", choose("PLAIN", "\x00ada\x00wrong"), frame.SASLAuth)

		slow := choose("PLAIN", "")
		next[*frame.SASLChallenge](slow)
		want("an answer that is late", slow, frame.SASLSysTemp)

		// The pauses after these add up to more than a login waits.
		var mistaken sync.WaitGroup
		for range 20 {
			mistaken.Go(func() { _, _ = r.Login().Check(r.ctx, "ada", "wrong", "pipe") })
			synctest.Wait()
		}
		want("a login that gets no turn", choose("PLAIN", "\x00ada\x00secret"), frame.SASLSysTemp)
		mistaken.Wait()
		want("the same, later", choose("PLAIN", "\x00ada\x00secret"), frame.SASLOK)
	})
}
