package replica

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/roster"
)

// A call is one stream: a request and a reply in JSON, and for some calls data
// after that. All travel as chunks, each after its length in 4 bytes.
type request struct {
	Version int
	Op      op
	QMgr    string
	Group   roster.ID // zero from a member that has none yet
	// MaxLevel is the highest format level that the caller reads. The first release leaves it out.
	MaxLevel int

	Peer   roster.Peer   `json:",omitzero"`
	ID     uint64        `json:",omitzero"`
	Wanted engine.Wanted `json:",omitzero"`
}

type op string

const (
	opDescribe op = "describe"
	opJoin     op = "join" // and then as opSnapshot
	opSnapshot op = "snapshot"
	opFetch    op = "fetch"
	opAdd      op = "add"
	opRemove   op = "remove"
	opHandOver op = "hand over"
)

type reply struct {
	Error string      `json:",omitzero"`
	Code  reason.Code `json:",omitzero"`
	// NotLeader sends the caller on, to Leader's address if that is known.
	NotLeader bool   `json:",omitzero"`
	Leader    string `json:",omitzero"`

	Name  string        `json:",omitzero"`
	Holds holding       `json:",omitzero"`
	Peers []roster.Peer `json:",omitzero"`
	Index uint64        `json:",omitzero"`
	Term  uint64        `json:",omitzero"`
}

const (
	maxRequestBytes = 64 << 10
	// A stream ends after idleElections election timeouts of silence, or quickElections
	// where no disk is involved.
	idleElections  = 40
	quickElections = 2
)

// stream is either end of a call.
type stream struct {
	conn    net.Conn
	reader  *bufio.Reader
	timeout time.Duration
	unwatch func() bool
}

func newStream(ctx context.Context, conn net.Conn, timeout time.Duration) *stream {
	return &stream{conn, bufio.NewReader(conn), timeout, context.AfterFunc(ctx, func() { _ = conn.Close() })}
}

func (s *stream) close() {
	s.unwatch()
	_ = s.conn.Close()
}

// Write and Read renew the deadline, so only silence ends a long transfer.
func (s *stream) Write(b []byte) (written int, err error) {
	for n := 0; written < len(b) && err == nil; written += n {
		_ = s.conn.SetDeadline(time.Now().Add(s.timeout)) // if it is closed, the write says so
		n, err = s.conn.Write(b[written:min(len(b), written+maxMessageBytes)])
	}
	return written, err
}

func (s *stream) Read(b []byte) (int, error) {
	_ = s.conn.SetDeadline(time.Now().Add(s.timeout)) // likewise
	return s.reader.Read(b)
}

func (s *stream) writeChunk(b []byte) error {
	_, err := s.Write(binary.LittleEndian.AppendUint32(nil, uint32(len(b))))
	if err == nil {
		_, err = s.Write(b)
	}
	return err
}

// readChunk allocates only as data arrive.
func (s *stream) readChunk(limit int64) ([]byte, error) {
	var head [4]byte
	if _, err := io.ReadFull(s, head[:]); err != nil {
		return nil, err
	}
	size := int64(binary.LittleEndian.Uint32(head[:]))
	if size > limit {
		return nil, fmt.Errorf("the other member sent %d bytes where %d are allowed", size, limit)
	}
	b, err := io.ReadAll(io.LimitReader(s, size))
	if err == nil && int64(len(b)) < size {
		err = io.ErrUnexpectedEOF
	}
	return b, err
}

func (s *stream) writeJSON(v any) error {
	b, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return s.writeChunk(b)
}

func (s *stream) readJSON(v any) error {
	b, err := s.readChunk(maxRequestBytes)
	if err != nil {
		return err
	}
	return json.Unmarshal(b, v)
}

// readReply returns the other member's error as its own.
func (s *stream) readReply() (r reply, err error) {
	switch err := s.readJSON(&r); {
	case err != nil:
		return r, err
	case r.NotLeader:
		return r, errNotLeader
	case r.Code != 0:
		return r, &refusedError{r.Code.Errorf("%s", r.Error)}
	case r.Error != "":
		return r, &refusedError{errors.New(r.Error)}
	}
	return r, nil
}

// refusedError is an answer, as opposed to a failure to get one.
type refusedError struct{ error }

func (e *refusedError) Unwrap() error { return e.error }

func replyTo(err error) reply {
	if coded, ok := errors.AsType[*reason.Error](err); ok {
		return reply{Error: coded.Cause.Error(), Code: coded.Code}
	}
	return reply{Error: err.Error()}
}

// call sends a request, and passes the stream to rest, if that is not nil, after a good reply.
func (m *Member) call(ctx context.Context, address string, req request, rest func(*stream) error) (reply, error) {
	quick := quickElections * m.cfg.ElectionTimeout
	dialling, cancel := context.WithTimeout(ctx, quick)
	defer cancel()
	conn, err := m.cfg.Network.Dial(dialling, address)
	if err != nil {
		return reply{}, err
	}
	s := newStream(ctx, conn, quick)
	defer s.close()
	req.Version, req.QMgr, req.MaxLevel = protocolVersion, m.cfg.QMgr.Name, m.cfg.MaxLevel
	if err := s.writeJSON(req); err != nil {
		return reply{}, err
	}
	// An empty chunk says that the request has been taken up.
	if _, err := s.readChunk(0); err != nil {
		return reply{}, err
	}
	s.timeout = idleElections * m.cfg.ElectionTimeout
	r, err := s.readReply()
	if err == nil && rest != nil {
		err = rest(s)
	}
	return r, err
}
