package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/segment"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/wal"
)

const salvageAdvice = "Put the file back and run `keelq recover`; or save what is left with `keelq queue export --intact`, then clear or delete the queue."

func (q *queue) runs() iter.Seq[segment.Ref] {
	return func(yield func(segment.Ref) bool) {
		for l := range q.Lanes() {
			for _, run := range l.Runs() {
				if !yield(run.Ref) {
					return
				}
			}
		}
	}
}

// runs yields those of every queue.
func (m *Manager) runs() iter.Seq[segment.Ref] {
	return func(yield func(segment.Ref) bool) {
		for _, q := range m.queues {
			for ref := range q.runs() {
				if !yield(ref) {
					return
				}
			}
		}
	}
}

// quarantineAll takes what has been found in queue files by anyone but a reader of
// the queue. It may release the mutex.
func (m *Manager) quarantineAll(faults map[object.ID]error) {
	for id, fault := range faults {
		q := m.queues[id]
		if q == nil || q.damage != nil {
			continue
		}
		damage, placed := errors.AsType[*segment.DamageError](fault)
		var stray bool
		if placed {
			m.unlocked(func() { stray = m.segments.IsStray(damage.Path) })
		}
		// The finder may have read a file that the queue has left since.
		uses := false
		for ref := range q.runs() {
			uses = uses || !placed || m.segments.Path(ref.File) == damage.Path
		}
		if stray && m.files.lostQueueFile == nil {
			signal(m.files.kick)
		} else if uses && !stray {
			_ = m.readFailed(q, fault) // anything but damage is left for the next reader
		}
	}
}

// quarantine stops one queue from being used, and leaves all others alone.
func (m *Manager) quarantine(q *queue, fault error) {
	if q.damage != nil || q.deleted && m.queues[q.def.ID] == nil {
		return
	}
	explanation := "It answers reason 2101, and serves no damaged message. All other queues go on working."
	action := "It is being rebuilt from the log; try again shortly."
	switch {
	case m.cfg.replicated() && m.cfg.NoAutoRecover:
		action = "Repair it from the other members with `keelq recover` (rcrmqobj)."
	case m.cfg.replicated():
		action = "It is being repaired from the other members; try again shortly."
	case q.image == nil && !m.cfg.linear() && !m.cfg.syncpoint():
		action = "A circular log cannot rebuild it. " + salvageAdvice
	case q.image == nil:
		action = "It has no media image, so the log cannot rebuild it. " + salvageAdvice
	case m.cfg.NoAutoRecover && !m.cfg.syncpoint():
		explanation += fmt.Sprintf(" Until it is recovered or deleted it holds the log from extent %s, and the log's disk fills.", wal.ExtentName(q.image.From().Extent()))
		action = "Rebuild it with `keelq recover` (rcrmqobj)."
	}
	q.damage = reason.ObjectDamaged.Errorf("%v is damaged: %w. %s", q, fault, action)
	m.damaged[q] = struct{}{}
	m.report(errlog.Entry{ID: "AMQ7472E", Text: fmt.Sprintf("Object %s of type %v is damaged: %v", q.def.Name, q.def.Kind, fault), Explanation: explanation, Action: action})
	if mw := &m.media; len(mw.diagnostics) < maxUnreported {
		mw.diagnostics = append(mw.diagnostics, m.diagnose(q, fault))
	}
	signal(m.media.kick)
	signal(m.files.kick)
	m.wakeAll(q)
}

// mend follows a recovery, a clear or a delete.
func (m *Manager) mend(q *queue) {
	q.damage, q.readErrors, q.recoveryErr, q.recoveryFailures, q.recoverAt = nil, 0, nil, 0, time.Time{}
	if _, was := m.damaged[q]; was {
		delete(m.damaged, q)
		signal(m.media.kick)
	}
	m.wakeAll(q)
}

// untouchable lists the queues whose runs a checkpoint must not rewrite.
func (m *Manager) untouchable() map[object.ID]bool {
	ids := map[object.ID]bool{}
	for id, q := range m.queues {
		if q.damage != nil || q.rebuilding {
			ids[id] = true
		}
	}
	return ids
}

