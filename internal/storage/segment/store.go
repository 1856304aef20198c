package segment

import (
	"container/list"
	"errors"
	"io/fs"
	"sync"
	"sync/atomic"

	"github.com/keelq/keelq/internal/storage/vfs"
)

// Store reads runs through one bounded cache and a bounded set of open files.
// It is safe for concurrent use.
type Store struct {
	fs           vfs.FS
	maxOpenFiles int

	mu     sync.Mutex // never held across I/O, opening and closing included
	files  map[FileID]*file
	cache  cache
	opened map[*file]struct{}
	idle   list.List // of *file: open, with no reader and not stray, the longest idle first
	busy   int       // files that have a reader
	turn   sync.Cond // signalled when a file has been opened, or has lost its last reader
	closed bool
}

// minBusyFiles can be read at once whatever the limit, so that one stalled file holds up no other.
const minBusyFiles = 16

// file is a registered file. Store.mu guards the fields that change.
type file struct {
	id        FileID
	path      string
	forgotten atomic.Bool
	open      vfs.File // nil when closed
	stray     bool
	opening   bool
	readers   int
	idle      *list.Element
	runs      map[int64]*run // those in the cache, by offset
}

// NewStore returns a store that caches at most cacheBytes, or 128 KiB if that is
// more. While maxOpenFiles files are being read, a read of another waits: on a slow
// disk, readers would otherwise take the log's descriptors. Stray files come on top.
func NewStore(fs vfs.FS, cacheBytes int64, maxOpenFiles int) *Store {
	s := &Store{fs: fs, maxOpenFiles: maxOpenFiles, files: map[FileID]*file{}, opened: map[*file]struct{}{}}
	s.turn.L = &s.mu
	s.cache.init(max(cacheBytes, minCacheBytes))
	return s
}

// Register says where a file is; it is opened when first read. Registering it
// again under another path is like Forget and then Register.
func (s *Store) Register(id FileID, path string) {
	s.mu.Lock()
	var unused vfs.File
	if f := s.files[id]; !s.closed && (f == nil || f.path != path) {
		unused = s.forget(id)
		s.files[id] = &file{id: id, path: path}
	}
	s.mu.Unlock()
	closeUnused(unused)
}

// Forget drops a file from the cache, and closes it once its readers are done.
// Later reads give ErrForgotten. Call it before removing or reusing the file.
func (s *Store) Forget(id FileID) {
	s.mu.Lock()
	unused := s.forget(id)
	s.mu.Unlock()
	closeUnused(unused)
}

// Close forgets every file.
func (s *Store) Close() error {
	s.mu.Lock()
	s.closed = true
	var unused []vfs.File
	for id := range s.files {
		if open := s.forget(id); open != nil {
			unused = append(unused, open)
		}
	}
	s.mu.Unlock()
	var err error
	for _, open := range unused {
		err = errors.Join(err, open.Close())
	}
	return err
}

// forget returns the descriptor, if any, that its caller must close after unlocking.
func (s *Store) forget(id FileID) vfs.File {
	f := s.files[id]
	if f == nil {
		return nil
	}
	delete(s.files, id)
	f.forgotten.Store(true)
	for _, r := range f.runs {
		s.cache.dropRun(r)
	}
	if f.open == nil || f.readers > 0 {
		return nil
	}
	return s.detach(f)
}

// detach takes away the descriptor of a file that has no reader.
func (s *Store) detach(f *file) vfs.File {
	open := f.open
	s.leaveIdle(f)
	f.open = nil
	delete(s.opened, f)
	return open
}

func (s *Store) leaveIdle(f *file) {
	if f.idle != nil {
		s.idle.Remove(f.idle)
		f.idle = nil
	}
}

// closeUnused ignores errors, since nothing was written through the descriptor.
func closeUnused(open vfs.File) {
	if open != nil {
		_ = open.Close()
	}
}

// source returns a source that is not yet open.
func (s *Store) source(ref *Ref) (source, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if f := s.files[ref.File]; f != nil {
		return source{ref: ref, file: f}, nil
	}
	return source{}, ErrForgotten
}

func (s *Store) openPath(src source) (vfs.File, error) {
	open, err := s.fs.OpenRead(src.file.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, src.damage(0, "the file is missing")
	}
	return open, err
}

// acquire returns a source with the file's shared descriptor. Call release after.
func (s *Store) acquire(ref *Ref) (source, error) {
	s.mu.Lock()
	f := s.files[ref.File]
	for f != nil && (f.opening || f.readers == 0 && s.busy >= max(s.maxOpenFiles, minBusyFiles)) {
		s.turn.Wait()
		f = s.files[ref.File]
	}
	if f == nil {
		s.mu.Unlock()
		return source{}, ErrForgotten
	}
	src := source{ref, f, f.open}
	if f.readers++; f.readers == 1 {
		s.busy++
	}
	f.opening = f.open == nil
	s.leaveIdle(f)
	s.mu.Unlock()
	if src.open != nil {
		return src, nil
	}

	s.closeIdle(s.maxOpenFiles - 1)
	open, err := s.openPath(src)
	s.mu.Lock()
	if f.opening = false; err == nil {
		f.open, src.open = open, open
		s.opened[f] = struct{}{}
	}
	s.turn.Broadcast()
	s.mu.Unlock()
	if err != nil {
		s.release(src)
		return source{}, err
	}
	return src, nil
}

func (s *Store) release(src source) {
	s.mu.Lock()
	f := src.file
	var unused vfs.File
	if f.readers--; f.readers == 0 {
		s.busy--
		s.turn.Broadcast()
	}
	if f.readers == 0 && f.open != nil {
		if f.forgotten.Load() {
			unused = s.detach(f)
		} else if !f.stray {
			f.idle = s.idle.PushBack(f)
		}
	}
	tooMany := len(s.opened) > s.maxOpenFiles
	s.mu.Unlock()
	if closeUnused(unused); tooMany {
		s.closeIdle(s.maxOpenFiles)
	}
}

// closeIdle closes the longest idle files until no more than that many are open.
func (s *Store) closeIdle(most int) {
	for {
		s.mu.Lock()
		if len(s.opened) <= most || s.idle.Len() == 0 {
			s.mu.Unlock()
			return
		}
		f := s.idle.Front().Value.(*file)
		open := f.open
		s.mu.Unlock()
		s.checkName(f, open)
		var unused vfs.File
		s.mu.Lock()
		if f.idle != nil && f.open == open {
			unused = s.detach(f)
		}
		s.mu.Unlock()
		closeUnused(unused)
	}
}
