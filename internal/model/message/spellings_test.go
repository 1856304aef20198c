package message

import (
	"slices"
	"strings"
	"testing"
)

func TestWhichIDsAreTheSame(t *testing.T) {
	pad := func(digits string) string { return digits + strings.Repeat("0", 48-len(digits)) }
	full := strings.Repeat("ab", 24)
	for _, c := range []struct {
		a, b string
		same bool
	}{
		{"ID:" + full, binaryPrefix + full, true},
		{strings.ToUpper(full), barePrefix + full, true},
		{stringPrefix + "ID:" + full, full, true},
		{"abc", "ID:" + pad("616263"), true},
		{"é", binaryPrefix + pad("c3a9"), true},
		{strings.Repeat("a", 24), strings.Repeat("61", 24), true},
		{binaryPrefix + "CAFE", pad("cafe"), true},
		{binaryPrefix + "CAFE00", pad("cafe"), true},

		{binaryPrefix + "CAFE", binaryPrefix + "CAFE00", false},
		{binaryPrefix + "616263", "abc", false},
		{"abc\x00", pad("616263"), false},
		{"abc", "ABC", false},
		{"abc", "ID:abc", false},
		{"ID:cafe", binaryPrefix + "CAFE", false},
		{strings.Repeat("a", 25), strings.Repeat("61", 24), false},
		{binaryPrefix + "00", pad(""), false},
		{"", pad(""), false},
		{ulongPrefix + "1", pad("49443a414d51505f554c4f4e473a31"), false}, // that text, padded
		{full + "ab", binaryPrefix + full + "ab", false},
	} {
		for _, pair := range [][2]string{{c.a, c.b}, {c.b, c.a}} {
			if got := slices.Contains(SpellingsOf(pair[0]), CanonicalID(pair[1])); got != c.same {
				t.Errorf("%q finds %q: %v", pair[0], pair[1], got)
			}
		}
	}
}

func TestAnIDsKeyIsAmongItsSpellings(t *testing.T) {
	digits := strings.Repeat("AB", 24)
	for id, want := range map[string]string{
		"ID:aB" + digits[2:]: binaryPrefix + digits, digits: binaryPrefix + digits, binaryPrefix + digits: binaryPrefix + digits,
		"order-7": "order-7", binaryPrefix + "CAFE": binaryPrefix + "CAFE",
	} {
		if got := IDKey(id); got != want || !slices.Contains(SpellingsOf(id), got) {
			t.Errorf("the key of %q is %q", id, got)
		}
	}
}
