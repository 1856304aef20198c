// Package history reads the past from a log and its archive, as one sequence of committed
// entries. It holds no extent and takes no lock, so it never delays a queue manager that runs.
package history

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"

	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/replay"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/wal"
)

// Source is a log or an archive.
type Source struct {
	Log *wal.Log
	// IndexDir keeps the summaries of its complete extents, if it can be written.
	IndexDir string
	// Committed is an entry that is known to have taken effect, whatever the frames say. For
	// a log that is Running, it is the last that is read.
	Committed uint64
	Running   bool
	// Dropped are those of the state after that entry, which no extent notes yet.
	Dropped []record.Place
	// Others are the other logs that have extents in its folder.
	Others []wal.Config
	// OfGroup means that it is an archive whose extents are no copies of the log's, even where they begin alike.
	OfGroup bool
	// Original is the log of which it has copies, if any. A record may begin in the one and end in the other.
	Original *wal.Log
}

// Point is an entry, and its time in Unix milliseconds.
type Point struct {
	Index uint64
	Time  int64
}

// Reach says which entries can be read. It is the zero value if there are none.
type Reach struct {
	// First.Index is 1 if nothing has left the log.
	First, Last Point
	Gaps        []Gap
	// Unexplained is the last entry that was logged at format level 1, and put or removed a message.
	// Such a put has no key, and such a removal no cause.
	Unexplained Point
	// Foreign means that a source has Others.
	Foreign bool
}

// Gap stands for the entries between two. Either is the zero value if the log is damaged at that end.
type Gap struct {
	After, Before Point
	// Path is the extent that is missing or damaged, and Fault is nil if it is missing. Both
	// are empty if no extent here has ever had those entries.
	Path  string
	Fault error
}

// Log is the history as it was when it was opened. It is for one goroutine. Once any of its
// methods has given wal.ErrReleased, an extent has been reused, and it must be opened again.
type Log struct {
	Reach
	shelf
	extents [][]*extent // of each source
	spans   []span      // by index
	dropped map[record.Place]struct{}
}

// span is the part of an extent that is read. It has no entry if first is above last.
type span struct {
	*extent
	first, last uint64
}

func (s span) hasEntries() bool { return s.first != 0 && s.first <= s.last }

// Open joins sources by the indexes of their entries, and prefers the earlier of two that have the same.
// It reads the extents that have no summary yet, and tells progress, if not nil, how many it has looked at.
func Open(ctx context.Context, fsys vfs.FS, progress func(done, total int), sources ...Source) (*Log, error) {
	l := &Log{shelf: shelf{fs: fsys, sources: sources}}
	var done, total int
	for _, s := range sources {
		total, l.Foreign = total+len(s.Log.Written()), l.Foreign || s.Others != nil
	}
	for i := range sources {
		var extents []*extent
		for _, n := range sources[i].Log.Written() {
			x, err := l.extent(ctx, &sources[i], n)
			if errors.Is(err, wal.ErrReleased) {
				extents = nil
				continue
			} else if err != nil {
				return nil, err
			}
			if done++; progress != nil {
				progress(done, max(done, total))
			}
			if extents = append(extents, x); x.endsLog() {
				break
			}
		}
		l.extents = append(l.extents, extents)
	}
	l.join()
	return l, nil
}

// IsRunning reports whether its queue manager is.
func (l *Log) IsRunning() bool { return l.sources[0].Running }

func (l *Log) join() {
	l.Reach, l.spans, l.dropped = Reach{Foreign: l.Foreign}, nil, map[record.Place]struct{}{}
	for i, extents := range l.extents {
		l.add(committedSpans(extents))
		l.addDropped(l.sources[i].Dropped)
	}
	l.measure()
}

// committedSpans leaves out what a member's later entries have replaced, or may have.
func committedSpans(extents []*extent) []span {
	spans, limit := make([]span, len(extents)), uint64(math.MaxUint64)
	for i, x := range slices.Backward(extents) {
		if source := x.source; i == len(extents)-1 && source.Running {
			limit = source.Committed
		} else if i == len(extents)-1 || x.fault != nil || extents[i+1].number != x.number+1 || extents[i+1].fault != nil {
			limit = min(limit, knownCommitted(extents[:i+1]))
		}
		if spans[i] = (span{x, x.first.Index, min(x.last.Index, limit)}); x.first.Index != 0 {
			limit = min(limit, x.first.Index-1)
		}
	}
	// One without entries lies after the entry before it, which for the leading ones another source may have.
	var previous uint64
	if i := slices.IndexFunc(spans, span.hasEntries); i >= 0 {
		previous = spans[i].first - 1
	} else if len(spans) > 0 {
		previous = spans[0].source.Committed
	}
	for i := range spans {
		if s := &spans[i]; !s.hasEntries() {
			s.first, s.last = previous+1, previous
		}
		previous = spans[i].last
	}
	return spans
}

// knownCommitted is the last entry that surely took effect, whatever came after these extents.
func knownCommitted(extents []*extent) (index uint64) {
	if last := extents[len(extents)-1]; last.endsLog() {
		index = last.source.Committed
	}
	for _, x := range slices.Backward(extents) {
		if x.first.Index != 0 || x.committed != 0 {
			return max(index, x.committed)
		}
	}
	return index
}

