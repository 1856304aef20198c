package textfile

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"unicode/utf16"
	"unicode/utf8"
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
	"UTF-16LE":     func(s string) string { return wide(binary.LittleEndian, s) },
	"UTF-16BE":     func(s string) string { return wide(binary.BigEndian, s) },
	"UTF-16LE BOM": func(s string) string { return wide(binary.LittleEndian, "\uFEFF"+s) },
	"UTF-16BE BOM": func(s string) string { return wide(binary.BigEndian, "\uFEFF"+s) },
}

func TestEveryEncodingAndLineEndGivesTheSameText(t *testing.T) {
	for _, want := range []string{"", "a", "\n", "\n\nx\n", "* café 😀\n\nDEF QL(A)", strings.Repeat("é", 9000) + "\n"} {
		for name, encode := range encodings {
			for _, end := range []string{"\n", "\r\n", "\r"} {
				saved := encode(strings.ReplaceAll(want, "\n", end))
				if !strings.Contains(name, "BOM") || want != "" {
					if err := iotest.TestReader(NewReader(strings.NewReader(saved)), []byte(want)); err != nil {
						t.Errorf("%s, %q: %.200v", name, end, err)
					}
				}
				got, err := io.ReadAll(NewReader(iotest.OneByteReader(strings.NewReader(saved))))
				if err != nil || string(got) != want {
					t.Errorf("%s, %q: got %.40q, %v; want %.40q", name, end, got, err, want)
				}
			}
		}
	}
}

func TestOddBytes(t *testing.T) {
	for in, want := range map[string]string{
		"caf\xe9\nna\xefve \xc3\xa9\xe9": "café\nnaïve éé",
		"a\n\uFEFFb\uFEFF":               "a\nb\uFEFF",
		"a\x00\x00\xd8b\x00":             "a\uFFFDb",
		"a\x00b":                         "a\uFFFD",
	} {
		if got, err := io.ReadAll(NewReader(strings.NewReader(in))); err != nil || string(got) != want {
			t.Errorf("%q: got %q, %v; want %q", in, got, err, want)
		}
	}
}

func TestALineArrivesWithoutTheNext(t *testing.T) {
	for _, line := range []string{"\n", "\r", "a\r", "\xe9\n", "a\x00\n\x00"} {
		synctest.Test(t, func(t *testing.T) {
			pr, pw := io.Pipe()
			go func() { _, _ = pw.Write([]byte(line)) }()
			if _, err := bufio.NewReader(NewReader(pr)).ReadString('\n'); err != nil {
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
		got, err := io.ReadAll(NewReader(bytes.NewReader(in)))
		if err != nil || !utf8.Valid(got) || bytes.ContainsRune(got, '\r') {
			t.Errorf("got %q, %v", got, err)
		}
	})
}
