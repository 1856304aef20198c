// Package checkpoint puts a cut of the state on disk, so that the log before it
// is no longer needed. The order is what makes it safe:
//
//  1. Write puts the cut's survivors in new queue files, and syncs them and
//     their folders.
//  2. Publish writes the manifest that names them, in two copies, one after the
//     other.
//  3. Only then are the files removed that the manifest no longer names, and the
//     log released.
//
// A power cut at any point leaves a whole manifest, and all that it needs.
package checkpoint

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"

	"github.com/keelq/keelq/internal/base/wire"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/storage/media"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/segment"
	"github.com/keelq/keelq/internal/storage/state"
	"github.com/keelq/keelq/internal/storage/wal"
)

// Manifest is everything that restart needs besides the queue files and the log
// from Resume on.
type Manifest struct {
	StoreID [16]byte
	Resume  wal.Cursor
	Clean   bool // written by an orderly stop
	Cut     *state.Cut
	Log     LogShape
	Media   media.Catalog
	// HardState is set if Cut.Members is. It is at least as new as any before Resume.
	HardState *roster.HardState
	// History is a member's checksum of the entries up to the cut.
	History uint32
	Lineage roster.Lineage

	lastFile segment.FileID
	files    []file
}

// Point is the manifest's cut as a recovery point.
func (m *Manifest) Point() *media.Point {
	return &media.Point{Index: m.Cut.Index, Resume: m.Resume.Pos, Open: m.Cut.Open}
}

// LogShape is what only a migration may change about the log.
type LogShape struct {
	Linear, Syncpoint bool
	ExtentPages       int
}

// file is a queue file. It never changes, except that the reserve is appended to.
type file struct {
	id   segment.FileID
	path string // below the data folder, with forward slashes
	size int64
}

// The manifest's body. Numbers are varints, and each list starts with its count.
//
//	| store id 16 | resume cursor | flags 1: clean, linear, syncpoint, replicated, windows, lineage | extent pages |
//	| index | term | last object id | last tx | last file id |
//	| files: id, path, size |
//	| open transactions: id, (log positions of its pieces) |
//	| media catalog |
//	| objects: definition, (lanes), (backouts: lane 1, sequence, count) |
//	| if replicated: membership, standing, history |
//	| if lineage: (takeover, history after it) |
//	| if windows: clock, (queue, ids: fingerprint 16, time since the one before) |
//
//	lane: | id 1 | next sequence | live set | runs: reference, live messages, live bytes |
func (m *Manifest) append(b []byte) []byte { return appendWindows(m.appendUpToWindows(b), m.Cut) }

func (m *Manifest) appendUpToWindows(b []byte) []byte {
	b = m.Resume.Append(append(b, m.StoreID[:]...))
	var flags byte
	for i, set := range [...]bool{m.Clean, m.Log.Linear, m.Log.Syncpoint, m.Cut.Members != nil, m.Cut.Clock != 0, len(m.Lineage) > 0} {
		if set {
			flags |= 1 << i
		}
	}
	b = wire.AppendUvarints(append(b, flags), uint64(m.Log.ExtentPages))
	cut := m.Cut
	b = wire.AppendUvarints(b, cut.Index, cut.Term, uint64(cut.LastID), cut.LastTx, uint64(m.lastFile), uint64(len(m.files)))
	for _, f := range m.files {
		b = wire.AppendUvarints(wire.AppendBytes(wire.AppendUvarints(b, uint64(f.id)), f.path), uint64(f.size))
	}
	b = m.Media.Append(state.AppendTxCuts(b, cut.Open))
	b = wire.AppendUvarints(b, uint64(len(cut.Objects)))
	for _, oc := range byID(cut) {
		b = appendObject(b, oc)
	}
	if cut.Members != nil {
		b = wire.AppendUvarints(m.HardState.Append(cut.Members.Append(b)), uint64(m.History))
	}
	if len(m.Lineage) > 0 {
		b = m.Lineage.Append(b)
	}
	return b
}

// byID orders a cut's objects, so that the same state always has the same bytes.
func byID(cut *state.Cut) []*state.ObjectCut {
	objects := make([]*state.ObjectCut, len(cut.Objects))
	for i := range objects {
		objects[i] = &cut.Objects[i]
	}
	slices.SortFunc(objects, func(a, b *state.ObjectCut) int { return cmp.Compare(a.Def.ID, b.Def.ID) })
	return objects
}

func appendWindows(b []byte, cut *state.Cut) []byte {
	if cut.Clock == 0 {
		return b
	}
	queues := slices.DeleteFunc(byID(cut), func(oc *state.ObjectCut) bool { return oc.IDs.Len() == 0 })
	b = wire.AppendUvarints(b, uint64(cut.Clock), uint64(len(queues)))
	for _, oc := range queues {
		b = oc.IDs.Append(wire.AppendUvarints(b, uint64(oc.Def.ID)))
	}
	return b
}

func readWindows(r *wire.Reader, cut *state.Cut) {
	if cut.Clock = int64(r.Uvarint()); cut.Clock <= 0 {
		r.Fail()
	}
	windows := map[object.ID]state.FrozenIDs{}
	for range r.Count(2) {
		queue := object.ID(r.Uvarint())
		windows[queue] = state.ReadFrozenIDs(r)
	}
	for i := range cut.Objects {
		cut.Objects[i].IDs = windows[cut.Objects[i].Def.ID]
	}
}

