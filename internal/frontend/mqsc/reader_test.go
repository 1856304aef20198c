package mqsc

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"unicode/utf16"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/object"
)

func readAll(t *testing.T, script string) (commands []Command) {
	t.Helper()
	r := reader{source: linesOf(strings.NewReader(script)), echo: func(string, bool) {}}
	for {
		c, err := r.next()
		if errors.Is(err, io.EOF) {
			return commands
		}
		if err != nil {
			t.Fatal(err)
		}
		commands = append(commands, c)
	}
}

func runScript(exec Executor, script string, o Options) (output string, exitCode int) {
	var out strings.Builder
	o.QMgr = "QM1"
	exitCode = Run(context.Background(), strings.NewReader(script), &out, exec, o)
	return out.String(), exitCode
}

func TestLinesJoin(t *testing.T) {
	long := strings.Repeat("x", MaxCommandBytes+1)
	for name, c := range map[string]struct {
		script string
		want   []string // "!" for a command that the reader refuses
	}{
		"plus skips blanks":       {"DEF QL(A) MAX+  \n   DEPTH(1)", []string{"DEF QL(A) MAXDEPTH(1)"}},
		"minus keeps blanks":      {"DESCR('a-\n  b')", []string{"DESCR('a  b')"}},
		"comments inside":         {"A +\n* no +\n\n \t\nB\nC", []string{"A B", "C"}},
		"comment never continues": {"* no +\nA", []string{"A"}},
		"semicolon closes":        {"A +\n;\nB", []string{"A ;", "B"}},
		"semicolon in quotes":     {"A('x+\n;+\n')", []string{"A('x;')"}},
		"input ends early":        {"DELETE QL(A) +\n", []string{"!"}},
		"long line":               {long + "\nA", []string{"!", "A"}},
		"long last line":          {long, []string{"!"}},
		"long continued line":     {long + " + \nDELETE QL(A)\nB", []string{"!", "B"}},
		"long command":            {strings.Repeat("xxxxxxx +\n", MaxCommandBytes/8) + "DELETE QL(A)\nB", []string{"!", "B"}},
		"long comment":            {"*" + long + "\nA", []string{"A"}},
	} {
		var got []string
		for _, command := range readAll(t, c.script) {
			if command.Fault != "" {
				command.Text = "!"
			}
			got = append(got, command.Text)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %.60q, want %q", name, got, c.want)
		}
	}
}

func TestLongLineIsRefusedBeforeItEnds(t *testing.T) {
	in := io.MultiReader(strings.NewReader(strings.Repeat("x", 2*MaxCommandBytes)), iotest.ErrReader(errors.New("read too far")))
	r := reader{source: linesOf(in), echo: func(string, bool) {}}
	if c, err := r.next(); err != nil || c.Fault == "" {
		t.Errorf("got fault %q, error %v", c.Fault, err)
	}
}

func TestScriptsAsPeopleSaveThem(t *testing.T) {
	const script = "* café\nDEFINE QLOCAL('été') +\n\tDESCR('naïve')\nDISPLAY QLOCAL('été') DESCR\n"
	crlf := strings.ReplaceAll(script, "\n", "\r\n")
	var wide []byte
	for _, unit := range utf16.Encode([]rune("\uFEFF" + crlf)) {
		wide = binary.LittleEndian.AppendUint16(wide, unit)
	}
	want, code := runScript(start(t).exec, script, Options{})
	if code != ExitOK || !strings.Contains(want, "DESCR(naïve)") {
		t.Fatalf("exit code %d:\n%s", code, want)
	}
	for name, saved := range map[string]string{
		"BOM and CRLF": "\uFEFF" + crlf, "UTF-16": string(wide), "CR": strings.ReplaceAll(script, "\n", "\r"), "no final newline": strings.TrimSpace(script),
	} {
		if got, _ := runScript(start(t).exec, saved, Options{}); got != want {
			t.Errorf("%s gives\n%s", name, got)
		}
	}
}

