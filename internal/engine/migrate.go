package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/engine/recovery"
	"github.com/keelq/keelq/internal/storage/vfs"
)

// MigrateLog changes the type, file size or folder of a stopped queue manager's
// log. It may be interrupted and repeated. A linear log's old extents are kept, in
// a folder that the error log names.
func MigrateLog(ctx context.Context, from, to Config) error {
	from, to = from.WithDefaults(), to.WithDefaults()
	if m, err := open(ctx, from); err == nil {
		if err := m.closeInto(ctx, &to); err != nil {
			return err
		}
	} else if errors.Is(err, vfs.ErrLocked) || !recovery.HasLogOf(&to) {
		return err
	}
	// The manifest names the new log now, by this attempt or an earlier one. This start
	// finishes the renaming, and gives that log its images.
	m, err := open(ctx, to)
	if err != nil {
		return err
	}
	m.lock()
	err = m.recovery.EndMigration(ctx, &from)
	m.unlock()
	return errors.Join(err, m.Close(ctx))
}

func (m *Manager) closeInto(ctx context.Context, to *Config) error {
	m.lock()
	err := m.recovery.MayMigrate(to)
	m.unlock()
	if err != nil || m.cfg.Shape() == to.Shape() && m.cfg.LogCopies(nil).Shares(to.LogCopies(nil)) {
		to = nil
	}
	return errors.Join(err, m.close(ctx, closeOptions{migrateTo: to}))
}

// resizedFrom returns the size of the log's files, if a start has failed only because
// MaxLogFileSize has changed. That needs no command.
func resizedFrom(err error) (pages int, resized bool) {
	if wrong, ok := errors.AsType[*recovery.ShapeError](err); ok && wrong.Have.Syncpoint && wrong.Want.Syncpoint {
		return wrong.Have.ExtentPages, true
	}
	return 0, false
}

// resizeAndOpen follows a change of MaxLogFileSize. If the new size will not do,
// the queue manager starts with the old one.
func resizeAndOpen(ctx context.Context, cfg Config, pages int) (*Manager, error) {
	old := cfg
	old.MaxLogFileSize = int64(pages) * vfs.PageSize
	err := MigrateLog(ctx, old, cfg)
	if err == nil {
		return open(ctx, cfg)
	}
	m, openErr := open(ctx, old.WithDefaults())
	if openErr != nil {
		return nil, err
	}
	m.errors.Report(errlog.Entry{
		ID: "KLQ0020W", Text: fmt.Sprintf("The log files keep their size of %d bytes: %v", old.MaxLogFileSize, err),
		Explanation: "Nothing is lost. The change is tried again at each start.", Action: "Put that right, or set MaxLogFileSize back.",
	})
	return m, nil
}
