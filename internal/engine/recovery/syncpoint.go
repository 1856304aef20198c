package recovery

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
	"github.com/keelq/keelq/internal/engine/catalog"
	"github.com/keelq/keelq/internal/engine/monitor"
	"github.com/keelq/keelq/internal/engine/space"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/media"
	"github.com/keelq/keelq/internal/storage/mirror"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/state"
	"github.com/keelq/keelq/internal/storage/wal"
)

// syncpoints is the strategy for a log of two files. When writing moves to the other file,
// the whole state is copied there between ordinary entries, and only then is the first
// reused. That copy is the syncpoint, and the image of every queue.
type syncpoints struct {
	imaged
	completeIn uint64 // one more than the extent of the last whole one; 0 if there is none
	failure    error  // of the last attempt

	// Of the one being written: its manifest, once that is in the log, and the last message written.
	manifest *checkpoint.Manifest
	progress media.Syncpoint

	tooLarge int // since the last warning
	warnedAt time.Time
}

func newSyncpoints(r *Recovery) strategy { return &syncpoints{imaged: newImaged(r)} }

func (*syncpoints) keeps(d *object.Def) bool { return !catalog.IsTemporary(d) }

// rebuildsUnasked is true since the next switch of files must wait for a damaged queue.
func (*syncpoints) rebuildsUnasked() bool { return true }

func (*syncpoints) mediaHolder(*queue) wal.Holder {
	return wal.Holder{Kind: wal.Media, Name: "the last syncpoint"}
}

func (*syncpoints) leaveExtent() error {
	return errors.New("a syncpoint log has no other file to go to")
}

func (s *syncpoints) isDue() bool { return s.end().Extent() >= s.completeIn }

// describe never has a transaction rolled back, since each syncpoint carries it forward.
func (s *syncpoints) describe(shortage *space.Shortage) {
	shortage.Releasing = shortage.Releasing || s.isDue() && s.failure == nil && s.Monitor.Stopped() == nil
	shortage.CanRollBack, shortage.CanSwitchFiles = false, !s.isDue() && s.Budget.Log.CanSwitchFiles()
}

func (s *syncpoints) whyFull(string, error) (advice string, cause error) {
	if s.failure != nil {
		return "put that right", fmt.Errorf("its syncpoint cannot be written: %w", s.failure)
	}
	return "raise MaxLogFileSize in qm.ini and restart", errors.New("both of its files are needed")
}

// awaitReady keeps a new log from taking work until it could restore it alone. Later, the
// other file answers for that.
func (s *syncpoints) awaitReady(ctx context.Context) error {
	s.rebuilder.awaitAtStart(ctx)
	for s.isDue() && s.end().Extent() == s.Log.Status().Oldest {
		if err := cmp.Or(s.Monitor.Stopped(), s.failure); err != nil {
			if s.State.Stored.Messages > 0 {
				return nil // serving what there is matters more
			}
			return err
		}
		if err := s.Monitor.Wait(ctx, nil); err != nil {
			return err
		}
	}
	return nil
}

func (s *syncpoints) dueWork(now time.Time) (time.Time, func() error) {
	if !s.isDue() {
		return time.Time{}, nil
	}
	return now, func() error {
		err := s.take()
		if errors.Is(err, reason.ObjectDamaged) && s.rebuilder.isDue() {
			return errYield // it goes on once that queue is rebuilt
		}
		s.failure = err
		s.Pipeline.RoomChanged()
		return err
	}
}

// canRebuild reports whether the other file may be the only copy of a damaged queue's messages.
func (s *syncpoints) canRebuild(q *catalog.Queue) bool {
	return s.images.of(q.Def.ID) != nil && !beyondRecovery(s.damage.faultOf(q).rebuildErr)
}

