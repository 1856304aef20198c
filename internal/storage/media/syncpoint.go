package media

import (
	"bytes"

	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/wal"
)

// Syncpoint is what a log holds of one: a manifest, then the messages in order of
// queue, lane and sequence, then an end.
type Syncpoint struct {
	Begin    wal.Pos
	Manifest []byte
	Complete bool
	// The last message written, from which an interrupted one resumes.
	Queue object.ID
	Key   record.Key
	// Written counts the messages so far, and their content.
	Messages, Bytes int64
}

// Syncpoints returns those that begin at or after from, oldest first.
func Syncpoints(log *wal.Log, from wal.Pos) ([]*Syncpoint, error) {
	var found []*Syncpoint
	last := &Syncpoint{}
	err := log.Scan(from, func(rec wal.Record) error {
		switch record.Type(rec.Type) {
		case record.SyncpointBegin:
			last = &Syncpoint{Begin: rec.Pos, Manifest: bytes.Clone(rec.Payload)}
			found = append(found, last)
		case record.SyncpointEnd:
			last.Complete = true
		case record.ImageData:
			return record.ReadImageData(rec.Version, rec.Payload, func(item *record.ImageItem) {
				last.Queue, last.Key = item.Queue, item.Key
				last.Messages++
				last.Bytes += int64(len(item.Message.Content))
			})
		}
		return nil
	})
	return found, err
}
