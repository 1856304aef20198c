package transfer

import (
	"bufio"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"net"
	"os"
	"sync/atomic"
	"time"
)

// kind is the type of a frame. A frame is
//
//	| length of the payload 4 | kind 1 | payload | CRC-32C 4 |
//
// The checksum goes on from that of the frame before, so it also shows one that is missing. Messages
// carry no number, and the next would be taken for that one.
type kind uint8

const (
	// These two keep their numbers and their first fields in every version.
	kindHello kind = iota + 1
	kindClose

	kindBeat
	kindEcho
	kindAsk      // the sender holds its position, and wants the receiver's
	kindPosition // the answer
	kindBegin    // the mark from which the sender numbers
	kindMessage
	kindBatch   // ends one, with the number of its last message
	kindArrived // the last number that the receiver has committed
)

const (
	headSize, sumSize = 5, 4
	bufferSize        = 32 << 10
	// controlLimit bounds a frame that is no message.
	controlLimit = 64 << 10

	// maxBeat is the longest that an end stays silent, whatever HBINT says. A dead partner would
	// otherwise hold up messages for minutes, while another member of its group serves.
	maxBeat = 10 * time.Second
	// missedBeats end a connection.
	missedBeats = 3
	// linger is how long a last frame is given to be read.
	linger = time.Second
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// link is a connection in frames. One goroutine may read while another writes.
type link struct {
	conn     net.Conn
	in       *bufio.Reader
	out      *bufio.Writer // keeps its first error
	progress *Progress
	opened   time.Time

	// These are fixed by the greeting.
	beat  time.Duration
	limit uint32

	interrupted       atomic.Bool
	readHead, outHead [headSize]byte
	readSum, outSum   uint32
}

func newLink(conn net.Conn, progress *Progress) *link {
	l := &link{conn: conn, progress: progress, opened: time.Now(), beat: maxBeat, limit: controlLimit}
	l.in, l.out = bufio.NewReaderSize(l, bufferSize), bufio.NewWriterSize(l, bufferSize)
	return l
}

var errInterrupted = errors.New("the read was interrupted")

// Read is for l.in.
func (l *link) Read(b []byte) (int, error) {
	patience := missedBeats * l.beat
	_ = l.conn.SetReadDeadline(time.Now().Add(patience)) // a closed connection fails the read too
	if l.interrupted.Load() {
		return 0, errInterrupted
	}
	n, err := l.conn.Read(b)
	l.progress.received.Add(int64(n))
	switch {
	case err == nil:
		return n, nil
	case l.interrupted.Load():
		return n, errInterrupted
	case errors.Is(err, os.ErrDeadlineExceeded):
		return n, lost(idTimedOut, "the partner has sent nothing for %v", patience)
	case errors.Is(err, io.EOF):
		return n, lost(idClosed, "the partner has closed the connection without a word")
	}
	return n, lost(idReadFailed, "the connection has failed: %v", err)
}

// Write is for l.out.
func (l *link) Write(b []byte) (int, error) {
	n, err := l.conn.Write(b)
	l.progress.sent.Add(int64(n))
	if err != nil {
		return n, lost(idWriteFailed, "the connection has failed: %v", err)
	}
	return n, nil
}

// interrupt fails the read that is waiting, and all later ones that would.
func (l *link) interrupt() {
	l.interrupted.Store(true)
	_ = l.conn.SetReadDeadline(time.Unix(1, 0))
}

// write buffers a frame. Its error comes with the next flush.
func (l *link) write(k kind, parts ...[]byte) {
	l.progress.framesSent.Add(1)
	size := 0
	for _, p := range parts {
		size += len(p)
	}
	head := append(binary.BigEndian.AppendUint32(l.outHead[:0], uint32(size)), byte(k))
	l.outSum = crc32.Update(l.outSum, castagnoli, head)
	_, _ = l.out.Write(head)
	for _, p := range parts {
		l.outSum = crc32.Update(l.outSum, castagnoli, p)
		_, _ = l.out.Write(p)
	}
	_, _ = l.out.Write(binary.BigEndian.AppendUint32(head[:0], l.outSum))
}

func (l *link) send(k kind, payload []byte) error {
	l.write(k, payload)
	return l.out.Flush()
}

// read returns the next frame that is not a heartbeat, in memory of its own. A close is a *closing.
func (l *link) read() (kind, []byte, error) {
	for {
		head := l.readHead[:]
		if _, err := io.ReadFull(l.in, head); err != nil {
			return 0, nil, err
		}
		size, k := binary.BigEndian.Uint32(head), kind(head[headSize-1])
		if size > l.limit {
			return 0, nil, garbled("a frame of %d bytes, when the limit is %d", size, l.limit)
		}
		b := make([]byte, size+sumSize)
		if _, err := io.ReadFull(l.in, b); err != nil {
			return 0, nil, err
		}
		l.progress.framesReceived.Add(1)
		payload := b[:size:size]
		switch l.readSum = crc32.Update(crc32.Update(l.readSum, castagnoli, head), castagnoli, payload); {
		case l.readSum != binary.BigEndian.Uint32(b[size:]):
			return 0, nil, garbled("a frame that was damaged or lost on its way")
		case k == kindClose:
			return 0, nil, readClosing(payload)
		case k != kindBeat:
			return k, payload, nil
		}
	}
}

// expect reads a frame that must be of that kind.
func (l *link) expect(want kind) ([]byte, error) {
	k, payload, err := l.read()
	if err == nil && k != want {
		err = garbled("a frame of kind %d, where one of kind %d was due", k, want)
	}
	return payload, err
}

// speaker is the goroutine that writes while a channel runs.
type speaker struct {
	link       *link
	wake       chan struct{}
	stop, done chan struct{}
	err        error // set before done is closed
}

// speak has say write what there is, whenever it is woken and once at the end, and fills silence with heartbeats.
func (l *link) speak(say func()) *speaker {
	s := &speaker{link: l, wake: make(chan struct{}, 1), stop: make(chan struct{}), done: make(chan struct{})}
	go func() {
		defer close(s.done)
		quiet := time.NewTimer(l.beat)
		defer quiet.Stop()
		for last := false; !last && s.err == nil; s.err = l.out.Flush() {
			before := l.progress.sent.Load()
			select {
			case <-s.wake:
			case <-quiet.C:
				l.write(kindBeat)
			case <-s.stop:
				last = true
			}
			if say(); l.out.Buffered() > 0 || l.progress.sent.Load() != before {
				quiet.Reset(l.beat)
			}
		}
	}()
	return s
}

// end does not wait long for a partner that has stopped reading.
func (s *speaker) end() {
	_ = s.link.conn.SetWriteDeadline(time.Now().Add(linger))
	close(s.stop)
	<-s.done
}

// hangUp sends the last frame, and waits a moment for the partner to close. To close first, with
// input unread, would reset the connection, and the frame could be lost. Nothing else may be using l.
func (l *link) hangUp(c *closing) {
	_ = l.conn.SetDeadline(time.Now().Add(linger))
	drained := make(chan struct{})
	go func() {
		defer close(drained)
		_, _ = io.Copy(io.Discard, l.conn)
	}()
	_ = l.send(kindClose, c.append(nil)) // the partner finds out either way
	<-drained
}
