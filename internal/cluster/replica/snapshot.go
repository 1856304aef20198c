package replica

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"math"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/human"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/segment"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/wal"
)

// A snapshot is a checkpoint, taken for the purpose, on a stream:
//
//	| manifest chunk | a chunk for each piece of its open transactions | its files' bytes, in its order |

var snapshotCount atomic.Uint64

func (n *node) sendSnapshot(s *stream) error {
	if err := n.uncopyable(n.manager.Status().DamagedQueues); err != nil {
		return err
	}
	var began int
	if n.life.do(n.life.ctx, func() { n.retention.copying, began = n.retention.copying+1, n.ticks }) != nil {
		return errReopening
	}
	defer func() {
		// To put a copy in place may take as long as to make it.
		_ = n.life.do(n.life.ctx, func() { // or the incarnation is over
			n.retention.copying--
			n.retention.copiedUntil = max(n.retention.copiedUntil, n.ticks+max(idleElections*electionTicks, n.ticks-began))
		})
	}()
	log, holder := n.writer.log, wal.Holder{Kind: wal.Replica, Name: fmt.Sprintf("snapshot %d", snapshotCount.Add(1))}
	log.Hold(holder, wal.ExtentStart(log.Status().Oldest))
	defer log.Release(holder)
	snapshot, err := n.manager.Recovery().Snapshot(n.life.ctx)
	if err != nil {
		return err
	}
	defer snapshot.Release()
	if err := n.uncopyable(snapshot.Damaged); err != nil {
		return err
	}
	manifest, err := checkpoint.ParseManifest(snapshot.Manifest)
	if err != nil {
		return err
	}
	if err = s.writeJSON(reply{}); err == nil {
		err = s.writeChunk(snapshot.Manifest)
	}
	if err == nil {
		err = n.sendPieces(s, manifest)
	}
	if log.Release(holder); err == nil {
		err = n.sendFiles(s, manifest)
	}
	if err != nil && n.life.ctx.Err() == nil {
		n.reportOnce("send snapshot", errlog.Entry{ID: "KLQ0510W", Text: "A copy of the queues could not be sent to another member: " + err.Error(), Action: "None: that member asks again."})
	}
	return errAnswered
}

func (m *Member) uncopyable(damaged []string) error {
	if len(damaged) == 0 {
		return nil
	}
	return fmt.Errorf("member %s has a damaged queue, %s, and cannot be copied until that is repaired or deleted", m.cfg.Node, damaged[0])
}