func TestBytesThatAreNotText(t *testing.T) {
	q := start(t)
	out, code := runScript(q.exec, "* caf\xe9\nDEFINE QLOCAL(A) +\n* \x00\xff\n DESCR('\uFFFD'); * caf\xe9\n\uFEFFDISPLAY QLOCAL(A) DESCR\n", Options{NoEcho: true})
	if code != ExitOK || !strings.Contains(out, "DESCR(\uFFFD)") {
		t.Errorf("in comments, exit code %d:\n%s", code, out)
	}
	for script, where := range map[string]string{
		"DEFINE QLOCAL(B) +\n DESCR('a;caf\xe9') +\n REPLACE\n": "line 2, column 14",
		"DEFINE QLOCAL(caf\xe9)":                                "line 1, column 18",
		"E\x00N\x00D\x00":                                       "line 1, column 2",
		"\xff\xfeA\x00\x00\xd8B\x00":                            "line 1, column 2",
	} {
		out, code := runScript(func(context.Context, Command) (Result, error) {
			t.Errorf("%q was run", script)
			return Result{}, nil
		}, script, Options{})
		if code != ExitFailed || !strings.Contains(out, where) || !strings.Contains(out, "as UTF-8") {
			t.Errorf("%q: exit code %d:\n%s", script, code, out)
		}
	}
}

func TestRunStopsWhenTheQueueManagerHasGone(t *testing.T) {
	calls := 0
	out, code := runScript(func(context.Context, Command) (Result, error) {
		calls++
		return Result{}, reason.QMgrNotAvailable.Errorf("QM1 is not running")
	}, "PING QMGR\nPING QMGR\n", Options{})
	if code != ExitNotRun || calls != 1 || !strings.Contains(out, "AMQ8146E") || strings.Contains(out, "All valid") {
		t.Errorf("exit code %d after %d calls:\n%s", code, calls, out)
	}
}

func TestInterruptEndsARunThatWaitsForInput(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in, keyboard := io.Pipe()
		defer keyboard.Close()
		ctx, interrupt := context.WithCancel(t.Context())
		var out strings.Builder
		code := make(chan int)
		go func() { code <- Run(ctx, in, &out, nil, Options{VerifyOnly: true}) }()
		if _, err := io.WriteString(keyboard, "PING\n"); err != nil {
			t.Fatal(err)
		}
		synctest.Wait()
		if !strings.Contains(out.String(), "AMQ8405I") {
			t.Errorf("no answer before the next line:\n%s", &out)
		}
		interrupt()
		if got := <-code; got != ExitNotRun {
			t.Errorf("exit code %d", got)
		}
	})
}

func FuzzScript(f *testing.F) {
	for _, seed := range []string{
		"DEF QL('a''b') DESCR(E'\\n') +\n* c\n NOSHARE,REPLACE;\n", "dis q(a*) where(curdepth gt 0) all", "ALTER QMGR -\nCHLAUTH (ENABLED)",
		"help def ql maxdepth", "DEFINE ?", "SET AUTHREC AUTHADD(GET, PUT)", "\xff\xfeD\x00", "DEFINE QL(", ";", "+\n+\n\x1b",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, script string) {
		out, code := runScript(nil, script, Options{VerifyOnly: true})
		if code != ExitOK && code != ExitFailed {
			t.Errorf("exit code %d", code)
		}
		if !object.Printable(strings.ReplaceAll(out, "\n", "")) {
			t.Errorf("the output is not plain text: %q", out)
		}
		if start, _ := Complete(t.Context(), verify, strings.ToValidUTF8(script, "")); start > len(script) {
			t.Errorf("completion starts at %d", start)
		}
	})
}

func FuzzQuote(f *testing.F) {
	for _, seed := range hostileTexts {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		commands := readAll(t, "A("+quote(text)+")\n")
		if len(commands) != 1 {
			t.Fatalf("%q became %d commands", text, len(commands))
		}
		terms, err := lex(commands[0].Text)
		if err != nil || len(terms) != 1 || len(terms[0].values) != 1 || terms[0].values[0].meant() != text {
			t.Errorf("%q came back as %+v, %v", text, terms, err)
		}
	})
}
