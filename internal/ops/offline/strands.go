package offline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/base/wire"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/storage/archive"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/replay"
	"github.com/keelq/keelq/internal/storage/state"
	"github.com/keelq/keelq/internal/storage/wal"
)

// A backup says where in its own log it ends. A group's archive and the logs of other members
// have the same entries in other places, so a roll-forward follows them by index.

// strand is one such archive or log.
type strand struct {
	*wal.Log
	dir     string
	history *history
	// tail is nil unless it is a group's archive.
	tail *archive.Tail

	// Why it was last followed no further: at its end, or else short of entries that it should have.
	end   string
	short *shortfall
}

// strands are all that a roll-forward has been given, archives first.
type strands struct {
	all  []*strand
	last *strand // from which the last entry came
}

func (s *strands) Close() (err error) {
	for _, one := range s.all {
		err = errors.Join(err, one.Close())
	}
	return err
}

// ownerOf is the id under which an archive knows the backup's queue manager.
func ownerOf(m *checkpoint.Manifest) [16]byte {
	if m.Cut.Members != nil {
		return m.Cut.Members.Group
	}
	return m.StoreID
}

// openStrands returns nil if the folders have only the backup's own log, which is followed by position.
func openStrands(ctx context.Context, cfg engine.Config, m *checkpoint.Manifest, given []string) (_ *strands, err error) {
	s := &strands{}
	defer func() {
		if err != nil {
			_ = s.Close() // they were only read
		}
	}()
	var dirs []string
	for _, dir := range given {
		log, tail, err := archive.Folder{FS: cfg.FS, Dir: dir}.OpenIfWritten()
		if err != nil {
			return nil, err
		} else if log == nil {
			dirs = append(dirs, withActive(cfg.FS, dir)...)
			continue
		}
		h := &history{replicated: m.Cut.Members != nil, committed: tail.Last.Index}
		if s.all = append(s.all, &strand{Log: log, dir: dir, history: h, tail: &tail}); !tail.IsOf(ownerOf(m)) {
			return nil, reason.OptionsError.Errorf("%s is the archive of another group than the one that this backup belongs to; give the folder of the original's archive, or its LogPath", dir)
		}
	}
	logs, err := logsIn(cfg, m, dirs)
	if err != nil {
		return nil, err
	}
	if others := slices.ContainsFunc(logs, func(l wal.Config) bool { return l.StoreID != m.StoreID }); len(s.all) == 0 && (!others || m.Cut.Members == nil) {
		return nil, nil
	}
	for _, l := range logs {
		if err := s.addLog(ctx, cfg, m, l, dirs); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// logsIn describes the last log in each folder, and the backup's own if that is there, once each.
func logsIn(cfg engine.Config, m *checkpoint.Manifest, dirs []string) (logs []wal.Config, err error) {
	for _, dir := range dirs {
		found, err := wal.Identify(wal.Config{FS: cfg.FS, Dir: dir})
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		for _, l := range [...]wal.Config{{Dir: dir, StoreID: m.StoreID, ExtentPages: m.Log.ExtentPages}, found} {
			if !slices.ContainsFunc(logs, func(known wal.Config) bool { return known.StoreID == l.StoreID }) {
				logs = append(logs, l)
			}
		}
	}
	return logs, nil
}

func (s *strands) addLog(ctx context.Context, cfg engine.Config, m *checkpoint.Manifest, l wal.Config, dirs []string) error {
	open := func() (*wal.Log, error) {
		log, err := inspectLog(cfg, &checkpoint.Manifest{StoreID: l.StoreID, Log: checkpoint.LogShape{ExtentPages: l.ExtentPages}}, dirs...)
		if err == nil {
			log.IgnoreOtherStores()
		}
		return log, err
	}
	surveyed, err := open()
	if err != nil {
		return err
	}
	defer surveyed.Close()
	if len(surveyed.Extents()) == 0 {
		return nil
	}
	if l.StoreID != m.StoreID && !isOfGroup(surveyed, m.Cut.Members) {
		return reason.OptionsError.Errorf("no extent in %s is of the log that this backup belongs to, or of another member's; give the folder of the original's archive, or a member's LogPath", l.Dir)
	}
	from, err := replay.Seek(surveyed, surveyed.Extents(), m.Cut.Index)
	if err != nil {
		return err
	}
	one := &strand{dir: l.Dir}
	if len(m.Cut.Open) > 0 {
		from = surveyed.Extents()[0] // their pieces are earlier
	}
	if one.history, err = readHistory(ctx, surveyed, wal.Cursor{}.From(from), nil); err != nil {
		return err
	}
	if one.Log, err = open(); err == nil {
		s.all = append(s.all, one)
	}
	return err
}

// isOfGroup reports whether a log names the group, or one of its members. members may be nil.
func isOfGroup(log *wal.Log, members *roster.Membership) (is bool) {
	if members == nil {
		return false
	}
	var e record.Entry
	_ = log.Survey(wal.Cursor{}.From(log.Extents()[0]), func(rec wal.Record) error { // what cannot be read names nobody
		switch record.Type(rec.Type) {
		case record.Regroup:
			is = replay.Decode(log, &rec, &e) == nil && e.Members.Group == members.Group
		case record.HardState:
			h := roster.ReadHardState(new(wire.NewReader(rec.Payload)))
			is = slices.ContainsFunc(members.Members, func(m roster.Member) bool {
				_, seen := h.Seen[m.ID]
				return m.ID != 0 && (seen || m.ID == h.Self)
			})
		}
		if is {
			return errReached
		}
		return nil
	}, func(*wal.DamageError) {})
	return is
}

func (s *strands) member(m *checkpoint.Manifest, last uint64) *Member {
	return s.last.history.member(m, last)
}

// rollForward goes on with one strand after another, for as long as any has the next entry.
func (s *strands) rollForward(r *rebuild, target Target) (end string, err error) {
	r.meter.begin("replaying the log", 0)
	for i := 0; i < len(s.all); i++ {
		before := r.state.Index
		err := s.all[i].follow(r, target)
		if r.state.Index > before && s.last != s.all[i] {
			s.last, i = s.all[i], -1
		}
		if errors.Is(err, errReached) || err == nil && target.isMetAt(r.reached) {
			return target.stopText(), nil
		} else if err != nil {
			return "", err
		}
	}
	for _, one := range s.all {
		if one.short != nil {
			return "", one.short
		}
	}
	if end = cmp.Or(s.last, s.all[0]).end; target.isSet() {
		return "", target.missed(r.reached, end)
	}
	return end, nil
}

var errGap = errors.New("the next entry is missing")

// follow applies the entries that come next, and notes why there are no more.
func (s *strand) follow(r *rebuild, target Target) error {
	var damage *wal.DamageError // since the last entry
	var later uint64
	var e record.Entry
	span := replay.Span{After: max(r.state.Index, 1) - 1, Through: math.MaxUint64, Replaced: s.history.cutbacks}
	err := replay.Entries(s.Log, s.Extents(), span, func(rec *wal.Record) error {
		switch {
		case rec.Index == r.state.Index && rec.Term != r.state.Term && s.history.unconfirmed(rec.Index):
			return errGap // the member had yet to replace it
		case rec.Index == r.state.Index && rec.Term != r.state.Term:
			return replacedCutError(fmt.Sprintf("entry %d is of term %d in %s, and not of term %d", rec.Index, rec.Term, s.dir, r.state.Term))
		case rec.Index > r.state.Index+1:
			later = rec.Index
			return errGap
		}
		if damage = nil; rec.Index == r.state.Index {
			return nil
		} else if err := replay.Decode(s.Log, rec, &e); err != nil {
			return err
		} else if err := s.takeOver(r); err != nil {
			return err
		}
		return r.step(rec, &e, target)
	}, func(fault *wal.DamageError) { damage = cmp.Or(damage, fault) })
	if err != nil && !errors.Is(err, errGap) {
		return err
	}
	s.end, s.short = "the log in "+s.dir+" ends there", nil
	if err == nil || later != 0 {
		s.judgeEnd(r, damage, later)
	}
	return nil
}

// judgeEnd is given the damage after the last entry that was applied, and the next entry beyond a gap.
func (s *strand) judgeEnd(r *rebuild, damage *wal.DamageError, later uint64) {
	// A log that follows a snapshot may have no entry yet, and an archive may end with a gap.
	if committed := s.history.committed; later == 0 && committed != wal.AllCommitted && committed > r.state.Index {
		later = committed + 1
	}
	if damage == nil && s.tail != nil {
		damage, _ = errors.AsType[*wal.DamageError](s.tail.Damage)
	}
	last := slices.Max(s.Extents())
	switch {
	case s.tail != nil && s.tail.Last.Index < r.state.Index && later == 0 && r.log != s.Log && r.log != nil: // another has made up for any fault
	case damage != nil && !lacksOnlySuccessor(r.fs, s.Log, last+1, damage):
		s.short = damagedAt(r.reached, damage)
	case later != 0:
		s.short = brokenAt(r.reached, fmt.Sprintf("%s lacks the entries from %d to %d", s.dir, r.state.Index+1, later-1), "add --roll-forward with a folder that has them, such as another member's archive or LogPath")
	case damage == nil && s.tail == nil:
		if end, err := s.ScanCopy(last, wal.ExtentStart(last+1), func(wal.Record) error { return nil }); err != nil && isCutShort(r.fs, s.Log, end.Pos) {
			s.short = cutShortAt(r.reached, s.Log, end.Pos)
		}
	}
}

// takeOver has the rebuild read contents from this strand, where the pieces of open transactions lie elsewhere.
func (s *strand) takeOver(r *rebuild) error {
	if r.log == s.Log {
		return nil
	}
	open := r.from.Cut.Open
	if r.log != nil {
		cut, err := r.write()
		if err != nil {
			return err
		}
		open = cut.Open
	}
	found, err := s.findPieces(open, r.state.Index)
	if err != nil {
		return err
	}
	moved, copies := slices.Clone(open), map[wal.Pos]wal.Pos{}
	for i, tx := range open {
		if moved[i].Pieces = found[tx.ID]; len(found[tx.ID]) != len(tx.Pieces) {
			moved[i].Pieces = slices.Repeat([]wal.Pos{nowhere}, len(tx.Pieces))
		}
		for n, pos := range tx.Pieces {
			copies[pos] = moved[i].Pieces[n]
		}
	}
	if r.log == nil {
		_ = r.state.Reopen(moved, replay.NewReader(s.Log).Entry) // a piece matters only if it is committed
	} else {
		r.state.Relocate(copies)
	}
	r.log = s.Log
	return nil
}

// nowhere is a position at which no log has a record.
const nowhere wal.Pos = 1

// findPieces returns the positions of the transactions' pieces up to an entry. It looks ever further back.
func (s *strand) findPieces(open []state.TxCut, index uint64) (found map[uint64][]wal.Pos, err error) {
	isShort := func(tx state.TxCut) bool { return len(found[tx.ID]) < len(tx.Pieces) }
	if len(open) == 0 {
		return nil, nil
	}
	extents := s.Extents()
	last, err := replay.Seek(s.Log, extents, index)
	from, _ := slices.BinarySearch(extents, last)
	var e record.Entry
	for step := 1; err == nil; step *= 2 {
		found = map[uint64][]wal.Pos{}
		err = s.Scan(wal.ExtentStart(extents[from]), func(rec wal.Record) error {
			switch t := record.Type(rec.Type); {
			case rec.Index != 0 && s.history.superseded(&rec):
			case rec.Index > index:
				return errReached
			case (t == record.Piece || t == record.PieceCopy) && replay.Decode(s.Log, &rec, &e) == nil:
				found[e.Tx] = append(found[e.Tx], rec.Pos)
			}
			return nil
		})
		if errors.Is(err, errReached) || errors.Is(err, wal.ErrDamaged) {
			err = nil
		}
		if from == 0 || !slices.ContainsFunc(open, isShort) {
			break
		}
		from = max(from-step, 0)
	}
	return found, err
}

// firstArchived is the first extent of a group's archive that the backup with that data folder
// needs. In doubt it is 0, so that nobody prunes too much.
func firstArchived(cfg engine.Config, data string) uint64 {
	m, _ := checkpoint.Inspect(cfg.FS, data, nil)
	log, tail, _ := archive.Folder{FS: cfg.FS, Dir: cfg.LogArchivePath}.OpenIfWritten()
	if log == nil {
		return 0
	}
	defer log.Close()
	if m == nil || !tail.IsOf(ownerOf(m)) {
		return 0
	}
	first, seekErr := replay.Seek(log, log.Extents(), m.Cut.Index)
	found, err := (&strand{Log: log, history: new(history)}).findPieces(m.Cut.Open, m.Cut.Index)
	if seekErr != nil || err != nil {
		return 0
	}
	for _, tx := range m.Cut.Open {
		if pieces := found[tx.ID]; len(pieces) > 0 {
			first = min(first, pieces[0].Extent())
		}
	}
	return first
}
