// Package snapshot copies a queue manager to another process, and puts the copy in the place
// of that one's files. A snapshot is a checkpoint, taken for the purpose, on a stream:
//
//	| manifest chunk | a chunk for each piece of its open transactions | its files' bytes, in its order |
package snapshot

import (
	"context"
	"errors"
	"io"
	"path/filepath"

	"github.com/keelq/keelq/internal/cluster/stream"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/engine/recovery"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/segment"
	"github.com/keelq/keelq/internal/storage/wal"
)

const bufferBytes = 256 << 10

// Outgoing is a snapshot whose files stay in place until Release.
type Outgoing struct {
	*recovery.Snapshot
	Manifest *checkpoint.Manifest

	manager *engine.Manager
	log     *wal.Log
}

// Take takes a checkpoint of the queue manager that has that log.
func Take(ctx context.Context, manager *engine.Manager, log *wal.Log) (*Outgoing, error) {
	taken, err := manager.Recovery().Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	manifest, err := checkpoint.ParseManifest(taken.Manifest)
	if err != nil {
		taken.Release()
		return nil, err
	}
	return &Outgoing{taken, manifest, manager, log}, nil
}

// SendManifest also sends the pieces of the open transactions, which the caller holds in the log until then.
func (o *Outgoing) SendManifest(s *stream.Stream) error {
	if err := s.WriteChunk(o.Snapshot.Manifest); err != nil {
		return err
	}
	for _, tx := range o.Manifest.Cut.Open {
		for _, pos := range tx.Pieces {
			rec, err := o.log.ReadAt(pos)
			if err == nil {
				err = s.WriteChunk(append(rec.Payload, rec.Version))
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// SendFiles verifies each file first, so that damage does not spread.
func (o *Outgoing) SendFiles(s *stream.Stream) error {
	cfg, manifest := o.manager.Status().Config, o.Manifest
	segments := segment.NewStore(cfg.FS, 0, 1)
	defer segments.Close()
	manifest.Register(segments, cfg.DataDir)
	runs := map[segment.FileID][]*segment.Ref{}
	for run := range manifest.Cut.Runs {
		runs[run.Ref.File] = append(runs[run.Ref.File], &run.Ref)
	}
	buffer := make([]byte, bufferBytes)
	for _, file := range manifest.Files {
		for _, ref := range runs[file.ID] {
			if err := segments.Verify(ref); err != nil {
				o.manager.Recovery().Suspect(object.ID(ref.Queue), err)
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
