package engine

import (
	"cmp"

	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/storage/segment"
)

// wantedIDs are the ids that a consumer's messages must have; nil is any.
type wantedIDs struct {
	message, correlation message.Spellings
	hashes               segment.Want
}

func idsWantedBy(o *ConsumerOptions) (w wantedIDs) {
	selectedID, selectedCorrelationID := o.Selector.Equality()
	if id := cmp.Or(o.MessageID, selectedID); id != "" {
		w.message = message.SpellingsOf(id)
	}
	if id := cmp.Or(o.CorrelationID, selectedCorrelationID); id != "" {
		w.correlation = message.SpellingsOf(id)
	}
	w.hashes = segment.Want{IDHashes: w.message.Hashes(), CorrelationHashes: w.correlation.Hashes()}
	return w
}

func (w *wantedIDs) match(m *message.Message) bool {
	return (w.message == nil || m.HasID(message.StandardID, w.message)) &&
		(w.correlation == nil || m.HasID(message.StandardCorrelationID, w.correlation))
}
