package history

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/wal"
)

// shelf keeps the indexes of its sources' extents. They are a cache, so it goes without any that it cannot keep.
type shelf struct {
	fs      vfs.FS
	sources []Source
}

const indexSuffix = ".idx"

func indexPath(s *Source, n uint64) string {
	return filepath.Join(s.IndexDir, wal.ExtentName(n)+indexSuffix)
}

// extent takes the index from any source that has a copy of the extent, and otherwise makes one.
func (h *shelf) extent(ctx context.Context, source *Source, n uint64) (*extent, error) {
	x := &extent{source: source, number: n}
	stamp, err := source.Log.Stamp(n)
	if errors.Is(err, wal.ErrDamaged) {
		x.fault, x.index = err, newIndex(0, &summarizer{})
		return x, nil
	} else if err != nil {
		return nil, err
	}
	for i := range h.sources {
		if other := &h.sources[i]; other.IndexDir != "" && (other == source || source.Running && !other.OfGroup) {
			if x.index, x.summary, err = openIndex(h.fs, indexPath(other, n), stamp); err == nil {
				x.full = true
				return x, nil
			}
		}
	}
	complete, err := x.summarize(ctx, stamp)
	if complete && source.IndexDir != "" && vfs.MkdirAll(h.fs, source.IndexDir) == nil {
		_ = x.index.save(h.fs, indexPath(source, n))
	}
	return x, err
}

// Prepare makes the indexes that sources[0] lacks, for its extents from first up to below, and removes
// those whose extents have gone. It returns the first extent that may still lack one.
func Prepare(ctx context.Context, fsys vfs.FS, first, below uint64, sources ...Source) (next uint64, err error) {
	h, source := shelf{fsys, sources}, &sources[0]
	extents := source.Log.Written()
	files, _ := fsys.List(source.IndexDir) // there may be none yet
	for _, f := range files {
		name, isIndex := strings.CutSuffix(f.Name, indexSuffix)
		if n, ok := wal.ParseExtentName(name); isIndex && ok && len(extents) > 0 && n < extents[0] {
			_ = fsys.Remove(indexPath(source, n)) // or else the next time
		}
	}
	from, _ := slices.BinarySearch(extents, first)
	for _, n := range extents[from:] {
		if n >= below {
			break
		} else if _, err := h.extent(ctx, source, n); err != nil && !errors.Is(err, wal.ErrReleased) {
			return n, err
		}
		first = n // whose last record may have gone on in an extent that was not there yet
	}
	return first, nil
}
