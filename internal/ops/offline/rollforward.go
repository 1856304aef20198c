package offline

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/wal"
)

// Target is where a roll-forward stops. At most one field is set, and the zero value
// is the end of the log.
type Target struct {
	// Until leaves out the entries after that time.
	Until time.Time
	// BeforeEntry leaves out the entry of that index, and all after it.
	BeforeEntry uint64
}

func (t Target) isSet() bool { return !t.Until.IsZero() || t.BeforeEntry != 0 }

func (t Target) String() string {
	if t.BeforeEntry != 0 {
		return fmt.Sprintf("entry %d", t.BeforeEntry)
	}
	return t.Until.Format(TimeLayout)
}

// excludes reports whether the roll-forward stops before this entry.
func (t Target) excludes(index uint64, e *record.Entry) bool {
	return index == t.BeforeEntry || !t.Until.IsZero() && e.Time > t.Until.UnixMilli()
}

// isMetAt reports whether a copy that has all up to p needs nothing more of the log.
func (t Target) isMetAt(p Point) bool {
	return p.Index+1 == t.BeforeEntry || !t.Until.IsZero() && !p.Time.Before(t.Until)
}

func (t Target) check(b *Backup, hasLog bool) error {
	switch {
	case !t.isSet():
	case !hasLog:
		return reason.OptionsError.Errorf("a place to stop at needs a log to roll forward; add --roll-forward with the folder of the archived extents")
	case t.BeforeEntry != 0 && t.BeforeEntry <= b.Index:
		return reason.OptionsError.Errorf("the backup has all up to entry %d, and cannot be rolled back to before %v; use an earlier backup", b.Index, t)
	case t.BeforeEntry == 0 && t.Until.Before(b.Time.Truncate(time.Millisecond)):
		return reason.OptionsError.Errorf("the backup was taken at %s, and cannot be rolled back to %v; use an earlier backup", b.Time.Format(TimeLayout), t)
	}
	return nil
}

func (t Target) stopText() string {
	if t.BeforeEntry != 0 {
		return fmt.Sprintf("it stops before %v", t)
	}
	return fmt.Sprintf("it stops at %v", t)
}

// missed is the shortfall of a log that ends too soon, for that reason.
func (t Target) missed(reached Point, end string) *shortfall {
	remedy := "check the number in keelq log dump, and add --roll-forward with the folder that has the rest"
	if t.BeforeEntry == 0 {
		remedy = "add --roll-forward with the folder that has the rest, such as the original's LogPath; if there is no more, or the original was idle from then on, leave out --until"
	}
	return &shortfall{fmt.Sprintf("the log goes only as far as %v, and not to %v (%s)", reached, t, end), remedy}
}

// sequel is the entries that follow a backup.
type sequel interface {
	io.Closer
	// rollForward returns why it ended. After a *shortfall the rebuild is whole, as of r.reached.
	rollForward(r *rebuild, target Target) (end string, err error)
	// member is history.member for the log from which the last entry came.
	member(m *checkpoint.Manifest, last uint64) *Member
}

func openSequel(ctx context.Context, cfg engine.Config, m *checkpoint.Manifest, given []string) (sequel, error) {
	for _, dir := range given {
		if !vfs.Exists(cfg.FS, dir) {
			return nil, reason.OptionsError.Errorf("there is no folder %s to roll forward from; check the path, and that its disk is mounted", dir)
		}
	}
	if s, err := openStrands(ctx, cfg, m, given); s != nil || err != nil {
		return s, err
	}
	return openLaterLog(ctx, cfg, m, given)
}

// laterLog is the original's log from a backup on, gathered from several folders.
type laterLog struct {
	*wal.Log
	history *history
	// wholeUntil is set if the original is running on one of the folders, which then has all
	// that was confirmed by that time. Any other folder may be an old copy.
	wholeUntil time.Time
	// foreign is the path of the highest extent of another log, if it lies above all of this one's.
	foreign string
}

// openLaterLog takes a LogPath for the folder of extents that is in it.
func openLaterLog(ctx context.Context, cfg engine.Config, m *checkpoint.Manifest, given []string) (_ *laterLog, err error) {
	l := &laterLog{}
	var dirs []string
	for _, dir := range given {
		dirs = append(dirs, withActive(cfg.FS, dir)...)
	}
	for _, dir := range dirs {
		if now := time.Now(); isInUse(cfg.FS, dir) {
			if found, err := wal.Identify(wal.Config{FS: cfg.FS, Dir: dir}); err == nil && found.StoreID == m.StoreID {
				l.wholeUntil = now
			}
		}
	}
	open := func() (*wal.Log, error) {
		log, err := inspectLog(cfg, m, dirs...)
		if err != nil {
			return nil, err
		}
		all := slices.Clone(log.Extents())
		if log.IgnoreOtherStores(); len(log.Extents()) == 0 {
			return nil, reason.OptionsError.Errorf("no extent in %s is of the log that this backup belongs to; give the folder of the original's archive, or its LogPath. A restore or a migration begins a new log", strings.Join(dirs, " or "))
		}
		if highest := slices.Max(all); highest > slices.Max(log.Extents()) {
			l.foreign = log.Path(highest)
		}
		return log, nil
	}
	if l.history, err = historyAfter(ctx, m, open); err != nil {
		return nil, err
	}
	l.Log, err = open()
	return l, err
}