// add takes the entries of a source that no earlier one has.
func (l *Log) add(spans []span) {
	var covered []span
	for _, s := range l.spans {
		if n := len(covered); n > 0 && covered[n-1].last+1 == s.first {
			covered[n-1].last = s.last
		} else if s.first <= s.last {
			covered = append(covered, s)
		}
	}
	for _, s := range spans {
		l.addDropped(s.dropped)
		imagesOnly := s.first > s.last
		for _, c := range covered {
			if imagesOnly || c.last < s.first || c.first > s.last {
				continue
			} else if s.first < c.first {
				l.spans = append(l.spans, span{s.extent, s.first, c.first - 1})
			}
			s.first = c.last + 1
		}
		if imagesOnly || s.first <= s.last {
			l.spans = append(l.spans, s)
		}
	}
	slices.SortStableFunc(l.spans, func(a, b span) int { return cmp.Or(cmp.Compare(a.first, b.first), cmp.Compare(a.last, b.last)) })
}

func (l *Log) addDropped(puts []record.Place) {
	for _, p := range puts {
		l.dropped[p] = struct{}{}
	}
}

func (l *Log) measure() {
	var gap Gap // what would be missing after l.Last
	var source *Source
	for _, s := range l.spans {
		if s.first <= s.last {
			begin := Point{s.first, s.extent.first.Time}
			if s.first != l.Last.Index+1 && (l.First.Index != 0 || gap.Fault != nil) {
				gap.Before = begin
				l.Gaps = append(l.Gaps, gap)
			}
			// An extent may have only takeovers, which have no time.
			l.First = Point{cmp.Or(l.First.Index, begin.Index), cmp.Or(l.First.Time, begin.Time)}
			if n := len(l.Gaps); n > 0 && l.Gaps[n-1].Before.Time == 0 {
				l.Gaps[n-1].Before.Time = begin.Time
			}
			l.Last, source = Point{s.last, cmp.Or(s.extent.last.Time, l.Last.Time)}, s.source
			if gap = (Gap{After: l.Last}); s.full && !source.Log.Has(s.number+1) {
				gap.Path = source.Log.Path(s.number + 1)
			}
			if s.unexplained.Index > l.Unexplained.Index {
				l.Unexplained = s.unexplained
			}
		}
		if s.fault != nil && gap.Fault == nil && (source == nil || s.source == source) {
			gap.Path, gap.Fault = s.source.Log.Path(s.number), s.fault
		}
	}
	if gap.Fault != nil {
		l.Gaps = append(l.Gaps, gap)
	}
}

// visitor is given the history in order.
type visitor struct {
	// wants is asked about each span as the walk comes to it.
	wants func(span) bool
	// entry is valid only during the call.
	entry func(at logged, e *record.Entry) error
	image func(*record.ImageItem) error // may be nil
	gap   func()
}

// logged is where an entry lies.
type logged struct {
	Point
	log *wal.Log
	pos wal.Pos
}

func (l *Log) walk(ctx context.Context, v visitor) error {
	var e record.Entry
	last := l.First.Index - 1
	for _, s := range l.spans {
		if s.first <= s.last {
			if s.first != last+1 {
				v.gap()
			}
			last = s.last
		}
		if !v.wants(s) {
			continue
		}
		next := s.first
		_, err := s.source.Log.ScanExtent(s.number, s.source.Original, func(rec wal.Record) (err error) {
			switch {
			case ctx.Err() != nil:
				return context.Cause(ctx)
			case record.Type(rec.Type) == record.ImageData && v.image != nil:
				malformed := record.ReadImageData(rec.Version, rec.Payload, func(item *record.ImageItem) {
					if err == nil {
						err = v.image(item)
					}
				})
				return cmp.Or(err, malformed)
			case rec.Index != next || next > s.last || s.cutbacks.Supersede(&rec):
				return nil
			}
			if err := replay.Decode(s.source.Log, &rec, &e); err != nil {
				return err
			}
			next++
			return v.entry(logged{Point{rec.Index, e.Time}, s.source.Log, rec.Pos}, &e)
		})
		if err != nil && s.fault != nil && err.Error() == s.fault.Error() {
			err = nil
		}
		if err == nil && next <= s.last && s.index.path == "" {
			return wal.ErrReleased // which is what has become of the end of its last record
		} else if err == nil && next <= s.last {
			err = &wal.DamageError{Path: s.source.Log.Path(s.number), Problem: "the extent ends sooner than it did"}
		}
		if errors.Is(err, wal.ErrDamaged) && s.index.path != "" {
			return cmp.Or(l.reconsider(ctx, s.extent), error(spoiledError{err}))
		} else if err != nil {
			return err
		}
	}
	return nil
}

// spoiledError is damage that an extent's index did not know of. The Log now has a Gap for it, or reads another copy.
type spoiledError struct{ error }

func (e spoiledError) Unwrap() error { return e.error }

// reconsider replaces an index that has proved wrong.
func (l *Log) reconsider(ctx context.Context, x *extent) error {
	_ = l.fs.Remove(x.index.path) // failing that, the extent is read each time
	_, err := x.summarize(ctx, x.index.stamp)
	l.join()
	return err
}
