package home

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/base/ini"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/storage/wal"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/repo"
)

func load(t testing.TB, text string) (*QMgr, error) {
	t.Helper()
	h, disk := simulated(1)
	write(t, disk, h.iniPath("QM1"), text)
	return h.Load("QM1")
}

func TestEverySettingIsWrittenAndRead(t *testing.T) {
	want := Settings{
		LogType: Linear, LogManagement: Archive, LogPrimaryFiles: 4, LogSecondaryFiles: 5, LogFilePages: 64, LogBufferPages: 1,
		LogPath: filepath.Join(t.TempDir(), "a ; b"), LogMirrorPath: t.TempDir(), CheckpointRecords: 6, CheckpointMinutes: 7, CheckpointMinRecords: 8,
		TailMemory: 1 << 20, CacheMemory: 2 << 20, AutoCreateQueues: true, AllowServices: true, ErrorLogSize: 3 << 20, ErrorLogJSON: true,
		AMQP: "[::1]:5673", HTTP: ":0", StartupMQSC: t.TempDir(), LogArchivePath: t.TempDir(), LogArchiveSeconds: 9, NoAutoRecover: true,
		AllowPlaintext: true, TLSCertFile: t.TempDir(), TLSKeyFile: t.TempDir(), LDAPCAFile: "/directory.pem", TLSClientCAFile: t.TempDir(), TLSRequireClientCert: true,
		Group: Group{Node: "a", Peers: "a=h:1,b=[::1]:2,c=h:3", Bind: "0.0.0.0:1", CertFile: t.TempDir(), KeyFile: t.TempDir(), CAFile: t.TempDir()},
	}
	for field, value := range reflect.ValueOf(want).Fields() {
		if value.IsZero() && field.Name != "MaxLogFileSize" { // which TestSyncpointKeys sets
			t.Fatalf("the test does not set %s", field.Name)
		}
	}
	h, _ := simulated(1)
	given := want
	given.LogType, given.LogManagement = "linear", "ARCHIVE"
	create(t, h, "QM1", given)
	q, err := h.Load("QM1")
	testkit.Check(t, err)
	if q.Settings != want || q.Warnings != nil {
		t.Errorf("got %+v, %v", q.Settings, q.Warnings)
	}
	if got := q.Config(); !reflect.DeepEqual(got, engine.Config{
		Name: "QM1", FS: h.FS, DataDir: h.DataDir("QM1"), LogDir: filepath.Join(want.LogPath, "active"), LogMirrorDir: filepath.Join(want.LogMirrorPath, "active"),
		LogRetention: wal.Archive, LogPrimaryFiles: 4, LogSecondaryFiles: 5, LogFilePages: 64, LogBufferPages: 128,
		CheckpointRecords: 6, CheckpointInterval: 7 * time.Minute, CheckpointMinRecords: 8,
		TailMemory: 1 << 20, CacheMemory: 2 << 20, AutoCreateQueues: true, LogArchivePath: want.LogArchivePath, LogArchiveDelay: 9 * time.Second, NoAutoRecover: true,
	}) {
		t.Errorf("got %+v", got)
	}
}

func TestSyncpointKeys(t *testing.T) {
	for text, size := range map[string]int64{"": 64 << 20, "MaxLogFileSize=2MiB": 2 << 20, "MAX_LOG_FILE_SIZE=3145728": 3 << 20} {
		q, err := load(t, "Log:\nLogType=syncpoint\nLOG_PATH=/sonic\n"+text)
		if testkit.Check(t, err); q.Config().MaxLogFileSize != size || q.LogDir != filepath.FromSlash("/sonic/active") || q.Warnings != nil {
			t.Errorf("%q gives %+v", text, q)
		}
		if q, err = q.With(map[string]string{"LogPath": ""}); err != nil || q.Settings.LogPath != "" || q.Warnings != nil {
			t.Errorf("without LogPath: %+v, %v", q, err)
		}
	}
	_, err := load(t, "Log:\nLogType=SYNCPOINT\nMaxLogFileSize=512K")
	wantError(t, err, "line 3", "from 1048576")
	wantError(t, Settings{MaxLogFileSize: 1 << 20}.Validate(), "needs a syncpoint log")
}

