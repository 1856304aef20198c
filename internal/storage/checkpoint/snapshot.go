package checkpoint

import (
	"bytes"
	"sync"

	"github.com/keelq/keelq/internal/storage/segment"
)

// Snapshot is a published manifest whose files stay in place until Release.
type Snapshot struct {
	Manifest []byte // as in one of its copies
	// Release lets later checkpoints remove the files. Any goroutine may call it.
	Release func()
}

// pins counts the snapshots that need each file.
type pins struct {
	mu     sync.Mutex
	counts map[segment.FileID]int
}

func (p *pins) add(files []File, n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.counts == nil {
		p.counts = map[segment.FileID]int{}
	}
	for _, f := range files {
		if p.counts[f.ID] += n; p.counts[f.ID] == 0 {
			delete(p.counts, f.ID)
		}
	}
}

func (p *pins) has(id segment.FileID) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.counts[id] > 0
}

// Snapshot pins the manifest that was published last.
func (s *Store) Snapshot() *Snapshot {
	files := s.published.Files
	s.pins.add(files, 1)
	return &Snapshot{Manifest: s.published.Bytes(), Release: sync.OnceFunc(func() { s.pins.add(files, -1) })}
}

// Parts lists what a data folder holds of messages, by name: its folder of queue
// files, its reserve, and the copies of the manifest.
func Parts() (queues, reserve string, manifests [2]string) {
	var c copies
	return queuesFolder, reserveName, [2]string{c.path(0), c.path(1)}
}

// Published returns the manifest that was published last, as it was stored.
func (s *Store) Published() Manifest { return s.published }

// Bytes is the manifest as the contents of one copy.
func (m *Manifest) Bytes() []byte {
	b, _ := encodeCopy(m, 1, 1)
	return b
}

// ParseManifest reads the contents of one copy.
func ParseManifest(b []byte) (*Manifest, error) {
	m, _, err := parseCopy(bytes.NewReader(b), int64(len(b)))
	return m, err
}
