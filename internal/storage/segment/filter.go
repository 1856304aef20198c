package segment

import (
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/keelq/keelq/internal/base/wire"
)

// Want narrows a search to messages that have one hash of each list; an empty list is any.
type Want struct{ IDHashes, CorrelationHashes []uint32 }

// Admits reports whether a message with those hashes is wanted.
func (w *Want) Admits(id, correlation uint32) bool {
	return (len(w.IDHashes) == 0 || slices.Contains(w.IDHashes, id)) &&
		(len(w.CorrelationHashes) == 0 || slices.Contains(w.CorrelationHashes, correlation))
}

// A run has one filter for each field of Want.
const filterCount = 2

// usualHashes is how long a list of Want can be without a search allocating.
const usualHashes = 6

func (w *Want) hashes() [filterCount][]uint32 { return [...][]uint32{w.IDHashes, w.CorrelationHashes} }

// A filter is a hash table from an id to the index pages that may hold it. It is
// cut into blocks by hash, so a lookup reads one small block of each run.
//
//	block: | for each bucket, the count of entries up to its end 4 | entries |
//	entry: | fingerprint, above as many bits as a page number needs 3 |
//
// A Bloom filter would save a byte a key, but could not name the page, and the
// second table that did would cost more than that.
const (
	bucketKeys      = 8    // on average
	filterBlockKeys = 1024 // on average, at most
	bucketEndSize   = 4
	filterEntrySize = 3
	filterEntryMask = 1<<(8*filterEntrySize) - 1
)

// filterKey is a spread hash above a page number, so keys sort by bucket.
type filterKey uint64

func newFilterKey(hash uint32, page int) filterKey {
	return filterKey(spread(hash))<<32 | filterKey(page)
}

// spread is a bijection that scatters the similar hashes of similar ids.
func spread(hash uint32) uint32 {
	hash = (hash ^ hash>>16) * 0x85ebca6b
	hash = (hash ^ hash>>13) * 0xc2b2ae35
	return hash ^ hash>>16
}

// distinct sorts keys, and keeps one for each id in a page.
func distinct(keys []filterKey) []filterKey {
	slices.Sort(keys)
	return slices.Compact(keys)
}

// filterShape follows from the numbers of keys and pages.
type filterShape struct {
	blocks   int
	buckets  int // in each block
	pageBits int
}

func newFilterShape(keys, pages int) filterShape {
	if keys == 0 {
		return filterShape{}
	}
	blocks := divideUp(keys, filterBlockKeys)
	return filterShape{blocks, divideUp(keys, blocks*bucketKeys), bits.Len(uint(pages - 1))}
}

// locate uses the high bits of the hash; the fingerprint is the low ones.
func (s filterShape) locate(key filterKey) (block, bucket int) {
	block = int(uint64(key>>32) * uint64(s.blocks) >> 32)
	return block, int(uint64(uint32(key>>32)*uint32(s.blocks)) * uint64(s.buckets) >> 32)
}

func (s filterShape) entry(key filterKey) uint32 {
	return (uint32(key>>32)<<s.pageBits | uint32(key)) & filterEntryMask
}

// appendBlock encodes the leading keys that belong in block, and returns the rest.
func (s filterShape) appendBlock(b []byte, block int, keys []filterKey) ([]byte, []filterKey) {
	n := 0
	for bucket := range s.buckets {
		for ; n < len(keys); n++ {
			if inBlock, inBucket := s.locate(keys[n]); inBlock != block || inBucket != bucket {
				break
			}
		}
		b = binary.LittleEndian.AppendUint32(b, uint32(n))
	}
	for _, key := range keys[:n] {
		entry := s.entry(key)
		b = append(b, byte(entry), byte(entry>>8), byte(entry>>16))
	}
	return b, keys[n:]
}

// checkBlock makes sure that candidates can trust the block's bucket ends.
func (s filterShape) checkBlock(b []byte) error {
	r := wire.NewReader(b)
	var count uint32
	for range s.buckets {
		end := r.Uint32()
		if end < count {
			r.Fail()
		}
		count = end
	}
	r.Take(uint64(count) * filterEntrySize)
	return r.End()
}

// candidates is the bucket in which an id would be.
type candidates struct {
	entries  []byte
	pageZero uint32 // the entry that the id would have for the first page
}

func (s filterShape) candidates(block []byte, bucket int, key filterKey) candidates {
	var start uint32
	if bucket > 0 {
		start = binary.LittleEndian.Uint32(block[(bucket-1)*bucketEndSize:])
	}
	end := binary.LittleEndian.Uint32(block[bucket*bucketEndSize:])
	entries := block[s.buckets*bucketEndSize:]
	return candidates{entries[start*filterEntrySize : end*filterEntrySize], s.entry(key)}
}

// firstOfAny returns the first page in [from, limit) that one of buckets names, or limit.
func firstOfAny(buckets []candidates, from, limit int) int {
	for _, c := range buckets {
		limit = c.first(from, limit)
	}
	return limit
}

// first returns the first page in [from, limit) that may hold the id, or limit.
func (c candidates) first(from, limit int) int {
	for b := c.entries; len(b) >= filterEntrySize; b = b[filterEntrySize:] {
		// Another fingerprint leaves bits above the page number, and so exceeds limit.
		page := int((uint32(b[0]) | uint32(b[1])<<8 | uint32(b[2])<<16) ^ c.pageZero)
		if page < limit && page >= from {
			limit = page
		}
	}
	return limit
}