func TestAnArchivePathImpliesArchiveManagement(t *testing.T) {
	q, err := load(t, "Log:\nLogType=LINEAR\nLogArchivePath=/archive")
	if testkit.Check(t, err); q.Config().LogRetention != wal.Archive || q.Warnings != nil {
		t.Errorf("got %+v", q)
	}
	q, err = load(t, "Log:\nLogType=LINEAR\nLogArchivePath=/archive\nLogManagement=Automatic")
	if testkit.Check(t, err); q.Config().LogArchivePath != "" || len(q.Warnings) != 1 {
		t.Errorf("got %+v", q)
	}
	_, err = load(t, "Log:\nLogType=LINEAR\nLogPath=/log\nLogArchivePath=/log/active")
	wantError(t, err, "line 4", "the folder of the active log")
}

func TestSpellings(t *testing.T) {
	for text, is := range map[string]func(*QMgr) bool{
		"":                                    func(q *QMgr) bool { return q.Settings == defaults() },
		"LOG:\n logtype = linear":             func(q *QMgr) bool { return q.Config().LogRetention == wal.Manual },
		"Log:\n LogPath=mine/":                func(q *QMgr) bool { return q.LogDir == filepath.Join(q.DataDir, "mine", "active") },
		"Log:\n LogPath=\nListeners:\n HTTP=": func(q *QMgr) bool { return q.Settings == defaults() },
		"AutoCreateQueues=yes":                func(q *QMgr) bool { return q.Settings.AutoCreateQueues },
		"TuningParameters:\n AutoCreateQueues=TRUE":                            func(q *QMgr) bool { return q.Settings.AutoCreateQueues },
		"TuningParameters:\n TailMemory=64 MiB":                                func(q *QMgr) bool { return q.Settings.TailMemory == 64<<20 },
		"DiagnosticMessages:\n Format=json\nDiagnosticMessages:\n Format=text": func(q *QMgr) bool { return q.Settings.ErrorLogJSON },
	} {
		if q, err := load(t, text); err != nil || !is(q) || q.Warnings != nil {
			t.Errorf("%q gives %+v, %v", text, q, err)
		}
	}
}

func TestABadValueNamesFileLineAndRange(t *testing.T) {
	for text, want := range map[string]string{
		"Log:\nLogPrimaryFiles=1":                            "from 2 to 510",
		"Log:\nLogSecondaryFiles=0":                          "from 1 to 509",
		"Log:\nLogFilePages=65536":                           "from 64 to 65535",
		"Log:\nLogBufferPages=4,096":                         "from 0 to 4096",
		"Log:\nLogPrimaryFiles=510":                          "from 3 to 511",
		"Log:\nLogType=REPLICATED":                           "LINEAR",
		"Log:\nLogManagement=auto":                           "Manual, Automatic or Archive",
		"Log:\nAutoCreateQueues=maybe":                       "Yes or No",
		"QMErrorLog:\nErrorLogSize=1000":                     "from 32768 to 2147483648",
		"TuningParameters:\nTailMemory=16777217T":            "a size from",
		"Listeners:\nAMQP=5672":                              "host:port",
		"Listeners:\nHTTP=localhost:65536":                   "host:port",
		"QueueManager:\nFormatVersion=2\nLog:\nLogType=NEXT": "format version 2",
		"QueueManager:\nFormatVersion=2\nnew syntax":         "format version 2",
	} {
		_, err := load(t, text)
		wantError(t, err, "qm.ini, line 2: ", want)
	}
	if runtime.GOOS != "windows" {
		_, err := load(t, "Log:\nLogPath=C:\\MQ\\log")
		wantError(t, err, "line 2", "a path on this machine")
	}
}

func TestValidate(t *testing.T) {
	testkit.Check(t, Settings{}.Validate())
	wantError(t, Settings{LogPrimaryFiles: -1}.Validate(), "LogPrimaryFiles", "from 2 to 510")
	wantError(t, Settings{LogPrimaryFiles: 300, LogSecondaryFiles: 300}.Validate(), "add up to 600")
	wantError(t, Settings{LogManagement: Archive}.Validate(), "needs a linear log")
}

