package mirror

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/wal"
)

// NoCopyError is the refusal to use a log of which no copy is known to be current. It matches wal.ErrDamaged.
type NoCopyError struct {
	// Dir is the folder of a copy that is there but may lack confirmed work, if there is one.
	Dir             string
	Problem, remedy string
}

func (e *NoCopyError) Error() string { return e.Finding() + "; " + e.remedy }

// Finding leaves out the remedy, which is for a standalone queue manager.
func (e *NoCopyError) Finding() string { return e.Problem }

// Is makes the error match wal.ErrDamaged.
func (e *NoCopyError) Is(target error) bool { return target == wal.ErrDamaged }

// CheckPlaces refuses a mirror that would share its fate with the log or the data.
func (c Config) CheckPlaces() error {
	if c.MirrorDir == "" {
		return nil
	}
	root := filepath.Dir(c.MirrorDir)
	for _, other := range [...]struct{ dir, what string }{
		{filepath.Dir(c.LogDir), "the log's own folder"}, {c.LogDir, "the log's own folder"}, {c.DataDir, "the data folder"},
	} {
		if Overlap(c.FS, root, other.dir) || Overlap(c.FS, c.MirrorDir, other.dir) {
			return fmt.Errorf("LogMirrorPath %s is %s, %s, or one of them lies in the other; give the mirror a folder on another disk", root, other.what, other.dir)
		}
	}
	return nil
}

// Overlap reports whether two folders are the same, or one lies in the other, also through symbolic links.
func Overlap(fsys vfs.FS, a, b string) bool {
	a, b = Resolve(fsys, a)+string(filepath.Separator), Resolve(fsys, b)+string(filepath.Separator)
	return strings.HasPrefix(a, b) || strings.HasPrefix(b, a)
}

// Resolve follows the symbolic links in a path, as far as its disk answers.
func Resolve(fsys vfs.FS, path string) string {
	if place, err := fsys.Locate(path); err == nil {
		path = place.Path
	}
	return strings.TrimSuffix(filepath.Clean(path), string(filepath.Separator))
}

// LockFolders fails if another process uses either folder. It makes no file, since a folder may be
// an empty mount point.
func (p *Pair) LockFolders() error {
	if err := p.cfg.CheckPlaces(); err != nil {
		return err
	}
	for i := range p.copies {
		if !vfs.Exists(p.disk(i), p.lockPath(i)) {
			continue
		}
		if err := p.keepLocked(i); errors.Is(err, vfs.ErrLocked) { // Examine meets any other fault
			return err
		}
	}
	return nil
}

// Examine finds out which copies of that log are current, and changes none.
func (p *Pair) Examine(storeID [16]byte) error {
	witness, err := readRecord(p.FS, p.cfg.DataDir, p.overlay == nil)
	if err != nil {
		return fmt.Errorf("cannot tell which copy of the log is current: %w", err)
	}
	surveys, found := make([]survey, len(p.copies)), make([]finding, len(p.copies))
	var v verdict
	look := func(i int, disk vfs.FS) {
		surveys[i] = p.survey(disk, p.copies[i].dir, storeID, witness != nil)
		found[i] = surveys[i].finding(storeID)
		v = judgeCopies(witness, storeID, pathSum(p.cfg.DataDir), found)
	}
	for i := range p.copies {
		look(i, p.disk(i))
	}
	for i := range p.copies {
		if !v.any() && errors.Is(surveys[i].err, errHangs) {
			look(i, p.FS) // there is no other to turn to
		}
		if errors.Is(surveys[i].err, wal.ErrNewerFormat) {
			return surveys[i].err
		}
	}
	p.storeID, p.ledger = storeID, v.ledger
	if len(p.copies) == 1 && !v.stale && surveys[0].err == nil {
		v.current[0] = true // what else may be wrong with it is for the log to say
	}
	if !v.any() {
		return p.refusal(v, surveys, found)
	}
	for i, c := range p.copies {
		c.Since, c.lends = time.Now(), found[i].record != nil || v.current[i]
		if v.current[i] {
			c.role, c.State = current, Current
		} else if err := surveys[i].foreign(&p.ledger.record); err != nil && p.overlay == nil {
			return err
		} else {
			c.State, c.Fault = Failed, surveys[i].String()
		}
	}
	for i, life := range p.serving(current) {
		if life == 0 {
			continue
		}
		// A lock file that cannot be made, as on a full disk, is tried again later.
		if err := p.keepLocked(i); errors.Is(err, vfs.ErrLocked) {
			return err
		}
	}
	return nil
}

// survey is what a folder holds.
type survey struct {
	dir     string
	record  *record
	extents bool
	storeID *[16]byte // of its extents, if it has no record to go by
	err     error
}

