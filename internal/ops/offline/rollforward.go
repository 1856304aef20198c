package offline

import (
	"context"
	"errors"
	"fmt"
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
		if !vfs.Exists(cfg.FS, dir) {
			return nil, reason.OptionsError.Errorf("there is no folder %s to roll forward from; check the path, and that its disk is mounted", dir)
		}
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
func (l *laterLog) isBehind(backup *checkpoint.Manifest) bool {
	last := slices.Max(l.Extents())
	if last != backup.Resume.Pos.Extent() || backup.Log.Syncpoint || filepath.Base(filepath.Dir(l.Path(last))) != activeFolder {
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

// rollForward returns why it ended. After a *shortfall the rebuild is whole, as of r.reached.
func (r *rebuild) rollForward(log *laterLog, target Target) (end string, err error) {
	err = r.replay(log.Log, log.history, target)
	fault, damaged := errors.AsType[*wal.DamageError](err)
	last := slices.Max(log.Extents())
	next := max(last+1, r.from.Resume.Pos.Extent())
	switch {
	case errors.As(err, new(replacedCut)):
		return "", fmt.Errorf("the backup has entries that its member had not seen committed, and the group has since replaced them (%v); restore it without --roll-forward, or use another backup", fault.Problem)
	case errors.Is(err, errReached) || (err == nil || damaged) && target.isMetAt(r.reached):
		if target.BeforeEntry != 0 {
			return fmt.Sprintf("it stops before %v", target), nil
		}
		return fmt.Sprintf("it stops at %v", target), nil
	// An archive ends with an extent whose successor is missing.
	case damaged && fault.Path == log.Path(next) && !vfs.Exists(r.fs, fault.Path):
		end = fmt.Sprintf("the log goes on in %s, which is in none of the folders", filepath.Base(fault.Path))
	case damaged && log.isBehind(r.from):
		end = fmt.Sprintf("%s has nothing that is later than the backup", log.Path(last))
	case damaged:
		return "", brokenAt(r.reached, fmt.Sprintf("%s, offset %d: %s", fault.Path, fault.Offset, fault.Problem), "put a sound copy of that extent in one of the folders")
	case err != nil:
		return "", err
	default:
		at := log.End().Pos
		dir := filepath.Dir(log.Path(at.Extent()))
		end = fmt.Sprintf("the log ends in %s, at offset %d", log.Path(at.Extent()), at.Offset())
		// An archived extent is full or sealed. A folder of another name with spare extents is a log that was moved.
		if at.Extent() == last && filepath.Base(dir) != activeFolder && !r.from.Log.Syncpoint {
			return "", brokenAt(r.reached, end+", so that copy of the extent is incomplete or damaged", "add a folder with a whole one, such as the original's LogPath")
		}
	}
	switch {
	case log.foreign != "":
		return "", brokenAt(r.reached, log.foreign+" is of a later log, such as a migration begins", "use a backup that was taken since")
	case !target.isSet():
		return end, nil
	case target.BeforeEntry == 0 && target.Until.Before(log.wholeUntil) && !log.history.replicated: // a member may lag
		return fmt.Sprintf("the original is running, and logged nothing more by %v", target), nil
	}
	remedy := "check the number in keelq log dump, and add --roll-forward with the folder that has the rest"
	if target.BeforeEntry == 0 {
		remedy = "add --roll-forward with the folder that has the rest, such as the original's LogPath; if there is no more, or the original was idle from then on, leave out --until"
	}
	return "", &shortfall{fmt.Sprintf("the log goes only as far as %v, and not to %v (%s)", r.reached, target, end), remedy}
}
