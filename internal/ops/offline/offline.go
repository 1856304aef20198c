// Package offline works on a queue manager's files rather than on the queue
// manager: it dumps, verifies, backs up, restores, salvages and migrates them.
//
// Each tool holds the locks of the queue manager that it reads, and keeps no
// message in memory but the one in hand. Results can be sent as JSON, and their
// field names are public.
package offline

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/segment"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/wal"
)

const (
	// maxFaults bounds the faults that a result lists; the rest are counted.
	maxFaults = 1000
	// progressInterval is the least time between two reports of one step.
	progressInterval = 100 * time.Millisecond
	maxOpenFiles     = 16
)

// Progress is how many bytes of a step are done. Total is 0 if it is not known.
type Progress struct {
	Step        string
	Done, Total int64
}

// meter spaces out the reports of progress.
type meter struct {
	Progress
	report func(Progress) // may be nil
	last   time.Time
}

func (m *meter) begin(step string, total int64) {
	m.Progress, m.last = Progress{Step: step, Total: total}, time.Time{}
	m.add(0)
}

func (m *meter) add(bytes int) {
	m.Done += int64(bytes)
	if m.report != nil && (m.Done == m.Total || time.Since(m.last) >= progressInterval) {
		m.last = time.Now()
		m.report(m.Progress)
	}
}

// Fault is a place where a file is not as it was written.
type Fault struct {
	Path    string `json:"path"`
	Offset  int64  `json:"offset"`
	Problem string `json:"problem"`
	Queue   string `json:"queue,omitempty"`
}

func (f Fault) String() string {
	text := fmt.Sprintf("%s, offset %d: %s", f.Path, f.Offset, f.Problem)
	if f.Queue != "" {
		text += fmt.Sprintf(" (queue %s)", f.Queue)
	}
	return text
}

// Findings are the faults that a tool has met.
type Findings struct {
	Faults []Fault `json:"faults,omitempty"`
	// MoreFaults counts those that did not fit in the list.
	MoreFaults int `json:"moreFaults,omitempty"`

	queueFiles []string // that are damaged, listed or not
}

func (f *Findings) add(fault Fault) {
	switch {
	case slices.Contains(f.Faults, fault):
	case len(f.Faults) < maxFaults:
		f.Faults = append(f.Faults, fault)
	default:
		f.MoreFaults++
	}
}

func (f *Findings) inLog(e *wal.DamageError) {
	f.add(Fault{Path: e.Path, Offset: e.Offset, Problem: e.Problem})
}

func (f *Findings) inQueue(queue string, e *segment.DamageError) {
	if i, known := slices.BinarySearch(f.queueFiles, e.Path); !known {
		f.queueFiles = slices.Insert(f.queueFiles, i, e.Path)
	}
	f.add(Fault{Path: e.Path, Offset: e.Offset, Problem: e.Problem, Queue: queue})
}

func (f *Findings) inManifest(path string, err error) {
	problem := "the manifest " + err.Error()
	if errors.Is(err, fs.ErrNotExist) {
		problem = "the manifest is missing"
	} else if failure, ok := errors.AsType[*fs.PathError](err); ok {
		problem = "the manifest cannot be read: " + failure.Err.Error()
	}
	f.add(Fault{Path: path, Problem: problem})
}

// lock keeps the queue manager from starting. It makes no file: a queue manager
// that runs has made its lock files, and a disk that is read-only needs no lock.
func lock(cfg engine.Config) (unlock func(), err error) {
	var held []io.Closer
	unlock = func() {
		for _, l := range held {
			_ = l.Close() // nothing was written to it
		}
	}
	for _, dir := range cfg.LockedFolders() {
		path := filepath.Join(dir, engine.LockFile)
		if !vfs.Exists(cfg.FS, path) {
			continue
		}
		switch l, err := cfg.FS.Lock(path); {
		case err == nil:
			held = append(held, l)
		case errors.Is(err, syscall.EROFS):
		case errors.Is(err, vfs.ErrLocked):
			unlock()
			return nil, home.StartOrStop{Err: reason.ObjectInUse.Errorf("queue manager %s is running, or another command is working on it (%s is %w); stop it first with: keelq stop %[1]s", cfg.Name, dir, vfs.ErrLocked)}
		default:
			unlock()
			return nil, err
		}
	}
	return unlock, nil
}

// isEmpty takes a missing folder for an empty one.
func isEmpty(fsys vfs.FS, dir string) (bool, error) {
	entries, err := fsys.List(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return true, nil
	}
	return len(entries) == 0, err
}

// openQueueFiles reads the files that the manifest names. Scans use no cache.
func openQueueFiles(fsys vfs.FS, dir string, m *checkpoint.Manifest) *segment.Store {
	files := segment.NewStore(fsys, 0, maxOpenFiles)
	m.Register(files, dir)
	return files
}

// Point is an entry of the log. Its time is zero if it is not known.
type Point struct {
	Index uint64    `json:"index"`
	Time  time.Time `json:"time,omitzero"`
}

// next is a later entry. One that has no time keeps that of p.
func (p Point) next(index uint64, e *record.Entry) Point {
	if e.Time == 0 {
		return Point{index, p.Time}
	}
	return Point{index, time.UnixMilli(e.Time)}
}

func (p Point) String() string {
	if p.Time.IsZero() {
		return fmt.Sprintf("entry %d", p.Index)
	}
	return fmt.Sprintf("entry %d (%s)", p.Index, p.Time.Format(TimeLayout))
}

// TimeLayout is RFC 3339 with the milliseconds that entries have.
const TimeLayout = "2006-01-02T15:04:05.000Z07:00"
