package segment

import (
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/keelq/keelq/internal/storage/vfs"
)

// A file is stray if it is open, and someone has deleted or replaced it. Its
// descriptor may then be the only way to its messages, and is never closed to make room.

// Strays checks the names of the open files, and returns the paths of those that are stray.
func (s *Store) Strays() map[FileID]string { return s.findStrays(func(*file) bool { return true }) }

// IsStray checks the name of one file.
func (s *Store) IsStray(path string) bool {
	return len(s.findStrays(func(f *file) bool { return f.path == path })) > 0
}

func (s *Store) findStrays(among func(*file) bool) map[FileID]string {
	var sources []source
	s.mu.Lock()
	for f := range s.opened {
		if among(f) && !f.forgotten.Load() {
			sources = append(sources, source{file: f, open: f.open})
		}
	}
	s.mu.Unlock()
	strays := map[FileID]string{}
	for _, src := range sources {
		if s.checkName(src.file, src.open) {
			strays[src.file.id] = src.file.path
		}
	}
	return strays
}

// checkName reports whether f is stray. Its descriptor, open, may be closed meanwhile.
func (s *Store) checkName(f *file, open vfs.File) (stray bool) {
	named, err := open.HasName(f.path)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil && !named && f.open == open {
		f.stray = true
		s.leaveIdle(f)
	}
	return f.stray
}

// PutBack makes a stray file durable under its path again, and reports whether that took
// a copy. A file that has taken its place stays if no more of the live runs are bad in it.
// Nobody may write or remove the file meanwhile.
func (s *Store) PutBack(id FileID, live []Ref) (copied bool, err error) {
	src, err := s.acquire(&Ref{File: id})
	if err != nil {
		return false, err
	}
	defer s.release(src)
	path := src.file.path
	rival, err := s.fs.Open(path)
	if copied = errors.Is(err, fs.ErrNotExist); err == nil {
		bad := countBad(src.file, rival, live)
		copied = bad > 0 && bad > countBad(src.file, src.open, live)
		err = errors.Join(rival.Sync(), rival.Close(), s.fs.SyncDir(filepath.Dir(path)))
	}
	if copied {
		err = vfs.WriteAgain(s.fs, src.open, path)
	}
	if err != nil {
		return false, err
	}
	s.mu.Lock()
	s.forget(id) // it has a reader, and so nothing to close
	s.files[id] = &file{id: id, path: path}
	s.mu.Unlock()
	// Open again, since what deleted it once may do so twice.
	if again, err := s.acquire(src.ref); err == nil {
		s.release(again)
	}
	return copied, nil
}

func countBad(f *file, open vfs.File, runs []Ref) (bad int) {
	for i := range runs {
		if (source{&runs[i], f, open}).verifyAll() != nil {
			bad++
		}
	}
	return bad
}

// Path is where a file is, or empty if it is not registered.
func (s *Store) Path(id FileID) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if f := s.files[id]; f != nil {
		return f.path
	}
	return ""
}
