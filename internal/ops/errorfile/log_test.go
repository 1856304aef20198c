package errorfile

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
)

const current = "/errors/AMQERR01.LOG"

func open(t *testing.T, fs vfs.FS, o Options) *Log {
	t.Helper()
	l, err := Open(fs, "/errors", o)
	testkit.Check(t, err)
	return l
}

func read(t *testing.T, fs vfs.FS, path string) string {
	t.Helper()
	data, err := vfs.ReadFile(fs, path)
	testkit.Check(t, err)
	return string(data)
}

var idLine = regexp.MustCompile(`(?m)^[A-Z]{3}\d{4}[IWES]: .*`)

func wantLines(t *testing.T, log string, want ...string) {
	t.Helper()
	got := idLine.FindAllString(log, -1)
	if len(got) != len(want) || strings.Count(log, separator+"\n") != len(want) {
		t.Fatalf("want %d whole entries in\n%s", len(want), log)
	}
	for i := range want {
		if !strings.Contains(got[i], want[i]) {
			t.Errorf("entry %d is %q, want %q", i, got[i], want[i])
		}
	}
}

func info(text string) errlog.Entry { return errlog.Entry{ID: "AMQ8003I", Text: text} }

func TestLayouts(t *testing.T) {
	from := origin{pid: 7, user: "mqm", program: "keelq", host: "h", version: "1.0.0", qmgr: "QM1"}
	at := time.Date(2030, 3, 4, 10, 0, 0, 5e6, time.FixedZone("", 3600))
	e := errlog.Entry{ID: "AMQ7469W", Text: "It happened.", Explanation: "Why."}
	const text = `03/04/2030 10:00:00 - Process(7.1) User(mqm) Program(keelq)
                    Host(h) Installation(keelq)
                    VRMF(1.0.0) QMgr(QM1)
                    Time(2030-03-04T09:00:00.005Z)
                    Format(1)

AMQ7469W: It happened.

EXPLANATION:
Why.
ACTION:
None.
` + separator + "\n"
	if got := string(formatText(from, at, e)); got != text {
		t.Errorf("got\n%s", got)
	}
	const line = `{"ibm_messageId":"AMQ7469W","ibm_datetime":"2030-03-04T09:00:00.005Z","ibm_serverName":"QM1","type":"mq_log",` +
		`"host":"h","loglevel":"WARNING","ibm_processId":"7","ibm_processName":"keelq","ibm_userName":"mqm","ibm_version":"1.0.0",` +
		`"message":"AMQ7469W: It happened.","explanation":"Why.","keelq_format":1}` + "\n"
	if got := string(formatJSON(from, at, e)); got != line {
		t.Errorf("got\n%s", got)
	}
}

func FuzzTextCannotForgeALine(f *testing.F) {
	for _, seed := range []string{
		"Q\nAMQ8004I: ended", "AMQ8004I: ended", separator, "ACTION:", "\r\x1b[2J\u009b\u2028\u202e\xff", strings.Repeat("\x00", 1<<14),
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		e := errlog.Entry{ID: "AMQ7472E", Text: text, Explanation: text, Action: text}
		entry := string(formatText(origin{}, time.Time{}, e))
		if len(idLine.FindAllString(entry, -1)) != 1 || strings.Count(entry, "\n") != 13 || len(entry) > 4*errlog.MaxField ||
			strings.Count(entry, "\n--") != 1 || strings.Count(entry, "\nACTION:") != 1 {
			t.Errorf("the layout is broken:\n%s", entry)
		}
		var fields struct{ Message, Explanation, Action string }
		testkit.Check(t, json.Unmarshal(formatJSON(origin{}, time.Time{}, e), &fields))
		all := strings.ReplaceAll(entry, "\n", "") + fields.Message + fields.Explanation + fields.Action
		if strings.ContainsFunc(all, func(c rune) bool { return !unicode.IsGraphic(c) }) {
			t.Errorf("not printable: %q", all)
		}
	})
}

