package ini

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"
)

const sample = `# Café
Log:   ; the log
   LogPrimaryFiles = 5   ; raised in May
   LogPath=C:\MQ\log;1#2\
   Empty=

; about channels
CHANNELS:
Empty:
Service:
	Name="a ; b"  # quoted
Service:
	Name=two words
`

func parse(t testing.TB, text string) *File {
	t.Helper()
	f, err := Parse("qm.ini", strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func inUTF16(text string, first, second int) string {
	var out []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		out = append(out, byte(unit>>first), byte(unit>>second))
	}
	return string(out)
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	want := []Setting{
		{"Log", "LogPrimaryFiles", "5", 3, 2}, {"Log", "LogPath", `C:\MQ\log;1#2\`, 4, 2}, {"Log", "Empty", "", 5, 2},
		{"Service", "Name", "a ; b", 11, 10}, {"Service", "Name", "two words", 13, 12},
	}
	crlf := strings.ReplaceAll(sample, "\n", "\r\n")
	for name, text := range map[string]string{
		"clean":            sample,
		"BOM and CRLF":     "\ufeff" + crlf,
		"CR":               strings.ReplaceAll(sample, "\n", "\r"),
		"UTF-16LE":         inUTF16("\ufeff"+crlf, 0, 8),
		"UTF-16BE":         inUTF16("\ufeff"+sample, 8, 0),
		"Latin-1 comments": strings.NewReplacer("é", "\xe9", "May", "M\xe4rz", "the log", "\xff", "quoted", "\x00").Replace(sample),
		"two files joined": strings.Replace(sample, "CHANNELS", "\ufeffCHANNELS", 1),
		"tabs":             strings.ReplaceAll(sample, "   ", "\t"),
		"no-break spaces":  strings.ReplaceAll(sample, "   ", "\u00a0"),
		"trailing blanks":  strings.ReplaceAll(sample, "\n", " \t\n"),
		"no final newline": strings.TrimSpace(sample),
		"DOS end of file":  crlf + "\x1a",
	} {
		if got := slices.Collect(parse(t, text).Settings()); !slices.Equal(got, want) {
			t.Errorf("%s: %v", name, got)
		}
	}
}

func TestLookupFindsTheLastInAnyCase(t *testing.T) {
	f := parse(t, sample)
	if s, ok := f.Lookup("SERVICE", "name"); !ok || s.Line != 13 {
		t.Errorf("found %v", s)
	}
	if s, ok := f.Lookup("Channels", "Name"); ok {
		t.Errorf("found %v", s)
	}
}

func TestFaultsNameTheirLine(t *testing.T) {
	for text, want := range map[string]string{
		"LogPath /a":                       "neither a stanza",
		"LogPath=/caf\xe9":                 "as UTF-8",
		"LogPath='/caf\xe9' # c":           "as UTF-8",
		"Cl\xe9=1":                         "as UTF-8",
		inUTF16("A=1", 0, 8):               "as UTF-8",
		"=3":                               "neither a stanza",
		"LogType: LINEAR":                  "text after the colon",
		"[Log]":                            `write "Log:"`,
		"A=\x1b[2J":                        "control character",
		"\x1b[2J":                          `"\x1b[2J"`,
		strings.Repeat("#", MaxLineSize+1): "longer than the limit",
	} {
		_, err := Parse("qm.ini", strings.NewReader("Log:\n"+text))
		if fault, ok := errors.AsType[*Error](err); !ok || !strings.HasPrefix(err.Error(), "qm.ini, line 2: ") || !strings.Contains(fault.Problem, want) {
			t.Errorf("%.20q gives %v", text, err)
		}
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return copy(p, strings.Repeat("#\n", len(p))), nil }

func TestAnEndlessFileIsRefused(t *testing.T) {
	if _, err := Parse("qm.ini", endless{}); err == nil || !strings.Contains(err.Error(), fmt.Sprint(MaxFileSize)) {
		t.Error(err)
	}
}

func TestSetKeepsCommentsAndLayout(t *testing.T) {
	want := strings.NewReplacer(
		"= 5 ", "= 12 ",
		"   Empty=\n", "   Empty=\"#1 \"\n   LogType=LINEAR\n",
		"CHANNELS:\n", "CHANNELS:\n   Max=1\n",
		"two words\n", "three\n\tModule=m\nListeners:\n   HTTP=:80\n",
	).Replace(sample)
	for _, end := range []string{"\n", "\r\n"} {
		f := parse(t, strings.ReplaceAll(sample, "\n", end))
		for _, s := range [][3]string{
			{"log", "logprimaryfiles", "12"}, {"Log", "Empty", "#1 "}, {"Log", "LogType", "LINEAR"}, {"Channels", "Max", "1"},
			{"Service", "Name", "three"}, {"Service", "Module", "m"}, {"Listeners", "HTTP", ":80"},
		} {
			if err := f.Set(s[0], s[1], s[2]); err != nil {
				t.Fatal(err)
			}
		}
		if got := string(f.Bytes()); got != strings.ReplaceAll(want, "\n", end) {
			t.Errorf("got\n%s\nwant\n%s", got, want)
		}
	}
}

func TestSetLeavesACommentThatIsNotText(t *testing.T) {
	f := parse(t, "# caf\xe9\nLog:\n A=1 # \xe9\n")
	if err := f.Set("Log", "A", "2"); err != nil || string(f.Bytes()) != "# caf\xe9\nLog:\n A=2 # \xe9\n" {
		t.Errorf("got %q, %v", f.Bytes(), err)
	}
}

func TestSetCannotAddALineOfItsOwn(t *testing.T) {
	f := parse(t, sample)
	for _, s := range [][3]string{{"Log", "LogPath", "/a\nLogType=LINEAR"}, {"Log", "A=1\nB", "2"}, {"X:\nLog", "A", "1"}} {
		if err := f.Set(s[0], s[1], s[2]); err == nil || string(f.Bytes()) != sample {
			t.Errorf("%q gives %v", s, err)
		}
	}
}

func FuzzParseAndSet(f *testing.F) {
	f.Add(sample, "Log", "LogPath", "/a ; b")
	f.Add("A=\"x\";y\nS:\nK= # 'c'", "S", "K", `"`)
	f.Add(inUTF16("\ufeffLog:\r\n", 0, 8), "New", "K", "")
	f.Fuzz(func(t *testing.T, text, stanza, key, value string) {
		file, err := Parse("qm.ini", strings.NewReader(text))
		if err != nil {
			return
		}
		before := len(slices.Collect(file.Settings()))
		set := file.Set(stanza, key, value) == nil
		again := parse(t, string(file.Bytes()))
		after := slices.Collect(again.Settings())
		if s, ok := again.Lookup(stanza, key); set && (!ok || s.Value != value) {
			t.Errorf("set %q, read %v", value, s)
		}
		if !slices.Equal(after, slices.Collect(file.Settings())) || len(after) < before || len(after) > before+1 {
			t.Errorf("%d settings became %v", before, after)
		}
	})
}
