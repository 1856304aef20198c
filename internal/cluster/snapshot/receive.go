package snapshot

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"math"
	"path/filepath"

	"github.com/keelq/keelq/internal/cluster/stream"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/wal"
)

// spareRoom is left in the new log, for what its first start writes.
const spareRoom = 32 << 10

// ReadManifest reads the first part of a snapshot.
func ReadManifest(s *stream.Stream) (*checkpoint.Manifest, error) {
	b, err := s.ReadChunk(math.MaxUint32)
	if err != nil {
		return nil, err
	}
	manifest, err := checkpoint.ParseManifest(b)
	if err != nil {
		return nil, fmt.Errorf("the manifest that it sent %w", err)
	}
	return manifest, nil
}

// Receive makes the rest durable beside the queue manager's own files, and returns the size of its queue files.
func (f Folders) Receive(s *stream.Stream, manifest *checkpoint.Manifest) (bytes int64, err error) {
	if err := f.Discard(); err != nil {
		return 0, err
	}
	if err := f.receiveLog(s, manifest); err != nil {
		return 0, err
	}
	fsys, buffer := f.Config.FS, make([]byte, bufferBytes)
	queues, _, _ := checkpoint.Parts()
	folders := map[string]bool{f.incomingDir(): true}
	if err := vfs.MkdirAll(fsys, filepath.Join(f.incomingDir(), queues)); err != nil {
		return 0, err
	}
	for _, file := range manifest.Files {
		path := filepath.Join(f.incomingDir(), filepath.FromSlash(file.Path))
		if dir := filepath.Dir(path); !folders[dir] {
			if folders[dir], err = true, vfs.MkdirAll(fsys, dir); err != nil {
				return 0, err
			}
		}
		out, err := fsys.Create(path)
		if err != nil {
			return 0, err
		}
		if err = copyExactly(io.NewOffsetWriter(out, 0), s, file.Size, buffer); err == nil {
			err = out.Sync()
		}
		if err = errors.Join(err, out.Close()); err != nil {
			return 0, err
		}
		bytes += file.Size
	}
	for dir := range folders {
		if err := fsys.SyncDir(dir); err != nil {
			return 0, err
		}
	}
	return bytes, nil
}

// receiveLog makes the log that is to follow the snapshot, and points the manifest at it.
func (f Folders) receiveLog(s *stream.Stream, manifest *checkpoint.Manifest) (err error) {
	_, _ = rand.Read(manifest.StoreID[:]) // never fails
	var cfg wal.Config
	cfg, manifest.Log = f.Config.NewLog(manifest.StoreID)
	if last, used := f.lastUsedExtent(); used && manifest.Log.Linear {
		// Numbers go on, so that a script's archive never has two extents of one name, and no entry of the error
		// log lets a script delete the new ones. The old log may still grow a little.
		cfg.FirstExtent = last + 1 + uint64(cfg.Primaries+cfg.Secondaries)
	}
	// The sender is waiting, so the other primaries are left for the next incarnation to make.
	cfg.Elastic, cfg.Primaries = true, 2
	for _, dir := range f.Config.LogCopies(nil).Usable() {
		cfg.Dir = dir + incomingSuffix
		if manifest.Resume, err = wal.Create(cfg, record.LevelOf(manifest.Cut.Members)); err == nil {
			break
		}
		_ = vfs.RemoveAll(cfg.FS, cfg.Dir) // so that it is not taken for the one that is made next
	}
	if err != nil || len(manifest.Cut.Open) == 0 {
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
	if manifest.Cut.Members != nil {
		log.SetCommitted(manifest.Cut.Index)
	}
	if err := log.Start(hooks); err != nil {
		return err
	}
	for _, tx := range manifest.Cut.Open {
		for i := range tx.Pieces {
			piece, err := s.ReadChunk(wal.MaxPayload + 1)
			if err == nil && len(piece) == 0 {
				err = errors.New("it sent a malformed piece of a transaction")
			}
			for err == nil && log.Room() < log.Cost(len(piece))+spareRoom {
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