func TestWarnings(t *testing.T) {
	for text, want := range map[string]string{
		"Log:\nLogPrimryFiles=4":                         "AMQ7075W: line 2: LogPrimryFiles is not a known key in stanza Log. Did you mean LogPrimaryFiles, in the Log stanza?",
		"TCP:\nLogType=LINEAR":                           "AMQ7075W: line 2: LogType is not a known key in stanza TCP. It belongs in the Log stanza.",
		"Colour=red":                                     "AMQ7075W: line 1: Colour is not a known key outside a stanza.",
		"Log:\nLogType=LINEAR\nLog:\nLogType=CIRCULAR":   "KLQ0102W: line 4: LogType was already set on line 2.",
		"Log:\nLogManagement=Archive":                    "KLQ0103W: line 2: LogManagement has no effect without a linear log.",
		"Log:\nLogWriteIntegrity=x\nTCP:\nA=1\nTCP:\nB=": "KLQ0101I: has IBM MQ settings that have no effect in keelq: LogWriteIntegrity, TCP:",
	} {
		q, err := load(t, text)
		testkit.Check(t, err)
		if len(q.Warnings) != 1 || strings.NewReplacer(q.IniPath+", ", "", q.IniPath+" ", "").Replace(q.Warnings[0].String()) != want {
			t.Errorf("%q gives %v", text, q.Warnings)
		}
	}
	if q, err := load(t, strings.Repeat("A=1\n", 1000)); err != nil || len(q.Warnings) != maxWarnings {
		t.Errorf("many warnings: %v", err)
	}
}

// set changes one key of q's qm.ini.
func set(q *QMgr, key, value string) error {
	changed, err := q.With(map[string]string{key: value})
	if err != nil {
		return err
	}
	*q = *changed
	return q.Save()
}

func TestAChangeKeepsTheRestOfTheFile(t *testing.T) {
	const edited = "# mine\nLog:\n  LogPrimaryFiles=4 ; why\n  AutoCreateQueues=No\n"
	q, err := load(t, edited)
	testkit.Check(t, err)
	wantError(t, set(q, "LogPrimaryFiles", "1"), "from 2 to 510")
	wantError(t, set(q, "LogPrimaryFiles", "510"), "add up to 512")
	if got := read(t, q.home.FS, q.IniPath); got != edited {
		t.Errorf("a refused change left\n%s", got)
	}
	testkit.Check(t, set(q, "logprimaryfiles", "9"))
	testkit.Check(t, set(q, "AutoCreateQueues", "Yes"))
	if got := read(t, q.home.FS, q.IniPath); got != strings.NewReplacer("4", "9", "No", "Yes").Replace(edited) || q.Settings.LogPrimaryFiles != 9 {
		t.Errorf("got %+v from\n%s", q.Settings, got)
	}
}

func TestTheManualHasEveryKey(t *testing.T) {
	manual, err := os.ReadFile(repo.Path("docs/reference/qm-ini.md"))
	testkit.Check(t, err)
	for _, k := range keys {
		if !strings.Contains(string(manual), "| `"+k.name+"` |") {
			t.Errorf("docs/reference/qm-ini.md has no row for %s", k.name)
		}
	}
}

func TestRealFilesLoadOrNameTheirFault(t *testing.T) {
	paths, err := filepath.Glob(filepath.Join(repo.Corpus(t, "ini"), "*.ini"))
	testkit.Check(t, err)
	if paths == nil {
		t.Fatal("the corpus has no qm.ini files")
	}
	for _, path := range paths {
		text, err := os.ReadFile(path)
		testkit.Check(t, err)
		q, err := load(t, string(text))
		if fault, ok := errors.AsType[*ini.Error](err); ok {
			// Only another system's path, or a footnote's number copied from a manual.
			line := strings.TrimSpace(strings.Split(string(text), "\n")[fault.Line-1])
			if !strings.HasPrefix(line, `LogPath=C:\`) && line != "Channels: 2" {
				t.Errorf("%s: %v", path, err)
			}
			continue
		}
		testkit.Check(t, err)
		if len(q.Warnings) != 1 || q.Warnings[0].ID != "KLQ0101I" {
			t.Errorf("%s: want only the summary of what has no effect, got %v", path, q.Warnings)
		}
	}
}

func FuzzLoad(f *testing.F) {
	f.Add("Log:\nLogType=LINEAR\nLogPrimaryFiles=9\nLogPath=x\nTuningParameters:\nTailMemory=1G\nListeners:\nHTTP=:1")
	f.Add("QueueManager:\nFormatVersion=1\nAutoCreateQueue=y\nSSL:\nA=b")
	f.Fuzz(func(t *testing.T, text string) {
		q, err := load(t, text)
		if err != nil {
			wantError(t, err, "qm.ini")
		} else if idle, _ := q.Settings.idleKey(); idle == "" && q.Settings.Validate() != nil {
			t.Errorf("loaded settings are not valid: %v", q.Settings.Validate())
		}
	})
}
