package wal

import (
	"errors"
	"fmt"
	"slices"
)

var (
	// ErrExtentInUse means that an extent is still to be written, so no copy of it is complete.
	ErrExtentInUse = errors.New("the log extent is not complete yet")
	// ErrNoSuchExtent means that the log has no extent of that number.
	ErrNoSuchExtent = errors.New("the log has no such extent")
)

// ArchiveMarks says which extents have been archived. The log does not store
// them: its owner does, and gives them back after Open.
type ArchiveMarks struct {
	Below uint64   // all extents below this one
	Also  []uint64 // and these, ascending
}

// Has reports whether extent n is marked.
func (m ArchiveMarks) Has(n uint64) bool {
	_, ok := slices.BinarySearch(m.Also, n)
	return ok || n < m.Below
}

// ArchiveMarks returns the marks.
func (l *Log) ArchiveMarks() ArchiveMarks {
	l.mu.Lock()
	defer l.mu.Unlock()
	return ArchiveMarks{Below: l.archived.Below, Also: slices.Clone(l.archived.Also)}
}

// SetArchiveMarks replaces the marks.
func (l *Log) SetArchiveMarks(m ArchiveMarks) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.setArchived(m.Below, slices.Clone(m.Also))
}

// MarkArchived notes that extent n has been archived. Marking it twice is harmless.
func (l *Log) MarkArchived(n uint64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.checkArchivable(n); err != nil {
		return err
	}
	l.setArchived(l.archived.Below, append(l.archived.Also, n))
	return nil
}

// MarkArchivedThrough notes that extent n and all before it have been archived.
func (l *Log) MarkArchivedThrough(n uint64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.checkArchivable(n); err != nil {
		return err
	}
	l.setArchived(max(l.archived.Below, n+1), l.archived.Also)
	return nil
}

func (l *Log) checkArchivable(n uint64) error {
	switch {
	case n >= l.nextExtent():
		return fmt.Errorf("%s: %w; the current extent is %s", ExtentName(n), ErrNoSuchExtent, ExtentName(l.end.Extent()))
	case n >= l.end.Extent():
		return fmt.Errorf("%s: %w; archive only extents before the current one, %s", ExtentName(n), ErrExtentInUse, ExtentName(l.end.Extent()))
	}
	return nil
}

// setArchived keeps the marks in their shortest form. Extents that are gone
// count as archived: their marks may have been lost in a crash.
func (l *Log) setArchived(below uint64, also []uint64) {
	below = max(below, l.extents[0])
	slices.Sort(also)
	also = slices.Compact(also)
	for len(also) > 0 && also[0] <= below {
		below, also = max(below, also[0]+1), also[1:]
	}
	l.archived = ArchiveMarks{Below: below, Also: also}
	l.moveWindow()
}
