package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/media"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/state"
	"github.com/keelq/keelq/internal/storage/wal"
)

// syncpoint is the state of a log of two files. When writing moves to the other
// file, the whole state is copied there between ordinary entries, and only then is
// the first reused. Room for that copy is kept at all times.
type syncpoint struct {
	completeIn uint64 // one more than the extent of the last whole one; 0 if there is none
	failure    error  // of the last attempt

	// Of the one being written: its manifest, once that is in the log; the last
	// message written; and the room that it may still need.
	manifest  *checkpoint.Manifest
	progress  media.Syncpoint
	remaining int64

	tooLarge int // since the last warning
	warnedAt time.Time
}

// maxStatePercent is how much of a file the state may take. The rest is for the
// work that goes on while it is copied.
const maxStatePercent = 70

var errNoSyncpointRoom = errors.New("repeated crashes have used up the room that was kept for it")

func (m *Manager) syncpointPiece() int64 { return min(maxPiece, m.cfg.extentSize()/8) }

// syncpointSize bounds the log that a copy of that many bytes takes.
func (m *Manager) syncpointSize(bytes int64) int64 {
	bytes += 2 * m.keeper.manifestBytes
	return bytes + bytes/256 + (bytes/m.syncpointPiece()+4)*m.log.Cost(0)
}

// stateBytes bounds the messages and ids in a syncpoint taken now, uncommitted ones too.
func (m *Manager) stateBytes() int64 {
	return m.state.Stored.Bytes + m.state.Stored.Messages*record.ImageItemSize + m.claimed.persistent + m.idBytes()
}

// syncpointReserve is the room that other entries must leave, once puts of that
// many more bytes have been admitted.
func (m *Manager) syncpointReserve(more int64) int64 {
	if remaining := m.media.syncpoint.remaining; remaining > 0 {
		return remaining
	}
	return m.syncpointCopy(more)
}

// syncpointCopy is the room for the whole of the next syncpoint, if the log has them.
func (m *Manager) syncpointCopy(more int64) int64 {
	if !m.cfg.syncpoint() {
		return 0
	}
	return m.syncpointSize(m.stateBytes() + more)
}

// stateFits refuses puts that would make the state too large for a file.
func (m *Manager) stateFits(more int64) error {
	if !m.cfg.syncpoint() {
		return nil
	}
	size := m.syncpointSize(m.stateBytes() + more)
	if size <= m.cfg.extentSize()*maxStatePercent/100 {
		return nil
	}
	remedy := "get some messages"
	if m.idBytes() > m.stateBytes()/2 {
		remedy = "most of it is ids in duplicate windows, so lower DUPIDS or DUPWINDOW"
	}
	return reason.QueueSpace.Errorf("the queues of %s hold all that its syncpoint log can copy, %d%% of MaxLogFileSize=%d; %s, or raise MaxLogFileSize in qm.ini to %d and restart",
		m.cfg.Name, maxStatePercent, m.cfg.extentSize(), remedy, size*5/2)
}

func (m *Manager) syncpointDue() bool {
	return m.cfg.syncpoint() && m.pipeline.resume.Pos.Extent() >= m.media.syncpoint.completeIn
}

// awaitFirstSyncpoint keeps a new log from taking work until it could restore it
// alone. Later, the other file answers for that.
func (m *Manager) awaitFirstSyncpoint(ctx context.Context) error {
	m.mu.Lock()
	defer m.unlock()
	for m.syncpointDue() && m.pipeline.resume.Pos.Extent() == m.log.Status().Oldest {
		if err := cmp.Or(m.stopped, m.media.syncpoint.failure); err != nil {
			if m.state.Stored.Messages > 0 {
				return nil // serving what there is matters more
			}
			return err
		}
		if err := m.wait(ctx, nil); err != nil {
			return err
		}
	}
	return nil
}

// switchEarly gives up the rest of the current file, if that leaves room for the
// syncpoint. Once that is written, both files are there for whoever is waiting.
func (m *Manager) switchEarly() bool {
	rest, free := m.restOfExtent(), m.unreservedRoom()
	if !m.cfg.syncpoint() || m.syncpointDue() || rest > m.cfg.extentSize()/4 || free < rest {
		return false
	}
	return m.whilePaused(free-rest, m.log.Advance) == nil
}

// takeSyncpointRoom draws on the reserve for one record.
func (m *Manager) takeSyncpointRoom(size int) error {
	sp := &m.media.syncpoint
	switch {
	case m.room()-m.logSpace.reserved >= m.log.Cost(size):
		sp.remaining = max(sp.remaining-int64(size), 2*m.log.Cost(0))
		return nil
	case len(m.pipeline.writing) > 0:
		return errNotYet
	}
	return errNoSyncpointRoom
}

