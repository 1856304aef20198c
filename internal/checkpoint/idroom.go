package checkpoint

import (
	"sync"

	"github.com/keelq/keelq/internal/state"
)

// idHeadroom is about how many ids can join the duplicate windows between two checkpoints.
const idHeadroom = 64 << 10

// idRoom is the part of the manifest's files that is claimed for the ids of duplicate
// windows. Puts wait for it, so that a manifest fits even when the disk is full.
type idRoom struct {
	mu           sync.Mutex
	wanted, fits int64
	refused      bool // the files could not grow to hold wanted
}

// RoomForIDs reports whether a manifest with that many ids can be written with no
// free disk. If not, the next Publish claims the room; refused says that the last
// one tried in vain. Any goroutine may call it.
func (s *Store) RoomForIDs(n int64) (fits, refused bool) {
	r := &s.copies.ids
	r.mu.Lock()
	defer r.mu.Unlock()
	if n <= r.fits {
		return true, false
	}
	r.wanted = max(r.wanted, n)
	return false, r.refused
}

// plan returns how many ids must fit after this cut, and how many it is wise to
// make room for.
func (r *idRoom) plan(cut *state.Cut) (needed, wise int64) {
	var held, spare int64
	for i := range cut.Objects {
		if oc := &cut.Objects[i]; oc.Def.Attrs["DUPWINDOW"] != "" {
			n := int64(oc.IDs.Len())
			held, spare = held+n, spare+oc.Def.Int("DUPIDS")-n
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	needed, r.wanted = r.wanted, 0
	return needed, max(needed, held) + min(spare, idHeadroom)
}

// settle takes the bytes that the smaller file has for ids.
func (r *idRoom) settle(bytes, needed int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.fits = bytes / int64(state.IDSize)
	r.refused = r.fits < needed
}
