package replica

import (
	"context"
	"errors"
	"fmt"

	"github.com/keelq/keelq/internal/cluster/stream"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/storage/record"
)

// A member repairs a damaged queue with the messages that another still has.

// Fetch implements engine.Replicator.
func (m *Member) Fetch(ctx context.Context, w engine.Wanted) (items []record.ImageItem, index uint64, err error) {
	receive := func(s *stream.Stream) error {
		items = nil
		outcome, err := readChunks(s, func(payload []byte) error {
			return record.ReadImageData(record.Version, payload, func(item *record.ImageItem) { items = append(items, *item) })
		})
		index = outcome.Index
		return err
	}
	status, failures := m.Status(), errors.New("no other member could supply its messages")
	for _, reachable := range [...]bool{true, false} {
		for _, other := range status.Members {
			if other.Name == status.Node || other.Role == roster.Joining || other.Reachable != reachable {
				continue
			}
			if _, err = m.call(ctx, other.Address, request{Op: opFetch, Group: m.groupID(), Wanted: w}, receive); err == nil {
				return items, index, nil
			}
			failures = fmt.Errorf("%w; %s: %s", failures, other.Name, err.Error())
		}
	}
	return nil, 0, failures
}

// sendMessages sends chunks of ImageData.
func sendMessages(ctx context.Context, s *stream.Stream, manager *engine.Manager, w engine.Wanted) error {
	return writeChunks(s, func(chunk *chunker) (r reply, err error) {
		r.Index, err = manager.Recovery().ReadLive(ctx, w, func(item *record.ImageItem) error {
			chunk.b = item.Append(chunk.b)
			return chunk.added()
		})
		return r, err
	})
}
