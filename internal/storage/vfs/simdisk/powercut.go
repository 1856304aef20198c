package simdisk

import (
	"encoding/binary"
	"maps"
	"math/rand/v2"
	"slices"
)

// outage decides what one power cut spares.
type outage struct {
	*rand.Rand
	survival float64 // the chance that an unsynced change reached the medium
	messy    bool    // writes may also be torn, reordered or garbled
}

// The extremes are drawn often, because long runs of luck are otherwise rare.
var outages = [...]outage{
	{survival: 0},
	{survival: 1},
	{survival: 0.5},
	{survival: 0.2, messy: true},
	{survival: 0.5, messy: true},
	{survival: 0.5, messy: true},
	{survival: 0.9, messy: true},
	{survival: 1, messy: true},
}

func (o outage) spares() bool { return o.Float64() < o.survival }

func (m *machine) losePower() {
	o := outages[m.random.IntN(len(outages))]
	o.Rand = m.random
	m.persistNames(func(nameChange) bool { return o.spares() })
	m.nameChanges = nil
	m.root.walk(func(n *node) {
		if n.isFolder() {
			n.entries = maps.Clone(n.durableEntries)
			return
		}
		o.settle(&n.durable, n.unsynced)
		n.cached, n.unsynced, n.claimed = n.durable.clone(), nil, roundUp(n.durable.size)
	})
}

// settle lets some of a file's unsynced changes reach the medium.
func (o outage) settle(medium *image, unsynced []change) {
	if o.messy && o.IntN(2) == 0 {
		o.reorder(unsynced)
	}
	for _, c := range unsynced {
		switch {
		case c.pages != nil:
			o.settleWrite(medium, c)
		case o.spares():
			medium.resize(c.end)
		}
	}
	medium.resize(medium.size) // what landed beyond a forgotten length is gone
}

// reorder shuffles writes, but never across a change of length.
func (o outage) reorder(changes []change) {
	for len(changes) > 0 {
		n := slices.IndexFunc(changes, func(c change) bool { return c.pages == nil })
		if n < 0 {
			n = len(changes)
		}
		o.Shuffle(n, func(i, j int) { changes[i], changes[j] = changes[j], changes[i] })
		changes = changes[min(n+1, len(changes)):]
	}
}

func (o outage) settleWrite(medium *image, c change) {
	first := c.start / pageSize
	land := func(from, to int64) {
		for from, to = max(from, c.start), min(to, c.end); from < to; {
			i, within := from/pageSize, from%pageSize
			n := min(to-from, pageSize-within)
			if p := c.pages[i-first]; n == pageSize {
				medium.setPage(i, p)
			} else {
				medium.put(p.bytes()[within:within+n], from)
			}
			from += n
		}
	}
	if !o.messy || o.IntN(2) == 0 {
		if o.spares() {
			land(c.start, c.end)
		}
		return
	}
	switch cut := (c.start + o.Int64N(c.end-c.start)) / sectorSize * sectorSize; o.IntN(4) {
	case 0:
		land(c.start, cut)
	case 1:
		land(cut, c.end)
	case 2: // any pages, and any sectors of one of them
		for at := first * pageSize; at < c.end; {
			step := int64(pageSize)
			if at/pageSize == cut/pageSize {
				step = sectorSize
			}
			if o.IntN(2) == 0 {
				land(at, at+step)
			}
			at += step
		}
	case 3:
		if o.spares() {
			land(c.start, c.end)
		}
		medium.setPage(cut/pageSize, o.garbage())
	}
}

func (o outage) garbage() *page {
	p := new(page)
	for i := 0; i < pageSize; i += 8 {
		binary.LittleEndian.PutUint64(p[i:], o.Uint64())
	}
	return p
}
