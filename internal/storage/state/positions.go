package state

import (
	"cmp"
	"maps"
	"slices"

	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/record"
)

// Positions has the last position of each end of a channel. They go with their channel.
type Positions struct {
	// Room bounds what they can come to take in a manifest.
	Room int64

	byChannel map[object.ID]map[string]*record.Position
	guards    map[object.ID]*record.Position // by queue
}

// At returns nil for an end that has none.
func (ps *Positions) At(end record.End) *record.Position { return ps.byChannel[end.Channel][end.From] }

// Of returns those of a channel, by partner.
func (ps *Positions) Of(channel object.ID) []*record.Position {
	return slices.SortedFunc(maps.Values(ps.byChannel[channel]), func(a, b *record.Position) int { return cmp.Compare(a.From, b.From) })
}

// Guarding returns the position that has messages of the queue in doubt, or nil.
func (ps *Positions) Guarding(queue object.ID) *record.Position { return ps.guards[queue] }

func (ps *Positions) all() (all []*record.Position) {
	for _, channel := range slices.Sorted(maps.Keys(ps.byChannel)) {
		all = append(all, ps.Of(channel)...)
	}
	return all
}

func (ps *Positions) set(p *record.Position) {
	if ps.byChannel == nil {
		ps.byChannel, ps.guards = map[object.ID]map[string]*record.Position{}, map[object.ID]*record.Position{}
	}
	ends := ps.byChannel[p.Channel]
	if ends == nil {
		ends = map[string]*record.Position{}
		ps.byChannel[p.Channel] = ends
	} else if old := ends[p.From]; old != nil {
		ps.uncount(old)
	}
	ends[p.From], ps.Room = p, ps.Room+p.Room()
	if p.Guards() {
		ps.guards[p.Queue] = p
	}
}

func (ps *Positions) uncount(p *record.Position) {
	if ps.Room -= p.Room(); ps.guards[p.Queue] == p {
		delete(ps.guards, p.Queue)
	}
}

func (ps *Positions) forget(channel object.ID) {
	for _, p := range ps.byChannel[channel] {
		ps.uncount(p)
	}
	delete(ps.byChannel, channel)
}
