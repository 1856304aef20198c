package transport

import (
	"bufio"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/keelq/keelq/internal/base/descriptors"
	"github.com/keelq/keelq/internal/cluster/replica"
)

// Serve passes what arrives to h, in the background, until Close.
func (n *Network) Serve(h Handler) {
	// This bounds the connections that have not yet shown whose they are.
	handshakes := make(chan struct{}, descriptors.MemberHandshakes())
	n.workers.Go(func() {
		for {
			handshakes <- struct{}{}
			socket, err := n.listener.Accept()
			if err == nil {
				n.workers.Go(func() { n.serve(n.adopt(socket), h, handshakes) })
				continue
			}
			// Otherwise descriptors have run out, for now.
			if <-handshakes; errors.Is(err, net.ErrClosed) || !n.pause(n.timing.redial) {
				return
			}
		}
	})
}

func (n *Network) serve(w *wire, h Handler, handshakes chan struct{}) {
	defer w.Close()
	purpose, err := n.admit(w)
	<-handshakes
	switch {
	case err != nil:
		n.refusals.accepted(w.RemoteAddr(), err)
		linger(w.socket)
	case purpose == forStream:
		h.Serve(n.newStream(w))
	default:
		n.refusals.accepted(w.RemoteAddr(), n.receive(w, h))
	}
}

// linger lets the other end read why it was refused. A close with its bytes unread would reset the connection.
func linger(socket net.Conn) {
	_ = socket.(*net.TCPConn).CloseWrite()
	_, _ = io.CopyN(io.Discard, socket, readBuffer) // under the handshake's deadline
}

func (n *Network) receive(w *wire, h Handler) error {
	source := &notedReader{Reader: w.Conn}
	ended := make(chan struct{})
	defer close(ended)
	n.workers.Go(func() { n.beat(w, &source.read, ended) })
	in := frameReader{from: bufio.NewReaderSize(source, readBuffer), limit: replica.MaxFrame}
	for {
		frame, err := in.next(nil)
		if err != nil {
			return err
		}
		h.Receive(frame)
	}
}

// beat sends the pulse. It ends a connection that has been silent for longer than a
// sender keeps one, since that sender has gone without a word.
func (n *Network) beat(w *wire, read *atomic.Bool, ended <-chan struct{}) {
	defer w.Close()
	tick := time.NewTicker(n.timing.pulse)
	defer tick.Stop()
	for heard := time.Now(); time.Since(heard) < 3*n.timing.idle; {
		select {
		case <-ended:
			return
		case now := <-tick.C:
			if read.Swap(false) {
				heard = now
			}
		}
		if _, err := w.Write([]byte{pulse}); err != nil {
			<-ended // what has arrived may still be read
			return
		}
	}
}

// notedReader notes each read, which is cheaper than to move a deadline.
type notedReader struct {
	io.Reader
	read atomic.Bool
}

func (r *notedReader) Read(p []byte) (int, error) {
	r.read.Store(true)
	return r.Reader.Read(p)
}