// readFailed tells damage, which lasts, from a fault that may pass.
func (m *Manager) readFailed(q *queue, err error) error {
	switch {
	case m.stopped != nil:
		return m.stopped
	case errors.Is(err, segment.ErrForgotten):
		return errLookAgain // its file is being reopened
	case errors.Is(err, segment.ErrDamaged) || errors.Is(err, syscall.EIO) && q.keepsFailing():
		m.quarantine(q, err)
		return q.usable()
	case m.stopIfLogDamaged(err):
		return m.failure
	}
	return reason.ResourceProblem.Errorf("a message of %v could not be read: %w; check the disk and try again", q, err)
}

// maxReadErrors I/O errors on a queue's files, each within two scrubs of the last, count as damage.
const maxReadErrors = 3

func (q *queue) keepsFailing() bool {
	if time.Since(q.lastReadError) > 2*scrubInterval {
		q.readErrors = 0
	}
	q.readErrors, q.lastReadError = q.readErrors+1, time.Now()
	return q.readErrors >= maxReadErrors
}

func (m *Manager) stopIfLogDamaged(err error) bool {
	damaged := errors.Is(err, wal.ErrDamaged)
	if damaged {
		m.fail(err)
	}
	return damaged
}

// ReadIntact calls fn for each message of a queue that can still be read, in the
// order of delivery within each lane, and counts the others. It removes nothing.
func (m *Manager) ReadIntact(ctx context.Context, id object.ID, fn func(*message.Message) error) (lost int64, err error) {
	m.mu.Lock()
	defer m.unlock()
	q := m.queues[id]
	if q == nil {
		return 0, reason.UnknownObject.Errorf("the queue has been deleted")
	}
	for _, l := range slices.Backward(slices.Collect(q.Lanes())) {
		for seq, ok := l.NextLive(0); ok; seq, ok = l.NextLive(seq + 1) {
			msg, err := m.read(q, record.Key{Lane: l.ID, Seq: seq})
			if err == nil {
				m.unlocked(func() { err = fn(&msg) })
			} else if errors.Is(err, segment.ErrDamaged) || errors.Is(err, syscall.EIO) {
				lost, err = lost+1, nil
			} else if errors.Is(err, errLookAgain) {
				err = nil
			}
			if err = cmp.Or(err, context.Cause(ctx), m.stopped); err != nil {
				return lost, err
			}
		}
	}
	return lost, nil
}

// diagnose quotes users' text, so that it cannot forge a line.
func (m *Manager) diagnose(q *queue, fault error) string {
	var b strings.Builder
	fmt.Fprintf(&b, "Probe: AMQ7472\nTime: %s\nObject: %v %q, id %d\nFault: %q\nDepth: %d\nLog index: %d\nLog position: %v\n",
		time.Now().UTC().Format(time.RFC3339Nano), q.def.Kind, q.def.Name, q.def.ID, fault, q.Depth, m.state.Index, m.pipeline.resume.Pos)
	if q.image != nil {
		fmt.Fprintf(&b, "Media recovery from: %v\n", q.image.From())
	}
	for l := range q.Lanes() {
		fmt.Fprintf(&b, "Lane %d: %d runs, next sequence %d\n", l.ID, len(l.Runs()), l.Next())
	}
	return b.String()
}

// maxDiagnosticFiles bounds those of one run; later ones overwrite the first.
const maxDiagnosticFiles = 100

// writeDiagnostics puts what is waiting in a first-failure data capture (FFDC) file.
func (m *Manager) writeDiagnostics() bool {
	mw := &m.media
	if len(mw.diagnostics) == 0 {
		return false
	}
	text := fmt.Sprintf("keelq first-failure data capture, format 1\nQueue manager: %q\nProcess: %d, %s %s/%s\nData: %q\nLog: %q\n\n%s",
		m.cfg.Name, os.Getpid(), runtime.Version(), runtime.GOOS, runtime.GOARCH, m.cfg.DataDir, m.cfg.LogDir, strings.Join(mw.diagnostics, "\n"))
	dir := filepath.Join(m.cfg.DataDir, "errors")
	path := filepath.Join(dir, fmt.Sprintf("AMQ%d.%d.FDC", os.Getpid(), mw.diagnosticFiles%maxDiagnosticFiles))
	mw.diagnostics, mw.diagnosticFiles = nil, mw.diagnosticFiles+1
	m.unlocked(func() {
		if vfs.MkdirAll(m.cfg.FS, dir) == nil {
			_ = vfs.WriteFileAtomic(m.cfg.FS, path, []byte(text)) // the error log has the main facts
		}
	})
	return true
}