// isBehind reports whether the log ends, undamaged, in an archive's copy of the current
// extent that had not caught up with the backup. A LogPath would have spare extents after it.
func (l *laterLog) isBehind(r *rebuild) bool {
	last, backup := slices.Max(l.Extents()), r.from
	if last != backup.Resume.Pos.Extent() || backup.Log.Syncpoint || filepath.Base(filepath.Dir(l.Path(last))) != activeFolder || isCutShort(r.fs, l.Log, backup.Resume.Pos) {
		return false
	}
	return l.Scan(backup.Resume.Pos, func(rec wal.Record) error {
		if rec.Index > backup.Cut.Index {
			return errReached
		}
		return nil
	}) == nil
}

// shortfall means that the log could not be followed as far as was asked.
type shortfall struct{ fact, remedy string }

func (s *shortfall) Error() string { return s.fact + "; " + s.remedy }

// brokenAt is the shortfall of a log that is known to have gone on after p.
func brokenAt(p Point, cause, remedy string) *shortfall {
	return &shortfall{
		fmt.Sprintf("the roll-forward came to %v, and cannot go on: %s", p, cause),
		fmt.Sprintf("%s, or do without all later work by giving --before-entry %d", remedy, p.Index+1),
	}
}

func damagedAt(p Point, fault *wal.DamageError) *shortfall {
	return brokenAt(p, fmt.Sprintf("%s, offset %d: %s", fault.Path, fault.Offset, fault.Problem), "put a sound copy of that extent in one of the folders")
}

func endText(log *wal.Log, at wal.Pos) string {
	return fmt.Sprintf("the log ends in %s, at offset %d", log.Path(at.Extent()), at.Offset())
}

func cutShortAt(p Point, log *wal.Log, at wal.Pos) *shortfall {
	return brokenAt(p, endText(log, at)+", so that copy of the extent is incomplete or damaged", "add a folder with a whole one, such as the original's LogPath")
}

func replacedCutError(problem string) error {
	return fmt.Errorf("the backup has entries that its member had not seen committed, and the group has since replaced them (%v); restore it without --roll-forward, or use another backup", problem)
}

// lacksOnlySuccessor is true of the fault with which an archive ends: extent next is missing.
func lacksOnlySuccessor(fsys vfs.FS, log *wal.Log, next uint64, fault *wal.DamageError) bool {
	return fault.Path == log.Path(next) && !vfs.Exists(fsys, fault.Path)
}

// isCutShort reports whether a log of extents that seems to end there is a copy that has lost its end.
//
// An archived extent is full or sealed, and an archive's copy of the current one is longer than
// an extent. A log's own folder has spare extents after its end, or else the one before.
func isCutShort(fsys vfs.FS, log *wal.Log, at wal.Pos) bool {
	n := at.Extent()
	dir := filepath.Dir(log.Path(n))
	hasOwnLength := func(n uint64) bool {
		info, err := fsys.Stat(filepath.Join(dir, wal.ExtentName(n)))
		return err == nil && info.Size == log.ExtentBytes()
	}
	return n == slices.Max(log.Extents()) && (filepath.Base(dir) != activeFolder || hasOwnLength(n) && !hasOwnLength(n-1))
}

func (l *laterLog) member(m *checkpoint.Manifest, last uint64) *Member {
	return l.history.member(m, last)
}

func (l *laterLog) rollForward(r *rebuild, target Target) (end string, err error) {
	err = r.replay(l.Log, l.history, target)
	fault, damaged := errors.AsType[*wal.DamageError](err)
	last := slices.Max(l.Extents())
	switch {
	case errors.As(err, new(replacedCut)):
		return "", replacedCutError(fault.Problem)
	case errors.Is(err, errReached) || (err == nil || damaged) && target.isMetAt(r.reached):
		return target.stopText(), nil
	case damaged && lacksOnlySuccessor(r.fs, l.Log, max(last+1, r.from.Resume.Pos.Extent()), fault):
		end = fmt.Sprintf("the log goes on in %s, which is in none of the folders", filepath.Base(fault.Path))
	case damaged && l.isBehind(r):
		end = fmt.Sprintf("%s has nothing that is later than the backup", l.Path(last))
	case damaged:
		return "", damagedAt(r.reached, fault)
	case err != nil:
		return "", err
	case !r.from.Log.Syncpoint && isCutShort(r.fs, l.Log, l.End().Pos):
		return "", cutShortAt(r.reached, l.Log, l.End().Pos)
	default:
		end = endText(l.Log, l.End().Pos)
	}
	switch {
	case l.foreign != "":
		return "", brokenAt(r.reached, l.foreign+" is of a later log, such as a migration begins", "use a backup that was taken since")
	case !target.isSet():
		return end, nil
	case target.BeforeEntry == 0 && target.Until.Before(l.wholeUntil) && !l.history.replicated: // a member may lag
		return fmt.Sprintf("the original is running, and logged nothing more by %v", target), nil
	}
	return "", target.missed(r.reached, end)
}
