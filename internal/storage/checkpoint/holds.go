package checkpoint

import (
	"slices"

	"github.com/keelq/keelq/internal/base/wire"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/state"
)

func hasHolds(m *Manifest) bool {
	return slices.ContainsFunc(m.Cut.Objects, func(oc state.ObjectCut) bool { return oc.Holds != nil })
}

// | queues: id, holds |
func appendHolds(b []byte, m *Manifest) []byte {
	queues := slices.DeleteFunc(m.Cut.ByID(), func(oc *state.ObjectCut) bool { return oc.Holds == nil })
	b = wire.AppendUvarints(b, uint64(len(queues)))
	for _, oc := range queues {
		b = oc.Holds.Append(wire.AppendUvarints(b, uint64(oc.Def.ID)))
	}
	return b
}

func readHolds(r *wire.Reader, m *Manifest) {
	holds := map[object.ID]*state.Holds{}
	for range r.Count(4) {
		queue := object.ID(r.Uvarint())
		holds[queue] = state.ReadHolds(r)
	}
	for i := range m.Cut.Objects {
		m.Cut.Objects[i].Holds = holds[m.Cut.Objects[i].Def.ID]
	}
}
