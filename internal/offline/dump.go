package offline

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/admin"
	"github.com/keelq/keelq/internal/checkpoint"
	"github.com/keelq/keelq/internal/home"
	"github.com/keelq/keelq/internal/object"
	"github.com/keelq/keelq/internal/reason"
	"github.com/keelq/keelq/internal/record"
	"github.com/keelq/keelq/internal/wal"
)

// Range includes both of its ends. A nil end is open.
type Range struct{ From, To *uint64 }

func (r Range) before(n uint64) bool { return r.From != nil && n < *r.From }
func (r Range) after(n uint64) bool  { return r.To != nil && n > *r.To }

// DumpOptions choose the records of a dump.
type DumpOptions struct {
	// Dir is a folder of extents, such as an archive, to read in place of the active log.
	Dir              string
	Indexes, Extents Range
	Since, Until     time.Time
	// Queue, which may end in *, keeps the entries and operations that concern it.
	Queue string
	// BodyBytes is the most that is shown of each body; negative for all.
	BodyBytes int
}

// Dump passes to show each record of a stopped queue manager's log that o chooses.
// It goes on past damage, which is in the result.
func Dump(ctx context.Context, q *home.QMgr, o DumpOptions, show func(*Record) error) (*Findings, error) {
	cfg := q.Config()
	if active := filepath.Join(o.Dir, "active"); o.Dir != "" && exists(cfg.FS, active) {
		o.Dir = active
	}
	// Any other folder is taken to be still, so an archive can be read at any time.
	if o.Dir == "" || o.Dir == q.LogDir {
		o.Dir = q.LogDir
		unlock, err := lock(cfg)
		if err != nil {
			return nil, err
		}
		defer unlock()
	}
	m, err := checkpoint.Inspect(cfg.FS, q.DataDir, func(string, error) {})
	if err != nil {
		return nil, err
	}
	d := &dumper{DumpOptions: o, show: show, names: namesIn(m)}
	needsHistory := mayHaveCutbacks(m)
	if o.Dir != q.LogDir {
		m = nil
	}
	if d.log, err = inspectLog(cfg, m, o.Dir); err != nil {
		return nil, err
	}
	defer d.log.Close()
	extents := d.log.Extents()
	if len(extents) == 0 {
		return nil, fmt.Errorf("there is no log extent in %s; check the folder, and that its disk is mounted", o.Dir)
	}
	from, last := wholeLog(d.log, m), extents[len(extents)-1]
	if first := o.Extents.From; first != nil {
		if !slices.Contains(extents, *first) {
			return nil, reason.OptionsError.Errorf("%s has the extents from %s to %s, and not %s; for one that has been archived, add --dir with the archive's folder",
				o.Dir, wal.ExtentName(extents[0]), wal.ExtentName(last), wal.ExtentName(*first))
		}
		from = from.From(*first)
	}
	if d.history = new(history); needsHistory {
		if d.history, err = readHistory(ctx, d.log, from, m); err != nil {
			return nil, err
		}
	}
	found := &Findings{}
	err = d.log.Survey(from, func(rec wal.Record) error {
		if err := d.take(rec); err != nil {
			return err
		}
		return context.Cause(ctx)
	}, func(fault *wal.DamageError) {
		// An archive ends with an extent whose successor it does not have.
		if o.Dir == q.LogDir || fault.Path != d.log.Path(last+1) || exists(cfg.FS, fault.Path) {
			found.inLog(fault)
		}
	})
	if errors.Is(err, errReached) {
		err = nil
	}
	return found, err
}

// names are those of objects, as far as the manifest and the log tell.
type names map[object.ID]string

func namesIn(m *checkpoint.Manifest) names {
	n := names{}
	if m != nil {
		for _, oc := range m.Cut.Objects {
			n[oc.Def.ID] = oc.Def.Name
		}
	}
	return n
}

func (n names) of(id object.ID) string {
	if name, ok := n[id]; ok {
		return name
	}
	return fmt.Sprintf("#%d", id)
}

type dumper struct {
	DumpOptions
	log     *wal.Log
	history *history
	show    func(*Record) error
	names   names
	entry   record.Entry
	last    Point
	// inRange says whether the last entry was in the ranges; local records go with it.
	inRange bool
	// open has the transactions whose pieces concern Queue, and whose end is therefore shown.
	open []uint64
}

func (d *dumper) take(rec wal.Record) error {
	superseded := d.history.superseded(&rec)
	if d.Extents.after(rec.Pos.Extent()) || d.Indexes.after(rec.Index) && !superseded {
		return errReached
	}
	out := &Record{Extent: filepath.Base(d.log.Path(rec.Pos.Extent())), Offset: rec.Pos.Offset(), Size: len(rec.Payload), Index: rec.Index}
	if rec.Index == 0 {
		unbounded := d.Indexes.From == nil && d.Since.IsZero() && d.Until.IsZero()
		if d.Queue != "" || !unbounded && !d.inRange {
			return nil
		}
		out.Type, out.Detail = "local", describeLocal(rec)
		return d.show(out)
	}
	e := &d.entry
	if err := decode(d.log, rec, e); err != nil {
		return err
	}
	if e.Type == record.Define {
		d.names[e.Def.ID] = e.Def.Name
	}
	if out.Type, out.Transaction = e.Type.String(), e.Tx; e.Type != record.Takeover {
		out.Time = time.UnixMilli(e.Time)
	}
	if d.history.replicated {
		out.Term, out.Superseded, out.Unconfirmed = rec.Term, superseded, !superseded && d.history.unconfirmed(rec.Index)
	}
	d.last = d.last.next(rec.Index, e)
	d.inRange = !d.Indexes.before(rec.Index) && !d.Indexes.after(rec.Index) && !d.last.Time.Before(d.Since) && (d.Until.IsZero() || !d.last.Time.After(d.Until))
	if !d.inRange || !d.describe(e, out) {
		return nil
	}
	return d.show(out)
}

// describe reports whether the entry concerns Queue.
func (d *dumper) describe(e *record.Entry, out *Record) bool {
	switch e.Type {
	case record.Define:
		out.Object, out.Kind, out.Attributes = e.Def.Name, e.Def.Kind.String(), e.Def.Public().Attrs
		return d.chooses(out.Object)
	case record.Delete, record.Clear:
		out.Object = d.names.of(e.Object)
		return d.chooses(out.Object)
	case record.Regroup:
		out.Detail = describeMembers(e.Members)
		return d.Queue == ""
	case record.Takeover:
		out.Detail = "a member has been elected, and open transactions are rolled back"
	}
	if e.OnlyClock() {
		out.Detail = "duplicate windows forget their old ids"
	}
	for i := range e.Ops {
		if name := d.names.of(e.Ops[i].Queue); d.chooses(name) {
			out.Operations = append(out.Operations, describeOp(&e.Ops[i], name, d.BodyBytes))
		}
	}
	if d.Queue == "" {
		return true
	}
	wasOpen := len(d.open)
	if e.Type != record.Piece {
		d.open = slices.DeleteFunc(d.open, func(tx uint64) bool { return tx == e.Tx || endsAllTransactions(e) })
	} else if len(out.Operations) > 0 && !slices.Contains(d.open, e.Tx) {
		d.open = append(d.open, e.Tx)
	}
	return len(out.Operations) > 0 || len(d.open) < wasOpen
}

func (d *dumper) chooses(name string) bool { return d.Queue == "" || admin.MatchName(d.Queue, name) }
