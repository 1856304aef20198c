// Package segment writes and reads queue files.
//
// A file is runs end to end, and never changes once written. A run holds
// messages of one lane of one queue, in ascending sequence:
//
//	| records | index pages | id filter | correlation filter | directory | trailer |
//
// A record is a message.Meta and then the content. Offsets count from the start
// of the run, so a run can be copied anywhere.
//
// The checksums form a tree. The Ref, which the caller keeps, has the checksum
// of directory and trailer; the directory has those of the index pages and filter
// blocks; an index entry has its record's. Bytes that are sound in themselves but
// belong elsewhere, or to an earlier file of the same name, therefore cannot pass.
package segment

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"

	"github.com/keelq/keelq/internal/base/bulk"
	"github.com/keelq/keelq/internal/base/wire"
)

// maxRunMessages bounds a run's directory, and leaves a filter entry enough bits
// for a fingerprint beside its page number.
const maxRunMessages = 1 << 20

var (
	// ErrDamaged matches a *DamageError.
	ErrDamaged = errors.New("queue file damaged")
	// ErrForgotten means that the file is not, or no longer, registered.
	ErrForgotten = errors.New("queue file no longer in use")
	// ErrNewerFormat matches the error for a sound run that this release cannot read.
	ErrNewerFormat = errors.New("written by a newer release of keelq; run that release or a later one")
)

// DamageError says that a file is missing, short, or not what was written.
type DamageError struct {
	Path    string
	Offset  int64 // in the file, of the record or block at fault
	Problem string
}

func (e *DamageError) Error() string {
	return fmt.Sprintf("queue file %s is damaged at offset %d: %s", e.Path, e.Offset, e.Problem)
}

// Is makes the error match ErrDamaged.
func (e *DamageError) Is(target error) bool { return target == ErrDamaged }

// FileID names a file to a Store.
type FileID uint64

// Ref is all that is needed to find a run and to trust it.
type Ref struct {
	File           FileID
	Offset, Length int64
	Queue          uint64
	Lane           uint8
	First, Last    uint64 // sequences; those between ascend, with gaps
	Count          uint32 // a run of no messages has no bytes either
	Bytes          int64  // the sum of Entry.Size
	MinDeadline    int64  // 0 if no entry has one

	tailLength, tailChecksum uint32 // of the directory with its trailer
}

// Append appends the stored form of r. Fields with no size are varints.
//
//	| file | offset | length | queue | lane 1 | first | last - first | count |
//	| bytes | min deadline | tail length | tail checksum 4 |
func (r *Ref) Append(b []byte) []byte {
	b = wire.AppendUvarints(b, uint64(r.File), uint64(r.Offset), uint64(r.Length), r.Queue)
	b = append(b, r.Lane)
	b = wire.AppendUvarints(b, r.First, r.Last-r.First, uint64(r.Count), uint64(r.Bytes))
	b = binary.AppendVarint(b, r.MinDeadline)
	b = binary.AppendUvarint(b, uint64(r.tailLength))
	return binary.LittleEndian.AppendUint32(b, r.tailChecksum)
}

// ReadRef reads what Append wrote.
func ReadRef(r *wire.Reader) Ref {
	const maxSize = math.MaxInt64 / 2 // an offset plus a length cannot overflow
	var ref Ref
	ref.File = FileID(r.Uvarint())
	ref.Offset = int64(readAtMost(r, maxSize))
	ref.Length = int64(readAtMost(r, maxSize))
	ref.Queue = r.Uvarint()
	ref.Lane = r.Byte()
	ref.First = r.Uvarint()
	ref.Last = ref.First + readAtMost(r, math.MaxUint64-ref.First)
	ref.Count = uint32(readAtMost(r, maxRunMessages))
	ref.Bytes = int64(readAtMost(r, uint64(ref.Length)))
	ref.MinDeadline = r.Varint()
	ref.tailLength = uint32(readAtMost(r, uint64(min(ref.Length, maxTailLength))))
	ref.tailChecksum = r.Uint32()
	return ref
}

// block locates checksummed bytes in a run.
type block struct {
	offset   int64
	length   uint32
	checksum uint32
}

func (b block) end() int64 { return b.offset + int64(b.length) }

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// checksum is the CRC-32C of b, which lies at offset in the run. It starts from
// a value that ties it to that place, queue and lane.
func (r *Ref) checksum(offset int64, b []byte) uint32 {
	const odd = 0x9e3779b97f4a7c15
	seed := ((r.Queue*odd+uint64(r.Lane))*odd + uint64(offset)) * odd
	return extendChecksum(uint32(seed>>32), b)
}

func extendChecksum(sum uint32, b []byte) uint32 { return bulk.Checksum(sum, castagnoli, b) }

// earlier is the earlier of two deadlines, where 0 is none.
func earlier(a, b int64) int64 {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}

func readAtMost(r *wire.Reader, limit uint64) uint64 {
	v := r.Uvarint()
	if v > limit {
		r.Fail()
		return 0
	}
	return v
}

func divideUp(a, b int) int { return (a + b - 1) / b }
