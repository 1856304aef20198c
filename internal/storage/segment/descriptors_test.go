package segment

import (
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/keelq/keelq/internal/storage/vfs"
)

type stalledOpens struct {
	vfs.FS
	opens  atomic.Int64
	resume chan struct{}
}

func (s *stalledOpens) OpenRead(name string) (vfs.File, error) {
	s.opens.Add(1)
	<-s.resume
	return s.FS.OpenRead(name)
}

func TestReadersOfAStalledDiskKeepToTheLimitOnOpenFiles(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit = 20
		disk, s, runs := manyFiles(t, 2*limit, limit)
		stalled := &stalledOpens{FS: disk, resume: make(chan struct{})}
		s.fs = stalled
		var readers sync.WaitGroup
		for i := range 3 * len(runs) {
			readers.Go(func() {
				if _, err := s.Page(&runs[i%len(runs)].ref, 0, Want{}); err != nil {
					t.Error(err)
				}
			})
		}
		if synctest.Wait(); stalled.opens.Load() != limit {
			t.Errorf("%d files were opened, want %d", stalled.opens.Load(), limit)
		}
		close(stalled.resume)
		readers.Wait()
	})
}
