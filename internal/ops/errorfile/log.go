// Package errorfile writes the queue manager's error log, AMQERR01.LOG.
package errorfile

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/storage/vfs"
)

// DefaultSize is the size in bytes at which a file is rotated.
const DefaultSize = 32 << 20

// Options describes an error log.
type Options struct {
	QMgr string // named in each entry
	Size int64  // of each of the three files; 0 means DefaultSize
	JSON bool   // write AMQERR01.json as well
}

// Log is an open error log. Its methods may be called concurrently.
type Log struct {
	origin origin

	mu      sync.Mutex
	outputs []*output // nil once closed
}

// output is the log in one format.
type output struct {
	files  rotation
	format func(origin, time.Time, errlog.Entry) []byte

	unreported int // entries dropped since the last that was written
	cause      error
}

// Open prepares the error log in dir. A full disk is no error. No file is
// touched before the first entry, so a process that turns out not to own the
// queue manager leaves no trace.
func Open(fs vfs.FS, dir string, o Options) (*Log, error) {
	if err := vfs.MkdirAll(fs, dir); err != nil && !errors.Is(err, vfs.ErrNoSpace) {
		return nil, fmt.Errorf("open the error log: %w; check that %s is a folder that this user may write", err, dir)
	}
	files := func(extension string) rotation {
		return rotation{fs: fs, dir: dir, extension: extension, limit: cmp.Or(o.Size, DefaultSize)}
	}
	l := &Log{origin: thisProcess(o.QMgr), outputs: []*output{{files: files("LOG"), format: formatText}}}
	if o.JSON {
		l.outputs = append(l.outputs, &output{files: files("json"), format: formatJSON})
	}
	return l, nil
}

// Report appends e. An entry that cannot be written is dropped, and the log
// says how many were once it can be written again. After Close it does nothing.
func (l *Log) Report(e errlog.Entry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	for _, o := range l.outputs {
		err := o.admitLoss(l.origin, now)
		if err == nil {
			err = o.files.append(o.format(l.origin, now, e), e.Level() == "ERROR")
		}
		if err != nil {
			o.unreported++
			o.cause = err
		}
	}
}

func (o *output) admitLoss(from origin, now time.Time) error {
	if o.unreported == 0 {
		return nil
	}
	err := o.files.append(o.format(from, now, errlog.Entry{
		ID:          "KLQ0100W",
		Text:        fmt.Sprintf("The error log could not be written, and lacks %d of its entries: %v", o.unreported, o.cause),
		Explanation: "The queue manager does not wait for its error log. No message was affected.",
		Action:      "Check the free space and the permissions of " + o.files.dir + ".",
	}), false)
	if err == nil {
		o.unreported = 0
	}
	return err
}

// Close syncs and closes the log. A full disk is no error.
func (l *Log) Close() (err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, o := range l.outputs {
		_ = o.admitLoss(l.origin, time.Now()) // there is nowhere else to say it
		if failure := o.files.close(); !errors.Is(failure, vfs.ErrNoSpace) {
			err = errors.Join(err, failure)
		}
	}
	l.outputs = nil
	return err
}
