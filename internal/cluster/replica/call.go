package replica

import (
	"context"
	"errors"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/cluster/stream"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/roster"
)

// A call is one stream: a request and a reply in JSON, and for some calls data
// after that. All travel as chunks.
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
	// Entries are asked of the archive if they say so, and otherwise of the log.
	Entries engine.WantedEntries `json:",omitzero"`
}

type op string

const (
	opDescribe op = "describe"
	opJoin     op = "join" // and then as opSnapshot
	opSnapshot op = "snapshot"
	opFetch    op = "fetch"
	opEntries  op = "entries"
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
	// A stream ends after idleElections election timeouts of silence, or quickElections
	// where no disk is involved.
	idleElections  = 40
	quickElections = 2
)

// readReply returns the other member's error as its own.
func readReply(s *stream.Stream) (r reply, err error) {
	switch err := s.ReadJSON(&r); {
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
func (m *Member) call(ctx context.Context, address string, req request, rest func(*stream.Stream) error) (reply, error) {
	quick := quickElections * m.cfg.ElectionTimeout
	dialling, cancel := context.WithTimeout(ctx, quick)
	defer cancel()
	conn, err := m.cfg.Network.Dial(dialling, address)
	if err != nil {
		return reply{}, err
	}
	s := stream.New(ctx, conn, quick)
	defer s.Close()
	req.Version, req.QMgr, req.MaxLevel = protocolVersion, m.cfg.QMgr.Name, m.cfg.MaxLevel
	if err := s.WriteJSON(req); err != nil {
		return reply{}, err
	}
	// An empty chunk says that the request has been taken up.
	if _, err := s.ReadChunk(0); err != nil {
		return reply{}, err
	}
	s.Timeout = idleElections * m.cfg.ElectionTimeout
	r, err := readReply(s)
	if err == nil && rest != nil {
		err = rest(s)
	}
	return r, err
}

// chunker gathers items into chunks.
type chunker struct {
	s *stream.Stream
	b []byte
}

// added follows each item.
func (c *chunker) added() (err error) {
	if len(c.b) >= maxMessageBytes {
		err, c.b = c.s.WriteChunk(c.b), c.b[:0]
	}
	return err
}

// writeChunks sends a reply, the chunks that fill makes, an empty one, and a second reply with the outcome.
func writeChunks(s *stream.Stream, fill func(*chunker) (reply, error)) error {
	if s.WriteJSON(reply{}) != nil {
		return errAnswered
	}
	c := chunker{s: s}
	outcome, err := fill(&c)
	if err != nil {
		outcome = replyTo(err)
	}
	if (len(c.b) == 0 || s.WriteChunk(c.b) == nil) && s.WriteChunk(nil) == nil {
		_ = s.WriteJSON(outcome) // the caller notices
	}
	return errAnswered
}

// readChunks reads what follows the first reply of writeChunks.
func readChunks(s *stream.Stream, take func([]byte) error) (outcome reply, err error) {
	for {
		chunk, err := s.ReadChunk(MaxFrame)
		if err == nil && len(chunk) == 0 {
			return readReply(s)
		} else if err == nil {
			err = take(chunk)
		}
		if err != nil {
			return outcome, err
		}
	}
}
