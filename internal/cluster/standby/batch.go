package standby

import (
	"math"
	"time"

	"github.com/keelq/keelq/internal/base/bulk"
	"github.com/keelq/keelq/internal/base/wire"
	"github.com/keelq/keelq/internal/model/site"
	"github.com/keelq/keelq/internal/storage/wal"
)

// After the greetings, the standby sends notes in JSON, and the source chunks that begin with their kind.
//
//	entries   | 'E' | head | complete as of | now | entry ... |    times are Unix milliseconds
//	entry     | index | term | type 1 | version 1 | length | payload |
//	snapshot  | 'S' |    and then a snapshot, which ends the link
//	refusal   | 'R' | text |
const (
	kindEntries  = 'E'
	kindSnapshot = 'S'
	kindRefusal  = 'R'

	// A batch is closed once it has batchBytes, to which a frame's records may add.
	batchBytes    = 1 << 20
	maxChunkBytes = math.MaxInt32
)

// note tells the source how far the standby has come.
type note struct {
	Index uint64 // is durable
	AsOf  time.Time
	// Copy, in the first, asks for a snapshot.
	Copy bool `json:",omitzero"`
	// Heir asks the source to hand over to the standby, under that id.
	Heir site.ID `json:",omitzero"`
}

// head is how far the source has come: all that it confirmed before asOf is in the entries up to index.
type head struct {
	index     uint64
	asOf, now time.Time
}

func (h head) append(b []byte) []byte {
	return wire.AppendUvarints(append(b, kindEntries), h.index, uint64(max(0, h.asOf.UnixMilli())), uint64(h.now.UnixMilli()))
}

func appendEntry(b []byte, rec *wal.Record) []byte {
	b = append(wire.AppendUvarints(b, rec.Index, rec.Term), rec.Type, rec.Version)
	return bulk.Append(wire.AppendUvarints(b, uint64(len(rec.Payload))), rec.Payload)
}

// readBatch reads what follows the kind, and appends to records. The payloads are slices of b.
func readBatch(b []byte, records []wal.Record) (h head, _ []wal.Record, err error) {
	r := wire.NewReader(b)
	h = head{r.Uvarint(), time.UnixMilli(int64(r.Uvarint())), time.UnixMilli(int64(r.Uvarint()))}
	for r.Len() > 0 {
		records = append(records, wal.Record{Header: wal.Header{Index: r.Uvarint(), Term: r.Uvarint(), Type: r.Byte(), Version: r.Byte()}, Payload: r.Bytes()})
	}
	return h, records, r.Err()
}
