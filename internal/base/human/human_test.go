package human

import "testing"

func TestParseBytes(t *testing.T) {
	for text, want := range map[string]int64{
		"4096": 4096, "512K": 512 << 10, "64MiB": 64 << 20, "64 mb": 64 << 20, "1GiB": 1 << 30,
		"": 0, "MiB": 0, "-1M": 0, "1.5M": 0, "64iB": 0, "9999999999T": 0,
	} {
		if got, err := ParseBytes(text); got != want || (err != nil) != (want == 0) {
			t.Errorf("ParseBytes(%q) = %d, %v; want %d", text, got, err, want)
		}
	}
}
