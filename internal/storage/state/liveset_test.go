package state

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/keelq/keelq/internal/base/wire"
)

func TestLiveSetAgreesWithAMap(t *testing.T) {
	for seed := range uint64(30) {
		rng := rand.New(rand.NewPCG(seed, 0))
		var set liveSet
		free := map[uint64]bool{}
		var last uint64
		for range 3000 {
			seq := rng.Uint64N(last + 2)
			isFree, isLive := free[seq]
			switch rng.IntN(5) {
			case 0, 1:
				last += 1 + rng.Uint64N(1+seed*seed/8)*uint64(rng.IntN(2))
				set.add(last)
				free[last] = true
			case 2:
				if c := set.at(seq); (c != nil) != isLive {
					t.Fatalf("seed %d: %d is live: %v", seed, seq, !isLive)
				} else if isLive {
					c.free ^= bit(seq)
					free[seq] = !isFree
				}
			case 3:
				if wasLive, wasFree := set.remove(seq); wasLive != isLive || wasFree != isFree {
					t.Fatalf("seed %d: removing %d gave %v, %v", seed, seq, wasLive, wasFree)
				}
				delete(free, seq)
			default:
				want := seq
				for want <= last && !free[want] {
					want++
				}
				if got, ok := set.next(seq, true); ok != (want <= last) || ok && got != want {
					t.Fatalf("seed %d: after %d comes %d, not %d", seed, seq, want, got)
				}
			}
		}
		r := wire.NewReader(set.freeze().Append(nil))
		frozen := ReadFrozen(&r)
		thawed := frozen.thaw()
		var members []uint64
		for seq, ok := thawed.next(0, true); ok && frozen.Has(seq); seq, ok = thawed.next(seq+1, true) {
			members = append(members, seq)
		}
		if r.End() != nil || frozen.Len() != uint64(len(free)) || !slices.Equal(members, slices.Sorted(maps.Keys(free))) {
			t.Fatalf("seed %d: the stored set differs", seed)
		}
	}
}

func TestAQueueUsedInOrderIsStoredInAFewBytes(t *testing.T) {
	var set liveSet
	for seq := uint64(1); seq <= 1_000_000; seq++ {
		if set.add(seq); seq <= 1000 {
			set.remove(seq)
		}
	}
	if size := len(set.freeze().Append(nil)); size > 40 {
		t.Errorf("%d bytes", size)
	}
}
