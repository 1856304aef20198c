package checkpoint

import "github.com/keelq/keelq/internal/base/invariant"

// checkRecordable panics unless a restart could use the manifest that is about to be written.
func (s *Store) checkRecordable(m *Manifest) {
	if last := s.published.Cut; last != nil {
		invariant.Check(last.Index <= m.Cut.Index, "a manifest of entry %d follows one of entry %d", m.Cut.Index, last.Index)
	}
	for run := range m.Cut.Runs {
		f, known := s.files[run.Ref.File]
		invariant.Check(known && f.ID <= m.lastFile && run.Ref.Offset+run.Ref.Length <= f.Size, "run %+v is not within its file, %+v", run.Ref, f)
	}
}

// checkReadable parses a copy, which also proves that its runs have all its live messages.
func checkReadable(b []byte) {
	_, err := ParseManifest(b)
	invariant.Check(err == nil, "the manifest could not be read back: %v", err)
}

// checkRemovable panics if a manifest on disk may name the file.
func (s *Store) checkRemovable(f File) {
	invariant.Check(!s.inDoubt, "%s is removed while a manifest is in doubt", f.Path)
	for _, named := range s.published.Files {
		invariant.Check(named.ID != f.ID, "%s is removed, and the manifest names it", f.Path)
	}
}
