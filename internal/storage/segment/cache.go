package segment

import "unsafe"

// minCacheBytes holds all that one Page needs, so that the CachedPage after it hits.
const minCacheBytes = 128 << 10

// item is something cached: a directory, an index page, a filter block or a
// window of records. What it holds never changes, so it may be used without the
// lock, and after eviction.
type item struct {
	newer, older *item
	run          *run
	slot         int // in run.slots; directorySlot for the run itself
	size         int64

	entries []Entry // of an index page
	bytes   []byte  // of a filter block or a window
	offset  int64   // of a window
}

const directorySlot = -1

// run is a cached directory and the cached parts of its run. Those hang from it,
// rather than from a map, so a search of many runs hashes once for each.
type run struct {
	*directory
	self   item
	ref    Ref
	file   *file
	slots  []*item // one for each of directory.blocks, and then the windows
	cached bool
	ahead  readAhead
}

func newRun(src source, d *directory) *run {
	r := &run{directory: d, ref: *src.ref, file: src.file, slots: make([]*item, len(d.blocks)+windowCount)}
	const mapEntrySize = 48
	size := sizeOf(d.pages) + sizeOf(d.blocks) + sizeOf(r.slots) + int64(unsafe.Sizeof(*r)+unsafe.Sizeof(*d)) + mapEntrySize
	r.self = item{run: r, slot: directorySlot, size: size}
	return r
}

func sizeOf[T any](s []T) int64 {
	var element T
	return int64(cap(s)) * int64(unsafe.Sizeof(element))
}

// is tells r from another run that once had the same place.
func (r *run) is(ref *Ref) bool {
	return r.ref.tailChecksum == ref.tailChecksum && r.ref.Length == ref.Length &&
		r.ref.Queue == ref.Queue && r.ref.Lane == ref.Lane
}

// cache evicts what was used least recently. A run counts as used after each of
// its parts, so it outlasts them. Store.mu guards it.
type cache struct {
	used, limit int64
	ring        item // ring.older is the newest item, and ring.newer the oldest
}

func (c *cache) init(limit int64) {
	c.limit = limit
	c.ring.newer, c.ring.older = &c.ring, &c.ring
}

func (c *cache) link(it *item) {
	it.newer, it.older = &c.ring, c.ring.older
	it.older.newer, c.ring.older = it, it
}

func (it *item) unlink() { it.newer.older, it.older.newer = it.older, it.newer }

func (c *cache) touch(it *item) {
	it.unlink()
	c.link(it)
}

// run returns the cached run of ref in f, if any.
func (c *cache) run(f *file, ref *Ref) *run {
	if f == nil {
		return nil
	}
	r := f.runs[ref.Offset]
	if r == nil || !r.is(ref) {
		return nil
	}
	c.touch(&r.self)
	return r
}

// part returns what is cached in a slot of r, if anything.
func (c *cache) part(r *run, slot int) *item {
	it := r.slots[slot]
	if it != nil {
		c.touch(it)
		c.touch(&r.self)
	}
	return it
}

// addRun returns the run to use, which is not r if another reader was quicker.
func (c *cache) addRun(r *run) *run {
	f := r.file
	if known := c.run(f, &r.ref); known != nil {
		return known
	}
	if f.forgotten.Load() {
		return r
	}
	if other := f.runs[r.ref.Offset]; other != nil {
		c.dropRun(other)
	}
	if f.runs == nil {
		f.runs = map[int64]*run{}
	}
	f.runs[r.ref.Offset], r.cached = r, true
	c.link(&r.self)
	c.charge(r.self.size)
	return r
}

func (c *cache) addPart(r *run, slot int, it *item) {
	if !r.cached {
		return
	}
	c.dropPart(r.slots[slot])
	it.run, it.slot, r.slots[slot] = r, slot, it
	it.size = int64(unsafe.Sizeof(*it)) + sizeOf(it.entries) + sizeOf(it.bytes)
	c.link(it)
	c.touch(&r.self)
	c.charge(it.size)
}

func (c *cache) charge(size int64) {
	for c.used += size; c.used > c.limit; {
		if oldest := c.ring.newer; oldest.slot == directorySlot {
			c.dropRun(oldest.run)
		} else {
			c.dropPart(oldest)
		}
	}
}

func (c *cache) dropPart(it *item) {
	if it != nil {
		it.run.slots[it.slot] = nil
		c.remove(it)
	}
}

func (c *cache) dropRun(r *run) {
	for _, it := range r.slots {
		c.dropPart(it)
	}
	c.remove(&r.self)
	r.cached = false
	if delete(r.file.runs, r.ref.Offset); len(r.file.runs) == 0 {
		r.file.runs = nil // a map never shrinks
	}
}

func (c *cache) remove(it *item) {
	it.unlink()
	it.newer, it.older = nil, nil
	c.used -= it.size
}
