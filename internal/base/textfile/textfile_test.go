package textfile

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"unicode/utf16"
)

func wide(order binary.AppendByteOrder, s string) string {
	var b []byte
	for _, unit := range utf16.Encode([]rune(s)) {
		b = order.AppendUint16(b, unit)
	}
	return string(b)
}

var encodings = map[string]func(string) string{
	"UTF-8":        func(s string) string { return s },
	"UTF-8 BOM":    func(s string) string { return "\uFEFF" + s },
	"UTF-16LE BOM": func(s string) string { return wide(binary.LittleEndian, "\uFEFF"+s) },
	"UTF-16BE BOM": func(s string) string { return wide(binary.BigEndian, "\uFEFF"+s) },
}

func TestEveryEncodingAndLineEndGivesTheSameText(t *testing.T) {
	for _, want := range []string{"", "a", "\n", "\n\nx\n", "* café 😀\n\nDEF QL(A)", strings.Repeat("é😀", 3000) + "\n"} {
		for name, encode := range encodings {
			for _, end := range []string{"\n", "\r\n", "\r"} {
				saved := encode(strings.ReplaceAll(want, "\n", end))
				if err := iotest.TestReader(WithLF(NewReader(strings.NewReader(saved))), []byte(want)); err != nil {
					t.Errorf("%s, %q: %.200v", name, end, err)
				}
				r := NewReader(iotest.OneByteReader(strings.NewReader(saved)))
				if got, err := io.ReadAll(WithLF(r)); err != nil || string(got) != want || r.Marked() != (name != "UTF-8") {
					t.Errorf("%s, %q: got %.40q, marked %v, %v; want %.40q", name, end, got, r.Marked(), err, want)
				}
			}
		}
	}
}

func TestWhatIsNotTextIsFound(t *testing.T) {
	for in, want := range map[string]int{
		"é\uFFFD":                    -1,
		"\uFEFFé\uFFFD":              -1,
		"caf\xe9":                    3,
		"\uFEFFcaf\xe9":              3,
		"a\x00b\x00":                 1,
		"\xff\xfea\x00\x00\xd8b\x00": 1,
		"\xfe\xff\x00a\x00":          1,
	} {
		if got, err := io.ReadAll(NewReader(strings.NewReader(in))); err != nil || IndexNotText(string(got)) != want {
			t.Errorf("%q gives %q, %v; want a fault at %d", in, got, err, want)
		}
	}
}

func TestJSONLosesNoCharacter(t *testing.T) {
	for text, whole := range map[string]bool{
		`"\ud83d\ude00\ufffd"`: true, `"\\ud83d"`: true, `"\u12`: true, `\`: true,
		`"\ud83d"`: false, `"\uDE00\uD83D"`: false, `"\\\udce9"`: false, `"\ud83d\ude00\ude00"`: false, `"\ud83d \ude00"`: false,
	} {
		if err := CheckEscapes([]byte(text)); (err == nil) != whole {
			t.Errorf("%s gives %v", text, err)
		}
	}
	for text, want := range map[string]bool{"caf\xe9": true, "\uFFFD": false, `\ufffd`: false} {
		if marshaled, err := json.Marshal(text); err != nil || WasReplaced(marshaled) != want {
			t.Errorf("%q gives %s, %v", text, marshaled, err)
		}
	}
}

func TestALineArrivesWithoutTheNext(t *testing.T) {
	for _, line := range []string{"\n", "\r", "a\r", "\xe9\n", "\xff\xfe\n\x00"} {
		synctest.Test(t, func(t *testing.T) {
			pr, pw := io.Pipe()
			go func() { _, _ = pw.Write([]byte(line)) }()
			if _, err := bufio.NewReader(WithLF(NewReader(pr))).ReadString('\n'); err != nil {
				t.Errorf("%q: %v", line, err)
			}
		})
	}
}

func TestReadErrorFollowsTheTextBeforeIt(t *testing.T) {
	broken := errors.New("broken")
	got, err := io.ReadAll(NewReader(io.MultiReader(strings.NewReader("a\nb"), iotest.ErrReader(broken))))
	if string(got) != "a\nb" || !errors.Is(err, broken) {
		t.Errorf("got %q, %v", got, err)
	}
}

func FuzzReader(f *testing.F) {
	for _, encode := range encodings {
		f.Add([]byte(encode("\r\né😀\r")))
	}
	f.Fuzz(func(t *testing.T, in []byte) {
		r := NewReader(bytes.NewReader(in))
		got, err := io.ReadAll(r)
		replaced := bytes.Count(got, []byte(replacement)) > bytes.Count(in, []byte(replacement))
		if err != nil || replaced || !r.Marked() && !bytes.Equal(got, in) {
			t.Errorf("got %q, %v", got, err)
		}
	})
}