func (p *Pair) survey(disk vfs.FS, dir string, storeID [16]byte, witnessed bool) survey {
	s := survey{dir: dir}
	if s.record, s.err = readRecord(disk, dir, p.overlay == nil); s.err != nil || len(p.copies) == 1 && s.record == nil && !witnessed {
		return s
	}
	files, err := disk.List(dir)
	s.extents = slices.ContainsFunc(files, func(f vfs.Info) bool { return wal.IsExtent(f.Name) })
	if s.extents && (s.record == nil || s.record.StoreID != storeID) {
		var log wal.Config
		if log, err = wal.Identify(wal.Config{FS: disk, Dir: dir}); err == nil {
			s.storeID = &log.StoreID
		}
	}
	if !errors.Is(err, fs.ErrNotExist) {
		s.err = err
	}
	return s
}

func (s *survey) finding(storeID [16]byte) (f finding) {
	if s.record != nil && s.record.StoreID == storeID {
		f.record = s.record
	}
	f.holds = s.err == nil && s.extents && (f.record != nil || s.storeID != nil && *s.storeID == storeID)
	return f
}

// foreign refuses a folder that holds what is not this queue manager's to overwrite.
func (s *survey) foreign(own *record) error {
	if s.storeID == nil || *s.storeID == own.StoreID || s.record != nil && s.record.Owner == own.Owner {
		return nil
	}
	return fmt.Errorf("%s holds another queue manager's log (store %x, not %x); check LogPath and LogMirrorPath and that the right disk is mounted, or move that log away", s.dir, *s.storeID, own.StoreID)
}

// String says why the folder is not a current copy.
func (s *survey) String() string {
	switch {
	case s.err != nil:
		return s.err.Error()
	case !s.extents:
		return s.dir + " is missing or holds no log extent"
	case s.storeID != nil && s.record == nil:
		return s.dir + " has no " + RecordFile + " to show that it is current"
	}
	return s.dir + " is stale: the log went on without it"
}

func (p *Pair) refusal(v verdict, surveys []survey, found []finding) error {
	var reasons []string
	var unreadable error
	e := &NoCopyError{}
	for i, s := range surveys {
		if unreadable = cmp.Or(unreadable, s.err); found[i].holds {
			e.Dir = s.dir
		}
		if v.stale || !found[i].holds {
			reasons = append(reasons, s.String())
		}
	}
	witness, why := filepath.Join(p.cfg.DataDir, RecordFile), strings.Join(reasons, ", and ")
	switch {
	case v.disagrees:
		return fmt.Errorf("one of %s and %s has gone on since %s was written, and the other has not, so a copy of this queue manager has used it, or files have been put back from an earlier time; "+
			"if the log in LogPath belongs to these data, empty the mirror's folder or choose another LogMirrorPath", p.copies[0].dir, p.copies[1].dir, witness)
	case v.tied:
		e.Problem = fmt.Sprintf("either of %s and %s may be stale, and %s, which would tell, is lost or old", p.copies[0].dir, p.copies[1].dir, witness)
		e.remedy = "set LogPath in qm.ini to the folder that the queue manager last ran on, as its error log shows, and remove LogMirrorPath"
	case v.unproven:
		e.Problem = fmt.Sprintf("the copy of the log in %s may be stale: %s, and %s is lost too", e.Dir, why, witness)
		e.remedy = fmt.Sprintf("bring the other copy back; or, if no work was confirmed without this one, set LogPath to %s in qm.ini and remove LogMirrorPath", filepath.Dir(e.Dir))
	case v.stale:
		e.Problem = "no copy of the log is current, so confirmed work would be lost: " + why
		e.remedy = "mount the disk with the current copy, and see that LogPath or LogMirrorPath names it; if that is lost for good, use `keelq log salvage` or restore a backup"
	default:
		e.Problem = "this queue manager's log is in neither of its folders: " + why
		e.remedy = "check LogPath and LogMirrorPath, and that their disks are mounted"
	}
	if unreadable != nil && (len(surveys) == 1 || !v.stale) {
		return fmt.Errorf("read the recovery log: %w", unreadable) // an error is never taken for a loss
	}
	return e
}

// Begin records which copies are current. Nothing may be confirmed before it.
func (p *Pair) Begin() error {
	known := !p.ledger.fresh
	if err := p.begin(); err != nil {
		return err
	}
	for i, c := range p.copies {
		if c.role == out && known && p.ledger.mountOf(c.dir) != (mount{}) {
			p.reportFailed(i)
		}
	}
	return nil
}

func (p *Pair) begin() error {
	// With no record yet there is no other copy to disown, and a full disk must not stop a start.
	if l := &p.ledger; !l.fresh && (len(p.copies) == 2 || !l.Unmirrored || l.inDoubt) {
		if err := p.recordAll(); err != nil {
			return fmt.Errorf("record which copy of the log is current: %w", err)
		} else if len(p.copies) == 1 {
			p.reportRemoved()
		}
	}
	p.begun = true
	return nil
}

// IsNew reports whether this log has never had a mirror.
func (p *Pair) IsNew() bool {
	p.recording.Lock()
	defer p.recording.Unlock()
	return p.ledger.fresh
}
