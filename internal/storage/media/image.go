// Package media finds a queue's messages in the log.
//
// Which messages a queue has, their order and their backout counts are in the
// manifest, in two copies. Losing a queue file loses only contents. So media
// recovery replays no gets: it looks up the content of each live message, in an
// image if it was put before the image's recovery point, and in its put otherwise.
package media

import (
	"encoding/binary"
	"maps"
	"slices"

	"github.com/keelq/keelq/internal/base/wire"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/state"
	"github.com/keelq/keelq/internal/storage/wal"
)

// Point is a past cut, from which the log can be read to number puts as they
// were numbered then. It never changes.
type Point struct {
	Index  uint64
	Resume wal.Pos // every later entry is at or after this
	Open   []state.TxCut
}

// From is the oldest position that reading from the point needs.
func (p *Point) From() wal.Pos {
	from := p.Resume
	for _, tx := range p.Open {
		from = min(from, slices.Min(tx.Pieces))
	}
	return from
}

// Image says how a queue can be rebuilt: each live message below Next has a copy
// in an ImageData record after the point, and every other has its put there. If
// no message below Next is left, the image needs no data at all. It never changes.
type Image struct {
	*Point
	Next state.Sequences
	// When it was taken, by the log and in Unix milliseconds.
	Taken wal.Pos
	Time  int64
}

// At returns the image of a queue whose recovery point is the cut itself.
func At(p *Point, oc *state.ObjectCut, now int64) *Image {
	image := &Image{Point: p, Taken: p.Resume, Time: now}
	for _, lc := range oc.Lanes {
		if !lc.ID.IsVolatile() {
			image.Next[lc.ID] = lc.Next
		}
	}
	return image
}

// Unused reports whether the queue had never held a persistent message at the point.
func (i *Image) Unused() bool { return i.Next == state.Sequences{} }

// Catalog is what the manifest keeps for media recovery and archiving.
type Catalog struct {
	Images   map[object.ID]*Image
	Archived wal.ArchiveMarks
	// Purged has, by the index of a state.Purge, the image that its queue then had. It is stored with the purges.
	Purged map[uint64]*Image
}

// Append appends the stored form. Numbers are varints, and lists start with their count.
//
//	| archived below | archived also | images |
func (c *Catalog) Append(b []byte) []byte {
	b = wire.AppendUvarints(b, c.Archived.Below, uint64(len(c.Archived.Also)))
	return AppendImages(wire.AppendUvarints(b, c.Archived.Also...), c.Images)
}

// AppendImages appends a count, and then each
//
//	| key | point | taken | time | (lane 1, next) |
//
// A point is the number of one that came before, or the next number and then
// | index | resume | open transactions |.
func AppendImages[K ~uint64](b []byte, images map[K]*Image) []byte {
	b = wire.AppendUvarints(b, uint64(len(images)))
	numbers := map[*Point]uint64{}
	for _, id := range slices.Sorted(maps.Keys(images)) {
		image := images[id]
		number, seen := numbers[image.Point]
		if !seen {
			number = uint64(len(numbers))
			numbers[image.Point] = number
		}
		if b = wire.AppendUvarints(b, uint64(id), number); !seen {
			b = state.AppendTxCuts(wire.AppendUvarints(b, image.Index, uint64(image.Resume)), image.Open)
		}
		b = binary.AppendVarint(wire.AppendUvarints(b, uint64(image.Taken)), image.Time)
		count := len(b)
		b = append(b, 0)
		for lane, next := range image.Next {
			if next != 0 {
				b[count]++
				b = wire.AppendUvarints(append(b, byte(lane)), next)
			}
		}
	}
	return b
}

// ReadCatalog reads what Append wrote.
func ReadCatalog(r *wire.Reader) Catalog {
	c := Catalog{Archived: wal.ArchiveMarks{Below: r.Uvarint()}}
	for range r.Count(1) {
		c.Archived.Also = append(c.Archived.Also, r.Uvarint())
	}
	c.Images = ReadImages[object.ID](r)
	return c
}

// ReadImages reads what AppendImages wrote.
func ReadImages[K ~uint64](r *wire.Reader) map[K]*Image {
	images := map[K]*Image{}
	var points []*Point
	for range r.Count(5) {
		id, number := K(r.Uvarint()), r.Uvarint()
		if number == uint64(len(points)) {
			points = append(points, &Point{Index: r.Uvarint(), Resume: wal.Pos(r.Uvarint()), Open: state.ReadTxCuts(r)})
		} else if number > uint64(len(points)) {
			r.Fail()
			break
		}
		image := &Image{Point: points[number], Taken: wal.Pos(r.Uvarint()), Time: r.Varint()}
		for range r.Count(2) {
			if lane := int(r.Byte()); lane < len(image.Next) {
				image.Next[lane] = r.Uvarint()
			} else {
				r.Fail()
			}
		}
		images[id] = image
	}
	return images
}