func (s *syncpoints) take() error {
	extent, began := s.end().Extent(), time.Now()
	for q := range s.Catalog.Damaged() {
		if s.canRebuild(q) {
			return q.Damage()
		}
	}
	err := s.begin(extent)
	if err == nil {
		err = s.copyState()
	}
	switch {
	case errors.Is(err, space.ErrNoSyncpointRoom):
		s.Errors.Report(errlog.Entry{
			ID: "KLQ0014W", Text: "A syncpoint was left unfinished: " + err.Error() + ".",
			Explanation: "No message is lost, but until the next switch of files the log cannot rebuild the queue files.",
			Action:      "Raise MaxLogFileSize in qm.ini.",
		})
		for _, q := range s.images.queues {
			q.image = nil
		}
	case err != nil:
		return err
	default:
		s.Meter.Image.Add(time.Since(began))
		var images map[object.ID]*media.Image
		s.Monitor.Unlocked(func() { images = imagesAt(s.manifest, time.Now().UnixMilli()) })
		s.adopt(s.manifest, images)
		s.warnIfLarge(s.progress.Bytes + s.progress.Messages*record.ImageItemSize/2 + s.Budget.ManifestBytes() + s.Budget.IDBytes())
	}
	s.completeIn, s.manifest, s.progress = extent+1, nil, media.Syncpoint{}
	s.Budget.Log.EndSyncpoint()
	s.Budget.WantCheckpoint() // which frees the other file
	return nil
}

// admit draws on the room that is kept for the syncpoint.
func (s *syncpoints) admit(_ *space.Request, size int) error {
	return s.Budget.Log.AdmitToSyncpoint(size)
}

func (s *syncpoints) write(t record.Type, payloads ...[]byte) ([]wal.Pos, error) {
	return s.Pipeline.LogUnnumbered(s.Monitor.Serving(), s.admit, t, payloads...)
}

// begin takes a cut, copies the pieces of its open transactions, and logs its manifest.
// For one that a restart found begun, it only puts the tails in runs.
func (s *syncpoints) begin(extent uint64) error {
	if s.manifest != nil {
		return s.checkpoints.now(s.Monitor.Serving())
	}
	var manifest checkpoint.Manifest
	err := s.checkpoints.between(s.Monitor.Serving(), func() error {
		s.Budget.Log.BeginSyncpoint(s.Budget.StateBytes())
		err := s.checkpoints.take(checkpointOptions{quick: true})
		manifest = s.Store.Published()
		return err
	})
	if err == nil {
		manifest.Cut, manifest.Media = new(*manifest.Cut), media.Catalog{}
		manifest.Cut.Open, err = s.copyPieces(manifest.Cut.Open, extent)
	}
	if err == nil {
		var encoded []byte
		s.Monitor.Unlocked(func() { encoded = manifest.Bytes() })
		_, err = s.write(record.SyncpointBegin, encoded)
	}
	if err != nil {
		s.Budget.Log.EndSyncpoint()
		return err
	}
	s.manifest = &manifest
	return nil
}