func (m *Manager) takeSyncpoint() error {
	sp := &m.media.syncpoint
	extent := m.pipeline.resume.Pos.Extent()
	for _, q := range m.queues {
		if q.damage != nil && q.image != nil && !beyondRecovery(q.recoveryErr) {
			return q.damage // the other file may be the only copy of its messages
		}
	}
	began := time.Now()
	err := m.beginSyncpoint(extent)
	if err == nil {
		err = m.copyState()
	}
	switch {
	case errors.Is(err, errNoSyncpointRoom):
		m.report(errlog.Entry{
			ID: "KLQ0014W", Text: "A syncpoint was left unfinished: " + err.Error() + ".",
			Explanation: "No message is lost, but until the next switch of files the log cannot rebuild the queue files.",
			Action:      "Raise MaxLogFileSize in qm.ini.",
		})
		for _, q := range m.queues {
			q.image = nil
		}
	case err != nil:
		return err
	default:
		m.stats.image.Add(time.Since(began))
		m.adoptSyncpoint(sp.manifest)
		m.warnIfLarge(sp.progress.Bytes + sp.progress.Messages*record.ImageItemSize/2 + m.keeper.manifestBytes + m.idBytes())
	}
	*sp = syncpoint{completeIn: extent + 1, tooLarge: sp.tooLarge, warnedAt: sp.warnedAt}
	m.keeper.urgent = true // the next checkpoint frees the other file
	signal(m.keeper.kick)
	return nil
}

// beginSyncpoint takes a cut, copies the pieces of its open transactions, and logs
// its manifest. For one that a restart found begun, it only puts the tails in runs.
func (m *Manager) beginSyncpoint(extent uint64) error {
	sp := &m.media.syncpoint
	if sp.manifest != nil {
		return m.checkpointNow(m.serving)
	}
	var manifest checkpoint.Manifest
	err := m.onKeeper(m.serving, func() error {
		sp.remaining = m.syncpointSize(m.stateBytes())
		err := m.checkpoint(checkpointOptions{quick: true})
		manifest = m.store.Published()
		return err
	})
	cut := state.Cut{}
	if err == nil {
		cut = *manifest.Cut
		cut.Open, err = m.copyPieces(cut.Open, extent)
	}
	if err == nil {
		manifest.Cut, manifest.Media = &cut, media.Catalog{}
		var encoded []byte
		m.unlocked(func() { encoded = manifest.Bytes() })
		_, err = m.logLocal(m.serving, true, record.SyncpointBegin, encoded)
	}
	if err != nil {
		sp.remaining = 0
		return err
	}
	sp.manifest = &manifest
	return nil
}

// copyPieces returns the transactions with all their pieces in this extent. Those
// that have ended since the cut are copied too, since a replay from it meets their end.
func (m *Manager) copyPieces(open []state.TxCut, extent uint64) (moved []state.TxCut, err error) {
	var old []wal.Pos
	for _, tx := range open {
		old = append(old, slices.DeleteFunc(slices.Clone(tx.Pieces), func(pos wal.Pos) bool { return pos.Extent() == extent })...)
	}
	holder := wal.Holder{Kind: wal.Media, Name: "the syncpoint being written"}
	if len(old) > 0 {
		m.log.Hold(holder, slices.Min(old))
		defer m.log.Release(holder)
	}
	copies := map[wal.Pos]wal.Pos{}
	for len(old) > 0 {
		var payloads [][]byte
		m.unlocked(func() {
			for size := int64(0); len(payloads) < len(old) && size < m.syncpointPiece() && err == nil; {
				var rec wal.Record
				rec, err = m.log.ReadAt(old[len(payloads)])
				payloads, size = append(payloads, rec.Payload), size+int64(len(rec.Payload))
			}
		})
		if m.stopIfLogDamaged(err); err != nil {
			return nil, err
		}
		positions, err := m.logLocal(m.serving, true, record.PieceCopy, payloads...)
		if err != nil {
			return nil, err
		}
		for i, pos := range positions {
			copies[old[i]] = pos
		}
		old = old[len(positions):]
	}
	m.state.Relocate(copies)
	for _, tx := range open {
		tx.Pieces = slices.Clone(tx.Pieces)
		for i, pos := range tx.Pieces {
			tx.Pieces[i] = cmp.Or(copies[pos], pos)
		}
		moved = append(moved, tx)
	}
	return moved, nil
}

// copyState logs the messages of the syncpoint's cut that are still there, and its end.
func (m *Manager) copyState() (err error) {
	sp := &m.media.syncpoint
	objects := slices.SortedFunc(slices.Values(sp.manifest.Cut.Objects), func(a, b state.ObjectCut) int { return cmp.Compare(a.Def.ID, b.Def.ID) })
	w := &imageWriter{m: m, ctx: m.serving, piece: int(m.syncpointPiece()), reserved: true, progress: &sp.progress}
	resume := sp.progress
	for i := range objects {
		id := objects[i].Def.ID
		q, after := m.queues[id], record.Key{}
		if id == resume.Queue {
			after = resume.Key
		}
		if q == nil || id < resume.Queue || q.damage != nil && (q.image == nil || beyondRecovery(q.recoveryErr)) {
			continue
		}
		if err := w.copyQueue(q, media.At(&media.Point{}, &objects[i], 0), after); err != nil {
			return err
		}
	}
	if m.unlocked(func() { err = w.flush() }); err == nil {
		_, err = m.logLocal(m.serving, true, record.SyncpointEnd, nil)
	}
	return err
}