func (n *node) sendPieces(s *stream, manifest *checkpoint.Manifest) error {
	for _, tx := range manifest.Cut.Open {
		for _, pos := range tx.Pieces {
			rec, err := n.writer.log.ReadAt(pos)
			if errors.Is(err, wal.ErrDamaged) {
				n.life.exit(err)
			} else if err == nil {
				err = s.writeChunk(append(rec.Payload, rec.Version))
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// sendFiles verifies each file first, so that damage does not spread.
func (n *node) sendFiles(s *stream, manifest *checkpoint.Manifest) error {
	cfg := &n.cfg.QMgr
	segments := segment.NewStore(cfg.FS, 0, 1)
	defer segments.Close()
	manifest.Register(segments, cfg.DataDir)
	runs := map[segment.FileID][]*segment.Ref{}
	for run := range manifest.Cut.Runs {
		runs[run.Ref.File] = append(runs[run.Ref.File], &run.Ref)
	}
	buffer := make([]byte, maxMessageBytes/4)
	for _, file := range manifest.Files {
		for _, ref := range runs[file.ID] {
			if err := segments.Verify(ref); err != nil {
				n.manager.Recovery().Suspect(object.ID(ref.Queue), err)
				return err
			}
		}
		f, err := cfg.FS.OpenRead(filepath.Join(cfg.DataDir, filepath.FromSlash(file.Path)))
		if err != nil {
			return err
		}
		if err := errors.Join(copyExactly(s, io.NewSectionReader(f, 0, file.Size), file.Size, buffer), f.Close()); err != nil {
			return err
		}
	}
	return nil
}

func copyExactly(to io.Writer, from io.Reader, size int64, buffer []byte) error {
	n, err := io.CopyBuffer(to, io.LimitReader(from, size), buffer)
	if err == nil && n < size {
		err = io.ErrUnexpectedEOF
	}
	return err
}

// incoming is a snapshot that is durable beside the member's own files.
type incoming struct {
	manifest *checkpoint.Manifest
	from     string
	bytes    int64
	took     time.Duration
}

// Error makes it the reason for an incarnation to end.
func (in *incoming) Error() string { return "a snapshot is ready" }

// fetchSnapshot copies in the background, so that the member still answers and votes.
func (n *node) fetchSnapshot(from uint64) {
	if n.fetching || n.leaving {
		return
	}
	n.fetching = true
	n.publish()
	address, req := n.peers.address(from), request{Op: opSnapshot, Group: n.store.members.Group}
	n.life.streams.Go(func() {
		in, _, err := n.requestSnapshot(n.life.ctx, address, req)
		if err == nil {
			n.life.exit(in)
			return
		} else if n.life.ctx.Err() != nil {
			return
		}
		n.reportOnce("fetch snapshot", errlog.Entry{
			ID: "KLQ0511W", Text: fmt.Sprintf("Member %s is too far behind for the log, and could not copy the queues from %s: %v", n.cfg.Node, address, err),
			Explanation: "It tries again. Until it succeeds, the group has one copy fewer.",
			Action:      "If its disk has no room for the copy beside its own old files, delete its data and start it again.",
		})
		n.pause(n.life.ctx)
		_ = n.life.do(n.life.ctx, func() { n.fetching = false }) // or the incarnation is over
	})
}

func (m *Member) requestSnapshot(ctx context.Context, address string, req request) (in *incoming, r reply, err error) {
	in, began := &incoming{from: address}, time.Now()
	r, err = m.call(ctx, address, req, func(s *stream) (err error) {
		m.setWaiting("it is copying the queues from " + address)
		if err = m.receiveSnapshot(s, in); err != nil {
			_ = m.discardIncoming() // the next attempt does so too
			m.failedCopies++
		} else {
			m.failedCopies = 0
		}
		return err
	})
	in.took = time.Since(began)
	return in, r, err
}

func (m *Member) receiveSnapshot(s *stream, in *incoming) error {
	if err := m.discardIncoming(); err != nil {
		return err
	}
	b, err := s.readChunk(math.MaxUint32)
	if err != nil {
		return err
	}
	if in.manifest, err = checkpoint.ParseManifest(b); err != nil {
		return fmt.Errorf("the manifest that it sent %w", err)
	}
	if in.manifest.Cut.Members == nil {
		return errors.New("the manifest that it sent has no members")
	}
	if err := m.receiveLog(s, in.manifest); err != nil {
		return err
	}
	fsys, buffer := m.cfg.QMgr.FS, make([]byte, maxMessageBytes/4)
	queues, _, _ := checkpoint.Parts()
	folders := map[string]bool{m.incomingDir(): true}
	if err := vfs.MkdirAll(fsys, filepath.Join(m.incomingDir(), queues)); err != nil {
		return err
	}
	for _, file := range in.manifest.Files {
		path := filepath.Join(m.incomingDir(), filepath.FromSlash(file.Path))
		if dir := filepath.Dir(path); !folders[dir] {
			if folders[dir], err = true, vfs.MkdirAll(fsys, dir); err != nil {
				return err
			}
		}
		f, err := fsys.Create(path)
		if err != nil {
			return err
		}
		if err = copyExactly(io.NewOffsetWriter(f, 0), s, file.Size, buffer); err == nil {
			err = f.Sync()
		}
		if err = errors.Join(err, f.Close()); err != nil {
			return err
		}
		in.bytes += file.Size
	}
	for dir := range folders {
		if err := fsys.SyncDir(dir); err != nil {
			return err
		}
	}
	return nil
}

// receiveLog makes the log that is to follow the snapshot, and points the manifest at it.
func (m *Member) receiveLog(s *stream, manifest *checkpoint.Manifest) (err error) {
	_, _ = rand.Read(manifest.StoreID[:]) // never fails
	var cfg wal.Config
	cfg, manifest.Log = m.cfg.QMgr.NewLog(manifest.StoreID)
	// The sender is waiting, so the other primaries are left for the next incarnation to make.
	cfg.Dir, cfg.Elastic, cfg.Primaries = m.incomingLog(), true, 2
	if manifest.Resume, err = wal.Create(cfg, record.LevelOf(manifest.Cut.Members)); err != nil || len(manifest.Cut.Open) == 0 {
		return err
	}
	log, err := wal.Open(cfg)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, log.Close()) }()
	log.SetVersion(record.LevelOf(manifest.Cut.Members))
	written, failed := make(chan wal.Pos, 1), make(chan error, 1)
	hooks := wal.Hooks{Failed: func(err error) { failed <- err }, Durable: func(positions []wal.Pos, _ wal.Cursor) {
		for _, pos := range positions {
			written <- pos
		}
	}}
	if err := log.Replay(manifest.Resume, func(wal.Record) error { return nil }); err != nil {
		return err
	}
	log.Hold(wal.Holder{Kind: wal.Restart}, manifest.Resume.Pos)
	log.SetCommitted(manifest.Cut.Index)
	if err := log.Start(hooks); err != nil {
		return err
	}
	for _, tx := range manifest.Cut.Open {
		for i := range tx.Pieces {
			piece, err := s.readChunk(MaxFrame)
			if size := len(piece) - 1; err == nil && (size < 0 || size > wal.MaxPayload) {
				err = errors.New("it sent a malformed piece of a transaction")
			}
			for err == nil && log.Room() < log.Cost(len(piece))+voteRoom {
				err = log.Overdraw()
			}
			if err != nil {
				return err
			}
			log.Append(wal.Header{Type: uint8(record.PieceCopy), Version: piece[len(piece)-1]}, piece[:len(piece)-1])
			select {
			case tx.Pieces[i] = <-written:
			case err := <-failed:
				return err
			}
		}
	}
	manifest.Resume = log.End()
	return nil
}

func (in *incoming) String() string {
	return fmt.Sprintf("%s from %s, in %v", human.Bytes(in.bytes), in.from, in.took.Round(time.Millisecond))
}