// copyPieces returns the transactions with all their pieces in this extent. Those
// that have ended since the cut are copied too, since a replay from it meets their end.
func (s *syncpoints) copyPieces(open []state.TxCut, extent uint64) (moved []state.TxCut, err error) {
	var old []wal.Pos
	for _, tx := range open {
		old = append(old, slices.DeleteFunc(slices.Clone(tx.Pieces), func(pos wal.Pos) bool { return pos.Extent() == extent })...)
	}
	holder := wal.Holder{Kind: wal.Media, Name: "the syncpoint being written"}
	if len(old) > 0 {
		s.Log.Hold(holder, slices.Min(old))
		defer s.Log.Release(holder)
	}
	copies := map[wal.Pos]wal.Pos{}
	for len(old) > 0 {
		var payloads [][]byte
		s.Monitor.Unlocked(func() {
			for size := int64(0); len(payloads) < len(old) && size < s.Budget.Log.SyncpointPiece() && err == nil; {
				var rec wal.Record
				rec, err = s.Log.ReadAt(old[len(payloads)])
				payloads, size = append(payloads, rec.Payload), size+int64(len(rec.Payload))
			}
		})
		if s.stopIfLogDamaged(err); err != nil {
			return nil, err
		}
		positions, err := s.write(record.PieceCopy, payloads...)
		if err != nil {
			return nil, err
		}
		for i, pos := range positions {
			copies[old[i]] = pos
		}
		old = old[len(positions):]
	}
	s.State.Relocate(copies)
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
func (s *syncpoints) copyState() (err error) {
	var objects []*state.ObjectCut
	s.Monitor.Unlocked(func() { objects = s.manifest.Cut.ByID() })
	w := s.newWriter(s.Monitor.Serving(), int(s.Budget.Log.SyncpointPiece()))
	w.admit, w.progress = s.admit, &s.progress
	resume := s.progress
	for oc := range monitor.Paced(s.Monitor, slices.Values(objects)) {
		id := oc.Def.ID
		q, after := s.Catalog.Queue(id), record.Key{}
		if id == resume.Queue {
			after = resume.Key
		}
		if q == nil || id < resume.Queue || q.Damage() != nil && !s.canRebuild(q) {
			continue
		}
		if err := w.copyQueue(q, media.At(&media.Point{}, oc, 0), after); err != nil {
			return err
		}
	}
	if s.Monitor.Unlocked(func() { err = w.flush() }); err == nil {
		_, err = s.write(record.SyncpointEnd, nil)
	}
	return err
}

// adopt makes a whole syncpoint the image of every queue.
func (s *syncpoints) adopt(manifest *checkpoint.Manifest, images map[object.ID]*media.Image) {
	definedSince := &media.Image{Point: manifest.Point(), Taken: manifest.Resume.Pos, Time: time.Now().UnixMilli()}
	for id, q := range s.images.queues {
		if !q.Temporary() {
			q.image = cmp.Or(images[id], definedSince)
			s.images.oldest.consider(q, q.image)
		}
	}
	if s.images.bare.Resume < manifest.Resume.Pos {
		s.images.bare = &media.Point{Index: manifest.Cut.Index, Resume: manifest.Resume.Pos}
	}
}

func (s *syncpoints) warnIfLarge(size int64) {
	if size <= s.Config.ExtentSize()/2 {
		return
	}
	if s.tooLarge++; s.warnedAt.IsZero() || time.Since(s.warnedAt) >= errlog.RepeatInterval {
		s.Errors.Report(errlog.Entry{
			ID: "KLQ0013W",
			Text: fmt.Sprintf("A syncpoint took %d bytes, over half of a log file. That has happened %d times since the last warning. A MaxLogFileSize of at least %d bytes is recommended.",
				size, s.tooLarge, 2*size),
			Explanation: fmt.Sprintf("The less of a file is left after its syncpoint, the more often everything is copied. Puts are refused at %d%%.", space.MaxStatePercent),
			Action:      "Drain the deepest queues, or raise MaxLogFileSize in qm.ini and restart.",
		})
		s.tooLarge, s.warnedAt = 0, time.Now()
	}
}

// resume picks up the current file's syncpoint where it was left: neither file could be
// overwritten to begin it again.
func (s *syncpoints) resume() error {
	extent := s.Log.End().Pos.Extent()
	found, err := media.Syncpoints(s.Log, wal.ExtentStart(extent))
	if err != nil || len(found) == 0 {
		return err
	}
	last := found[len(found)-1]
	manifest, err := checkpoint.ParseManifest(last.Manifest)
	if err != nil {
		return fmt.Errorf("the manifest of the syncpoint at %v %w", last.Begin, err)
	}
	if last.Complete {
		s.completeIn = extent + 1
		s.adopt(manifest, imagesAt(manifest, time.Now().UnixMilli()))
		return nil
	}
	stored := state.Restore(manifest.Cut).Stored
	s.manifest, s.progress = manifest, *last
	s.Budget.Log.BeginSyncpoint(stored.Bytes - last.Bytes + (stored.Messages-last.Messages)*record.ImageItemSize)
	return nil
}

// manifestFromSyncpoint stands in for a lost manifest. It returns nil if the log
// has no whole syncpoint. It needs no lock.
func (f *Files) manifestFromSyncpoint() (*checkpoint.Manifest, error) {
	cfg, err := f.readableLog()
	if _, none := errors.AsType[*mirror.NoCopyError](err); none {
		return nil, err
	}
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
		f.Store.Use(manifest)
		f.Errors.Report(errlog.Entry{
			ID: "KLQ0015W", Text: fmt.Sprintf("The checkpoint manifests were lost, so the queue manager starts from its syncpoint at %v.", found[0].Begin),
			Explanation: "The two log files hold all confirmed persistent work, and queue files are rebuilt from them.",
			Action:      "Find out what happened to " + f.Config.DataDir + ".",
		})
		return manifest, nil
	}
	return nil, nil
}