// adoptSyncpoint makes a whole syncpoint the image of every queue.
func (m *Manager) adoptSyncpoint(manifest *checkpoint.Manifest) {
	now := time.Now().UnixMilli()
	images := imagesAt(manifest, now)
	definedSince := &media.Image{Point: manifest.Point(), Taken: manifest.Resume.Pos, Time: now}
	for id, q := range m.queues {
		if !q.temporary() {
			q.image = cmp.Or(images[id], definedSince)
		}
	}
	if m.media.bare.Resume < manifest.Resume.Pos {
		m.media.bare = &media.Point{Index: manifest.Cut.Index, Resume: manifest.Resume.Pos}
	}
}

// imagesAt is for a manifest whose messages, if it has any, are all in the log after it.
func imagesAt(manifest *checkpoint.Manifest, now int64) map[object.ID]*media.Image {
	images, point := map[object.ID]*media.Image{}, manifest.Point()
	for i := range manifest.Cut.Objects {
		if oc := &manifest.Cut.Objects[i]; oc.Def.Kind == object.QLocal || oc.Def.Kind == object.Sub {
			images[oc.Def.ID] = media.At(point, oc, now)
		}
	}
	return images
}

func (m *Manager) warnIfLarge(size int64) {
	sp := &m.media.syncpoint
	if size <= m.cfg.extentSize()/2 {
		return
	}
	if sp.tooLarge++; sp.warnedAt.IsZero() || time.Since(sp.warnedAt) >= repeatInterval {
		m.report(errlog.Entry{
			ID: "KLQ0013W",
			Text: fmt.Sprintf("A syncpoint took %d bytes, over half of a log file. That has happened %d times since the last warning. A MaxLogFileSize of at least %d bytes is recommended.",
				size, sp.tooLarge, 2*size),
			Explanation: fmt.Sprintf("The less of a file is left after its syncpoint, the more often everything is copied. Puts are refused at %d%%.", maxStatePercent),
			Action:      "Drain the deepest queues, or raise MaxLogFileSize in qm.ini and restart.",
		})
		sp.tooLarge, sp.warnedAt = 0, time.Now()
	}
}

// findSyncpoint follows replay, and picks up the current file's syncpoint where it
// was left: neither file could be overwritten to begin it again.
func (m *Manager) findSyncpoint() error {
	extent := m.log.End().Pos.Extent()
	found, err := media.Syncpoints(m.log, wal.ExtentStart(extent))
	if err != nil || len(found) == 0 {
		return err
	}
	last, sp := found[len(found)-1], &m.media.syncpoint
	manifest, err := checkpoint.ParseManifest(last.Manifest)
	if err != nil {
		return fmt.Errorf("the manifest of the syncpoint at %v %w", last.Begin, err)
	}
	if last.Complete {
		sp.completeIn = extent + 1
		m.adoptSyncpoint(manifest)
		return nil
	}
	stored := state.Restore(manifest.Cut).Stored
	sp.manifest, sp.progress = manifest, *last
	sp.remaining = m.syncpointSize(stored.Bytes - last.Bytes + (stored.Messages-last.Messages)*record.ImageItemSize)
	return nil
}

// manifestFromSyncpoint stands in for a lost manifest. It returns nil if the log
// has no whole syncpoint. It needs no mutex.
func (m *Manager) manifestFromSyncpoint() (*checkpoint.Manifest, error) {
	cfg, err := wal.Identify(m.cfg.log([16]byte{}))
	var log *wal.Log
	if err == nil && cfg.TwoFiles {
		log, err = wal.Open(cfg)
	}
	if log == nil {
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, wal.ErrDamaged) {
			err = nil // a first start was interrupted, or creating the log will refuse
		}
		return nil, err
	}
	defer log.Close()
	oldest := log.Status().Oldest
	for _, extent := range [...]uint64{oldest + 1, oldest} {
		found, _ := media.Syncpoints(log, wal.ExtentStart(extent)) // replay reports any damage that matters
		if len(found) == 0 || !found[0].Complete {
			continue
		}
		manifest, err := checkpoint.ParseManifest(found[0].Manifest)
		if err != nil {
			return nil, fmt.Errorf("the manifest of the syncpoint at %v %w", found[0].Begin, err)
		}
		manifest.Media.Images = imagesAt(manifest, 0)
		m.store.Use(manifest)
		m.report(errlog.Entry{
			ID: "KLQ0015W", Text: fmt.Sprintf("The checkpoint manifests were lost, so the queue manager starts from its syncpoint at %v.", found[0].Begin),
			Explanation: "The two log files hold all confirmed persistent work, and queue files are rebuilt from them.",
			Action:      "Find out what happened to " + m.cfg.DataDir + ".",
		})
		return manifest, nil
	}
	return nil, nil
}
