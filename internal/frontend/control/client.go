package control

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/base/textfile"
	"github.com/keelq/keelq/internal/frontend/tunnel"
	"github.com/keelq/keelq/internal/ops/home"
)

// ErrNotRunning is matched by Dial's error when no process serves the socket.
var ErrNotRunning = errors.New("it is not running")

// helloTimeout bounds the wait for a process that is there but frozen.
const helloTimeout = 10 * time.Second

// Client is a connection to a running queue manager. It makes one call at a time.
// Closing it, or the end of its process, rolls back what it has not committed.
type Client struct {
	Welcome
	conn io.ReadWriteCloser
	r    *bufio.Reader
	url  string // empty for the local socket

	mu   sync.Mutex
	w    *bufio.Writer
	head []byte
}

// Dial connects to the socket in dir. application is what DISPLAY CONN shows.
func Dial(dir, application string) (*Client, error) {
	conn, err := dial(dir)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return nil, reason.NotAuthorized.Errorf("the socket in %s belongs to another user; run the command as the owner of the queue manager", dir)
	case errors.Is(err, fs.ErrNotExist) || isRefused(err):
		return nil, ErrNotRunning
	case err != nil:
		return nil, reason.QMgrNotAvailable.Errorf("cannot reach the socket in %s: %w", dir, err)
	}
	c := newClient(conn)
	_ = conn.SetDeadline(time.Now().Add(helloTimeout))
	err = c.greet(hello{Application: application, PID: os.Getpid()})
	_ = conn.SetDeadline(time.Time{})
	if err == nil {
		return c, nil
	}
	_ = conn.Close()
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, reason.QMgrNotAvailable.Errorf("the process behind the socket in %s has not answered for %v; see whether it is suspended", dir, helloTimeout)
	case errors.Is(err, reason.ConnectionBroken): // it was on its way out
		return nil, ErrNotRunning
	}
	return nil, err
}

func newClient(conn io.ReadWriteCloser) *Client {
	return &Client{conn: conn, r: bufio.NewReaderSize(conn, bufferSize), w: bufio.NewWriterSize(conn, bufferSize)}
}

func (c *Client) greet(h hello) error {
	h.Version = protocolVersion
	if err := c.send(kindHello, h); err != nil {
		return err
	}
	return c.await(&c.Welcome, func(frame) error { return errProtocol })
}

// Close ends the connection.
func (c *Client) Close() error { return c.conn.Close() }

// lostError is a broken connection. Unlike an error that the server sent, it leaves
// the outcome of work under way unknown.
type lostError struct {
	cause error
	url   string
}

func (e lostError) Error() string {
	switch {
	case errors.Is(e.cause, tunnel.ErrSilent):
		return fmt.Sprintf("the connection to %s was lost: %v; check the network, and whether the queue manager is suspended", e.url, e.cause)
	case e.url != "":
		return fmt.Sprintf("the connection to %s was lost; see whether the queue manager is running with: keelq --url %[1]s status", e.url)
	}
	return "the connection to the queue manager was lost; see whether it is running with: keelq status"
}

func (e lostError) Unwrap() error { return e.cause }

func (c *Client) lost(err error) error {
	if err == nil || errors.Is(err, errProtocol) || reason.Of(err) != 0 {
		return err
	}
	return &reason.Error{Code: reason.ConnectionBroken, Cause: lostError{err, c.url}}
}

// InDoubt reports whether err leaves it unknown if the last commit took effect.
func InDoubt(err error) bool {
	return errors.As(err, new(lostError)) || errors.Is(err, reason.OutcomeUnknown)
}

func (c *Client) send(k kind, v any) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.lost(writeJSON(c.w, k, v))
}

func (c *Client) begin(name string, params any) error {
	raw, err := json.Marshal(params)
	if err != nil {
		return fmt.Errorf("call %s: %w", name, err)
	}
	if textfile.WasReplaced(raw) {
		return reason.OptionsError.Errorf("a name or value in the command is not UTF-8; convert it, or set the terminal to UTF-8")
	}
	return c.send(kindCall, request{Name: name, Params: raw})
}

// end ignores a failure, which whoever awaits the result meets too.
func (c *Client) end() { _ = c.send(kindEnd, None{}) }

func (c *Client) await(result any, handle func(frame) error) error {
	for {
		f, err := readFrame(c.r)
		if err != nil {
			return c.lost(err)
		}
		switch f.kind {
		case kindResult:
			return f.decode(result)
		case kindError:
			remote := new(failure)
			if err := f.decode(remote); err != nil {
				return err
			}
			if remote.StartOrStop {
				return home.StartOrStop{Err: remote}
			} else if remote.Text == ErrInterrupted.Error() {
				return ErrInterrupted
			}
			return remote
		}
		if err := handle(f); err != nil {
			_ = c.conn.Close()
			return err
		}
	}
}
