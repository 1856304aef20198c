package roster

import (
	"hash/crc32"
	"strings"
	"testing"
)

// lineageOf takes an entry from each letter, where T is a takeover.
func lineageOf(entries string) (l Lineage) {
	var sum uint32
	for i, entry := range []byte(entries) {
		if entry != 'T' {
			sum = crc32.Update(sum, crc32.IEEETable, []byte{entry})
		}
		l = l.After(uint64(i+1), entry == 'T', sum)
	}
	return l
}

func TestLineagesTellHistoriesApart(t *testing.T) {
	for _, c := range []struct {
		name, own, other string
		differs          bool
	}{
		{"behind", "TabTc", "TabTcdTe", false},
		{"behind, at a takeover", "TabT", "TabTcd", false},
		{"behind, before a takeover", "Tab", "TabTcd", false},
		{"has what the others forgot", "Tabc", "TabTde", true},
		{"has a reign that they forgot", "TabTc", "TabdTe", true},
		{"the same takeover, with other entries", "TabTc", "TabTde", true},
		{"many takeovers behind", "Tab", "Tab" + strings.Repeat("Tc", 2*maxReigns), false},
		{"parted after many takeovers", strings.Repeat("Tc", 2*maxReigns) + "d", strings.Repeat("Tc", 2*maxReigns+9), true},
	} {
		own, other := lineageOf(c.own), lineageOf(c.other)
		if got := own.Contradicts(other, uint64(len(c.own))); got != c.differs || len(other) > maxReigns {
			t.Errorf("%s: contradicts is %v, with %d reigns", c.name, got, len(other))
		}
	}
}