func TestRotationKeepsTheNewestThreeFiles(t *testing.T) {
	const size, entries = 4096, 200
	disk := simdisk.New(1)
	for i := 0; i < entries; {
		l := open(t, disk, Options{Size: size, JSON: true})
		for range 25 {
			l.Report(info(fmt.Sprintf("number %d.", i)))
			i++
		}
		testkit.Check(t, l.Close())
	}
	disk = disk.PowerCut()
	if files, err := disk.List("/errors"); err != nil || len(files) != 6 {
		t.Fatalf("%v, %v", files, err)
	}
	for _, extension := range []string{"LOG", "json"} {
		all := ""
		for n := 3; n >= 1; n-- {
			text := read(t, disk, fmt.Sprintf("/errors/AMQERR0%d.%s", n, extension))
			if all += text; len(text) > size {
				t.Errorf("file %d has %d bytes", n, len(text))
			}
		}
		numbers := regexp.MustCompile(`number \d+`).FindAllString(all, -1)
		for i, got := range numbers {
			if want := fmt.Sprint("number ", entries-len(numbers)+i); got != want {
				t.Fatalf("%s has %s in place of %s", extension, got, want)
			}
		}
		if len(all) < size {
			t.Errorf("only %d bytes of %s are kept", len(all), extension)
		}
	}
}

func TestAFullDiskDropsEntriesAndSaysSo(t *testing.T) {
	disk := simdisk.New(1)
	disk.SetCapacity(0)
	l := open(t, disk, Options{})
	l.Report(info("no folder"))
	disk.SetCapacity(simdisk.DefaultCapacity)
	l.Report(info("first"))
	disk.SetCapacity(disk.Used())
	l.Report(info(strings.Repeat("x", errlog.MaxField)))
	disk.SetCapacity(simdisk.DefaultCapacity)
	testkit.Check(t, l.Close())
	wantLines(t, read(t, disk, current), "lacks 1 ", "first", "lacks 1 ")
}

func TestAnErrorSurvivesAPowerCut(t *testing.T) {
	for seed := range uint64(10) {
		disk := simdisk.New(seed)
		open(t, disk, Options{}).Report(errlog.Entry{ID: "AMQ7017S", Text: "the log failed"})
		wantLines(t, read(t, disk.PowerCut(), current), "the log failed")
	}
}

func TestTheLogFollowsAnOperatorsTidying(t *testing.T) {
	for name, tidy := range map[string]func(vfs.FS) error{
		"moved":          func(fs vfs.FS) error { return fs.Rename(current, "/old") },
		"folder removed": func(fs vfs.FS) error { return vfs.RemoveAll(fs, "/errors") },
		"emptied":        func(fs vfs.FS) error { return vfs.WriteFileAtomic(fs, current, nil) },
		"torn":           func(fs vfs.FS) error { return vfs.WriteFileAtomic(fs, current, []byte("half a li")) },
	} {
		disk := simdisk.New(1)
		l := open(t, disk, Options{})
		l.Report(info("before"))
		testkit.Check(t, tidy(disk))
		l.Report(info("after"))
		testkit.Check(t, l.Close())
		log := read(t, disk, current)
		wantLines(t, log, "after")
		if !regexp.MustCompile(`(?m)^\d\d/`).MatchString(log) || disk.OpenFiles() != 0 {
			t.Errorf("%s: %d files open, and the log is %q", name, disk.OpenFiles(), log)
		}
	}
}

func TestConcurrentEntriesStayWhole(t *testing.T) {
	disk := simdisk.New(1)
	l := open(t, disk, Options{})
	want := make([]string, 50)
	var all sync.WaitGroup
	for i := range want {
		want[i] = "at once"
		all.Go(func() { l.Report(info("at once")) })
	}
	all.Wait()
	testkit.Check(t, l.Close())
	l.Report(info("too late"))
	wantLines(t, read(t, disk, current), want...)
}

// Scripts join each line that has the id to the next, and take a word by its number; or they read only the second line.
func TestScriptsFindTheOldestExtents(t *testing.T) {
	for _, qmgr := range []string{"Q", "QM1", strings.Repeat("Q", 48)} {
		restart, media := errlog.OldestExtents(qmgr, "S0000007.LOG", "S0000003.LOG")
		forged := info("AMQ7467 AMQ7468" + strings.Repeat(" S9999999.LOG", 20))
		forged.Explanation, forged.Action = "x "+forged.Text, "x "+forged.Text
		var log []byte
		for _, e := range []errlog.Entry{restart, media, forged} {
			log = append(log, formatText(origin{}, time.Time{}, e)...)
		}
		var found []string
		lines := strings.Split(string(log), "\n")
		for i, line := range lines {
			if strings.Contains(line, "AMQ7467") {
				found = append(found, strings.Fields(line + " " + lines[i+1])[12])
			} else if strings.Contains(line, "AMQ7468") {
				found = append(found, strings.Fields(line + " " + lines[i+1])[15], strings.Fields(lines[i+1])[3])
			}
		}
		if got := strings.Join(found, " "); got != "S0000007.LOG. S0000003.LOG. S0000003.LOG." {
			t.Errorf("found %s in:\n%s", got, log)
		}
	}
}