func appendObject(b []byte, oc *state.ObjectCut) []byte {
	b = wire.AppendUvarints(record.AppendDef(b, oc.Def), uint64(len(oc.Lanes)))
	for _, lc := range oc.Lanes {
		b = lc.Live.Append(wire.AppendUvarints(append(b, byte(lc.ID)), lc.Next))
		b = wire.AppendUvarints(b, uint64(len(lc.Runs)))
		for i := range lc.Runs {
			run := &lc.Runs[i]
			b = wire.AppendUvarints(run.Ref.Append(b), uint64(run.Live), uint64(run.LiveBytes))
		}
	}
	return appendBackouts(b, oc)
}

func appendBackouts(b []byte, oc *state.ObjectCut) []byte {
	b = wire.AppendUvarints(b, uint64(len(oc.Backouts)))
	for _, key := range slices.SortedFunc(maps.Keys(oc.Backouts), record.Key.Compare) {
		b = wire.AppendUvarints(append(b, byte(key.Lane)), key.Seq, uint64(oc.Backouts[key]))
	}
	return b
}

func decodeManifest(body []byte) (*Manifest, error) {
	r := wire.NewReader(body)
	m := &Manifest{}
	copy(m.StoreID[:], r.Take(uint64(len(m.StoreID))))
	m.Resume = wal.ReadCursor(&r)
	flags := r.Byte()
	m.Clean, m.Log = flags&1 != 0, LogShape{Linear: flags&2 != 0, Syncpoint: flags&4 != 0, ExtentPages: int(r.Uvarint())}
	m.Cut = &state.Cut{Index: r.Uvarint(), Term: r.Uvarint(), LastID: object.ID(r.Uvarint()), LastTx: r.Uvarint()}
	m.lastFile = segment.FileID(r.Uvarint())
	for range r.Count(3) {
		f := file{segment.FileID(r.Uvarint()), r.Text(), int64(r.Uvarint())}
		if !filepath.IsLocal(f.path) {
			r.Fail()
		}
		m.files = append(m.files, f)
	}
	m.Cut.Open = state.ReadTxCuts(&r)
	m.Media = media.ReadCatalog(&r)
	for range r.Count(8) {
		m.Cut.Objects = append(m.Cut.Objects, readObject(&r))
	}
	if flags&8 != 0 {
		m.Cut.Members, m.HardState, m.History = roster.ReadMembership(&r), roster.ReadHardState(&r), uint32(r.Uvarint())
	}
	if flags&32 != 0 {
		m.Lineage = roster.ReadLineage(&r)
	}
	if flags&16 != 0 {
		readWindows(&r, m.Cut)
	}
	return m, r.End()
}

func readObject(r *wire.Reader) state.ObjectCut {
	oc := state.ObjectCut{Def: record.ReadDef(r)}
	for range r.Count(4) {
		lc := state.LaneCut{ID: readLane(r), Next: r.Uvarint(), Live: state.ReadFrozen(r)}
		var live uint64
		for range r.Count(8) {
			run := state.NewRun(segment.ReadRef(r))
			run.Live, run.LiveBytes = uint32(r.Uvarint()), int64(r.Uvarint())
			lc.Runs = append(lc.Runs, run)
			live += uint64(run.Live)
		}
		if live != lc.Live.Len() {
			r.Fail()
		}
		oc.Lanes = append(oc.Lanes, lc)
	}
	if n := r.Count(3); n > 0 {
		oc.Backouts = make(map[record.Key]uint32, n)
		for range n {
			key := record.Key{Lane: readLane(r), Seq: r.Uvarint()}
			oc.Backouts[key] = uint32(r.Uvarint())
		}
	}
	return oc
}

func readLane(r *wire.Reader) record.Lane {
	lane := record.Lane(r.Byte())
	if !lane.Valid() {
		r.Fail()
	}
	return lane
}

// durable returns the part of the cut that a restart may see: no temporary
// objects, and volatile lanes only where keepVolatile says so.
func durable(cut *state.Cut, keepVolatile func(*object.Def) bool) *state.Cut {
	kept := *cut
	kept.Objects = make([]state.ObjectCut, 0, len(cut.Objects))
	for _, oc := range cut.Objects {
		if oc.Def.ID&record.Temporary != 0 {
			continue
		}
		// Volatile lanes sort last.
		if n := len(oc.Lanes); n > 0 && oc.Lanes[n-1].ID.IsVolatile() && (keepVolatile == nil || !keepVolatile(oc.Def)) {
			for n > 0 && oc.Lanes[n-1].ID.IsVolatile() {
				n--
			}
			all := oc.Backouts
			oc.Lanes, oc.Backouts = oc.Lanes[:n], map[record.Key]uint32{}
			for key, count := range all {
				if !key.Lane.IsVolatile() {
					oc.Backouts[key] = count
				}
			}
		}
		kept.Objects = append(kept.Objects, oc)
	}
	return &kept
}
