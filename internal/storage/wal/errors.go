package wal

import (
	"cmp"
	"errors"
	"fmt"
)

var (
	// ErrDamaged matches every *DamageError.
	ErrDamaged = errors.New("the recovery log is damaged")
	// ErrNewerFormat means that a later release wrote the log.
	ErrNewerFormat = errors.New("the recovery log has a newer format")
	// ErrNotEmpty is Create's refusal to overwrite a log that has been used.
	ErrNotEmpty = errors.New("the folder holds a recovery log that has been used")
	// ErrNoSecondaries means that the log is as large as it may become.
	ErrNoSecondaries = errors.New("all secondary log extents are in use")
	// ErrNoRoom means that no ready extent has space for what was asked.
	ErrNoRoom = errors.New("the recovery log has no room left")
	// ErrReleased means that what was to be read lay in an extent that nothing held.
	ErrReleased = errors.New("the log extent has been released")
	// ErrNotRunning means that the log has not been started, or has been closed.
	ErrNotRunning = errors.New("the recovery log is not running")
)

const (
	remedyRestore = "keep a copy of the log folder, check the disk, and restore this file from an archive or the queue manager from a backup"
	remedyMissing = "put the file back, from the archive if there is one, or restore the queue manager from a backup"
	remedyPath    = "check that LogPath names this queue manager's own log, and that its disk is mounted"
	remedySpare   = "it lies past the last record that can be read, so if the extents before it are untouched, move it and all later extents out of the folder and start again"
)

// DamageError says where the log is not as it was written.
type DamageError struct {
	Path    string
	Offset  int64
	Problem string

	remedy string
}

func (e *DamageError) Error() string { return e.Finding() + "; " + cmp.Or(e.remedy, remedyRestore) }

// Finding leaves out the remedy, which is for a standalone queue manager.
func (e *DamageError) Finding() string {
	return fmt.Sprintf("%v: %s, offset %d: %s", ErrDamaged, e.Path, e.Offset, e.Problem)
}

// Is makes the error match ErrDamaged.
func (e *DamageError) Is(target error) bool { return target == ErrDamaged }

func (c *Config) damage(p Pos, format string, args ...any) *DamageError {
	return &DamageError{Path: c.shownExtent(p.Extent()), Offset: p.Offset(), Problem: fmt.Sprintf(format, args...)}
}

func (c *Config) missing(n uint64) *DamageError {
	return &DamageError{Path: c.shownExtent(n), Problem: "the extent is missing", remedy: remedyMissing}
}
