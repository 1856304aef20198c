package record

import (
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	"github.com/keelq/keelq/internal/base/bulk"
	"github.com/keelq/keelq/internal/base/wire"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/model/roster"
)

// Unnumbered records have no index and change no state. Most make the log a second
// copy of what the data folder holds.
const (
	// ImageData holds committed messages: | queue | lane 1 | sequence | meta | length | content | ...
	// Ids and sequences are never reused, so a copy in any image is as good as another.
	ImageData Type = iota + 32
	// SyncpointBegin holds a checkpoint manifest, whose messages follow as ImageData.
	SyncpointBegin
	// SyncpointEnd is empty, and says that they all have.
	SyncpointEnd
	// PieceCopy holds the payload of a Piece from the other file of a syncpoint log,
	// or from the member of a group whose snapshot this log follows.
	PieceCopy
	// HardState holds a roster.HardState, which replaces the one before.
	HardState
	// ArchiveNote holds an ArchiveState. Only the archive of a group has it.
	ArchiveNote
)

// ImageItemSize bounds what a message adds to ImageData, besides its content.
const ImageItemSize = PutSize + binary.MaxVarintLen64

// ImageItem is a message in an image.
type ImageItem struct {
	Queue object.ID
	Key
	Message message.Message
}

// Append appends the item to an ImageData payload.
func (item *ImageItem) Append(b []byte) []byte {
	b = append(binary.AppendUvarint(b, uint64(item.Queue)), byte(item.Lane))
	b = binary.AppendUvarint(item.Message.Append(binary.AppendUvarint(b, item.Seq)), uint64(len(item.Message.Content)))
	return bulk.Append(b, item.Message.Content)
}

// ReadImageData calls fn for each item of the payload. Contents are slices of it.
func ReadImageData(version uint8, payload []byte, fn func(*ImageItem)) error {
	return LocateImageData(version, payload, func(item *ImageItem, _, _ int) { fn(item) })
}

// LocateImageData is ReadImageData, and also says that the item is payload[from:to].
func LocateImageData(version uint8, payload []byte, fn func(item *ImageItem, from, to int)) error {
	if err := CheckVersion(ImageData, version); err != nil {
		return err
	}
	r := wire.NewReader(payload)
	var item ImageItem
	for r.Len() > 0 {
		from := len(payload) - r.Len()
		item.Queue, item.Lane, item.Seq = object.ID(r.Uvarint()), Lane(r.Byte()), r.Uvarint()
		item.Message = message.Message{Meta: message.ReadMeta(&r), Content: r.Bytes()}
		if r.Err() != nil || item.Lane > Waiting {
			return fmt.Errorf("%v record: %w", ImageData, wire.ErrMalformed)
		}
		fn(&item, from, len(payload)-r.Len())
	}
	return nil
}

// DescribeUnnumbered says in a line what an unnumbered record holds.
func DescribeUnnumbered(t Type, payload []byte) string {
	if r := wire.NewReader(payload); t == HardState {
		if s := roster.ReadHardState(&r); r.End() == nil {
			return describeHardState(s)
		}
	}
	if t == ArchiveNote {
		if s, err := ReadArchiveState(payload); err == nil {
			return s.String()
		}
	}
	if t != ImageData {
		return fmt.Sprintf("%v, %d bytes", t, len(payload))
	}
	messages := 0
	if err := ReadImageData(Version, payload, func(*ImageItem) { messages++ }); err != nil {
		return err.Error()
	}
	return fmt.Sprintf("%v, %d messages, %d bytes", t, messages, len(payload))
}

func describeHardState(s *roster.HardState) string {
	text := fmt.Sprintf("standing of %x: term %d", s.Self, s.Term)
	if s.Vote != 0 {
		text += fmt.Sprintf(", voted for %x", s.Vote)
	}
	for _, id := range slices.Sorted(maps.Keys(s.Seen)) {
		text += fmt.Sprintf("; %x has reached term %d and entry %d", id, s.Seen[id].Term, s.Seen[id].Index)
	}
	return text
}
