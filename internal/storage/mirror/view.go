package mirror

import (
	"bytes"
	"slices"
	"sync"

	"github.com/keelq/keelq/internal/storage/wal"
)

// View opens that log only to be read. What one copy lacks is taken from the
// other, and no disk is changed. It needs no Close.
func View(cfg Config, storeID [16]byte) (*Pair, error) {
	p := New(cfg)
	p.overlay = &overlay{healed: map[string][]patch{}}
	return p, p.Examine(storeID)
}

// StoreID is that of the log in either folder, for a queue manager that has lost its manifests.
func (c Config) StoreID() (storeID [16]byte, found bool) {
	if r, _ := readRecord(c.FS, c.DataDir, false); r != nil && c.Holding(r.StoreID, "") != "" {
		return r.StoreID, true // the other folder may still have the log before it
	}
	for _, dir := range c.Dirs() {
		if log, err := wal.Identify(wal.Config{FS: c.FS, Dir: dir}); err == nil {
			return log.StoreID, true
		}
	}
	return storeID, false
}

// Holding returns the first folder of extents beside which, with that suffix, is the log of that store.
func (c Config) Holding(storeID [16]byte, suffix string) string {
	for _, dir := range c.Dirs() {
		if log, err := wal.Identify(wal.Config{FS: c.FS, Dir: dir + suffix}); err == nil && log.StoreID == storeID {
			return dir
		}
	}
	return ""
}

// Missing lists the extents that one of two current copies lacks.
func (p *Pair) Missing() (paths []string) {
	copies := p.serving(current)
	sizes, _ := p.listCopies(copies) // a folder that cannot be listed lacks all
	for _, name := range namesIn(sizes) {
		for i, life := range copies {
			if _, has := sizes[i][name]; !has && life != 0 && wal.IsExtent(name) {
				paths = append(paths, p.path(i, name))
			}
		}
	}
	return paths
}

// overlay holds the repairs of the extents that have been healed last.
type overlay struct {
	healing gate // held for a comparison

	mu     sync.Mutex
	healed map[string][]patch // ascending
	order  []string
}

type patch struct {
	offset int64
	bytes  []byte
}

// maxOverlaid bounds the memory, and holds the largest record. An extent that has been
// forgotten is healed again when it is read.
const maxOverlaid = 2 * wal.MaxPayload

// has reports whether that extent has been healed, and takes it that it now will be.
func (o *overlay) has(name string) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if _, ok := o.healed[name]; ok {
		return true
	}
	held := 0
	for i, name := range slices.Backward(o.order) {
		for _, p := range o.healed[name] {
			held += len(p.bytes)
		}
		if held > maxOverlaid && i < len(o.order)-1 {
			delete(o.healed, name)
			o.order = slices.Delete(o.order, i, i+1)
		}
	}
	o.healed[name], o.order = nil, append(o.order, name)
	return false
}

func (o *overlay) add(name string, r wal.Repair) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.healed[name] = append(o.healed[name], patch{r.Offset, bytes.Clone(r.Whole)})
}

func (o *overlay) apply(name string, b []byte, offset int64) {
	if o == nil {
		return
	}
	o.mu.Lock()
	patches := o.healed[name]
	o.mu.Unlock()
	i, _ := slices.BinarySearchFunc(patches, offset, func(p patch, offset int64) int {
		if p.offset+int64(len(p.bytes)) <= offset {
			return -1
		}
		return 1
	})
	for _, p := range patches[i:] {
		if p.offset >= offset+int64(len(b)) {
			break
		}
		copy(b[max(p.offset-offset, 0):], p.bytes[max(offset-p.offset, 0):])
	}
}
