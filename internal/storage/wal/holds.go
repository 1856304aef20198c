package wal

import "fmt"

// HolderKind is a reason for keeping extents.
type HolderKind uint8

const (
	// Restart holds what a restart would replay.
	Restart HolderKind = iota
	// Transaction holds the pieces of a transaction.
	Transaction
	// Media holds what rebuilding a queue from its image would read.
	Media
	// Archiving holds extents that are being copied, or wait to be.
	Archiving
	// Backup holds what a running backup has yet to copy.
	Backup
	// Replica holds what a replica has yet to receive.
	Replica
	// Standby holds what a standby has yet to receive, until DropStandbys.
	Standby
	// Undo holds the messages that a recent clear or deletion removed.
	Undo
)

var holderKindNames = [...]string{"restart", "transaction", "media", "archiving", "backup", "replica", "standby", "undo"}

func (k HolderKind) String() string {
	if int(k) < len(holderKindNames) {
		return holderKindNames[k]
	}
	return fmt.Sprintf("holder kind %d", uint8(k))
}

// active holders make up the active log, from which the window is counted.
func (k HolderKind) active() bool { return k == Restart || k == Transaction }

// Holder is something that keeps the log from a position on.
type Holder struct {
	Kind HolderKind
	Name string
	// Object is the id of the object that the hold is for, or 0. It means nothing to the log.
	Object uint64
}

// Hold keeps the extent of from, and all later ones, for h. It replaces h's
// earlier hold, does no I/O, and cannot bring back what has been released.
func (l *Log) Hold(h Holder, from Pos) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.holds.remove(h)
	if h.Kind != Standby || from.Extent() >= l.holds.standbysFrom {
		l.holds.add(h, from)
	}
	l.moveWindow()
}

// Release ends h's hold, if it has one. Extents are freed in the background.
func (l *Log) Release(h Holder) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.holds.remove(h)
	l.moveWindow()
}

// LacksExtentHeldBy reports whether an extent could not be made, while a holder of
// that kind keeps one behind the active log.
func (l *Log) LacksExtentHeldBy(kind HolderKind) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for h, from := range l.holds.from {
		if h.Kind == kind && from.Extent() < l.base {
			return l.extentError != nil
		}
	}
	return false
}

// DropStandbys ends the holds of standbys behind the active log, for good, if those keep
// the log from making an extent. It reports whether there were any.
func (l *Log) DropStandbys() (dropped bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.extentError == nil && l.mayAddExtent() {
		return false
	}
	for h, from := range l.holds.from {
		if h.Kind == Standby && from.Extent() < l.base {
			l.holds.remove(h)
			l.holds.standbysFrom, dropped = l.base, true
		}
	}
	if dropped { // or else a disk that fails would be tried again without a pause, and work never refused
		l.moveWindow()
	}
	return dropped
}

// holds is the table of holders. They are also counted by extent, so that
// finding the oldest does not cost more with many open transactions.
type holds struct {
	from          map[Holder]Pos
	active, other map[uint64]int
	standbysFrom  uint64 // no standby may hold an earlier extent
}

func newHolds() holds {
	return holds{from: map[Holder]Pos{}, active: map[uint64]int{}, other: map[uint64]int{}}
}

func (t *holds) counts(k HolderKind) map[uint64]int {
	if k.active() {
		return t.active
	}
	return t.other
}

func (t *holds) add(h Holder, from Pos) {
	t.from[h] = from
	t.counts(h.Kind)[from.Extent()]++
}

func (t *holds) remove(h Holder) {
	from, ok := t.from[h]
	if !ok {
		return
	}
	delete(t.from, h)
	counts, n := t.counts(h.Kind), from.Extent()
	if counts[n]--; counts[n] == 0 {
		delete(counts, n)
	}
}

func (t *holds) hasRestart() bool {
	for h := range t.from {
		if h.Kind == Restart {
			return true
		}
	}
	return false
}

// oldestActive is the oldest extent of the active log, which ends in current.
func (t *holds) oldestActive(current uint64) uint64 { return lowestKey(t.active, current) }

// oldest is the oldest extent that anything holds, current at the latest.
func (t *holds) oldest(current uint64) uint64 { return lowestKey(t.other, t.oldestActive(current)) }

func lowestKey(counts map[uint64]int, lowest uint64) uint64 {
	for n := range counts {
		lowest = min(lowest, n)
	}
	return lowest
}

// oldestIsFree reports whether the oldest extent may be reused or removed.
// Extents are freed in order, so that what is kept has no gaps. l.mu is held.
func (l *Log) oldestIsFree() bool {
	n := l.extents[0]
	if l.cfg.Retention == Manual || l.cfg.Retention == Archive && !l.archived.Has(n) {
		return false
	}
	return n < l.holds.oldest(l.end.Extent())
}
