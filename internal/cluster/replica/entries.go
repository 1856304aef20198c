package replica

import (
	"context"
	"errors"
	"fmt"

	"github.com/keelq/keelq/internal/base/wire"
	"github.com/keelq/keelq/internal/cluster/stream"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/storage/archive"
	"github.com/keelq/keelq/internal/storage/wal"
)

// A snapshot leaves a member without the entries that it stands for. Its archive gets them from
// the logs and archives of the others. They come in chunks of
//
//	| index | term | type 1 | version 1 | length | payload | ...

var errNotNext = errors.New("the member lacks the next entry")

// FetchEntries implements engine.Replicator.
func (m *Member) FetchEntries(ctx context.Context, w engine.WantedEntries, take func(*wal.Record) error) (found engine.Fetched, failed error) {
	takeChunk := func(chunk []byte) error {
		for r := wire.NewReader(chunk); r.Len() > 0; w.After++ {
			rec := wal.Record{Header: wal.Header{Index: r.Uvarint(), Term: r.Uvarint(), Type: r.Byte(), Version: r.Byte()}, Payload: r.Bytes()}
			if r.Err() != nil || rec.Index <= w.After || rec.Index > w.Through {
				return wire.ErrMalformed
			} else if rec.Index > w.After+1 {
				if found.Later == 0 || rec.Index < found.Later {
					found.Later = rec.Index
				}
				return errNotNext
			} else if failed = take(&rec); failed != nil {
				return failed
			}
		}
		return nil
	}
	status := m.Status()
	for _, archived := range [...]bool{false, true} {
		for _, other := range status.Members {
			// The first release does not know the call.
			if other.Name == status.Node || other.MaxFormatLevel == 1 || archived && !w.Archived || w.After == w.Through {
				continue
			}
			req := request{Op: opEntries, Group: m.groupID(), Entries: engine.WantedEntries{After: w.After, Through: w.Through, Archived: archived}}
			_, err := m.call(ctx, other.Address, req, func(s *stream.Stream) error { _, err := readChunks(s, takeChunk); return err })
			if failed = errors.Join(failed, context.Cause(ctx)); failed != nil {
				return found, failed
			} else if err != nil && !errors.Is(err, errNotNext) {
				found.Unanswered = fmt.Errorf("member %s may have them, and did not answer: %w", other.Name, err)
			}
		}
	}
	return found, nil
}

// sendEntries reads the archive without keeping the Manager open, since that folder may hang.
func (n *node) sendEntries(s *stream.Stream, w engine.WantedEntries, group roster.ID) error {
	send := func(s *stream.Stream) error {
		return writeChunks(s, func(chunk *chunker) (r reply, err error) {
			add := func(rec *wal.Record) error {
				chunk.b = wire.AppendBytes(append(wire.AppendUvarints(chunk.b, rec.Index, rec.Term), rec.Type, rec.Version), rec.Payload)
				return chunk.added()
			}
			if cfg := &n.cfg.QMgr; !w.Archived {
				err = n.manager.Recovery().ReadEntries(n.life.ctx, w.After, w.Through, add)
			} else if cfg.LogArchivePath != "" {
				err = archive.Folder{FS: cfg.FS, Dir: cfg.LogArchivePath}.Read(group, w.After, w.Through, add)
			}
			return r, err
		})
	}
	if w.Archived {
		return send(s)
	}
	return n.life.withFiles(s, send)
}
