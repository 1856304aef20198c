package offline

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/wal"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

// dump reads the folder dir, or the queue manager's own log if there is none.
func (r *rig) dump(dir string, o DumpOptions) (records []*Record, text string) {
	r.Helper()
	show := func(rec *Record) error {
		records, text = append(records, rec), text+rec.String()
		return nil
	}
	found, err := DumpFolder(r.Context(), r.home("/home"), cmp.Or(dir, "/home/log/QM1"), o, show)
	if r.Must(err); len(found.Faults)+len(found.Shortfalls) > 0 {
		r.Fatal(found)
	}
	return records, text
}

func TestDumpChoosesRecords(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, archived)
		r.put("A", 3, 1)
		since := time.Now().Add(time.Millisecond)
		r.put("B", 2, 1)
		until := time.Now()
		r.put("A", 1, 1)
		r.get("A", 1)
		r.begin("BIG", 4, 30_000)()
		testkit.Check(t, r.Manager.Recovery().AdvanceLog(t.Context()))
		r.put("B", 1, 1)
		synctest.Wait()
		_, err := Dump(t.Context(), r.load(), DumpOptions{}, nil)
		testkit.WantError(t, err, "is running")
		archive, _ := r.dump("/archive", DumpOptions{Queue: "B"})
		r.Stop()

		types := func(records []*Record) (all string) {
			for _, rec := range records {
				all += rec.Type[:1]
			}
			return all
		}
		for want, c := range map[string]struct {
			dir string
			DumpOptions
		}{
			"dccccccc": {"/archive", DumpOptions{Queue: "A"}},
			"dcc":      {"/archive", DumpOptions{Since: since, Until: until}},
			"ccd":      {"/archive", DumpOptions{Indexes: Range{new(uint64(3)), new(uint64(5))}}},
			"c":        {"", DumpOptions{Extents: Range{From: new(uint64(1))}, Queue: "B*"}},
		} {
			if records, text := r.dump(c.dir, c.DumpOptions); types(records) != want {
				t.Errorf("%+v: want %s, got\n%s", c, want, text)
			}
		}
		if big, _ := r.dump("/archive", DumpOptions{Queue: "BIG"}); types(archive) != "dcc" || !strings.HasSuffix(types(big), "pc") {
			t.Errorf("got %s and %s", types(archive), types(big))
		}
		_, err = Dump(t.Context(), r.load(), DumpOptions{Extents: Range{From: new(uint64(99))}}, nil)
		testkit.WantError(t, err, "not S0000099.LOG", "--dir")
	})
}

func TestDumpHidesVerifiers(t *testing.T) {
	def := &object.Def{Kind: object.User, Name: "ann", Attrs: map[string]string{object.Verifier: "secret"}}
	var out Record
	if (&dumper{}).describe(&record.Entry{Type: record.Define, Def: def}, &out); out.Object != "ann" || out.Attributes[object.Verifier] == "secret" {
		t.Errorf("got %+v", out)
	}
}

func TestDumpKeepsBodiesText(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, circular)
		tx := r.Session.Begin()
		testkit.Check(t, errors.Join(putIn(r.Session, tx, "Q", "a\n\x1b[2Jééé"), putIn(r.Session, tx, "Q", "\xff\x00"), enginetest.Commit(tx)))
		r.Stop()
		records, text := r.dump("", DumpOptions{BodyBytes: 9})
		if want := `    put "Q" priority 0, sequence 1, 12 bytes "a\n\x1b[2Jé"...` + "\n" + `    put "Q" priority 0, sequence 2, 2 bytes "\xff\x00"` + "\n"; !strings.HasSuffix(text, want) {
			t.Errorf("got\n%s", text)
		}
		if ops := records[len(records)-1].Operations; ops[0].Body != "a\n\x1b[2Jé" || string(ops[1].BodyBase64) != "\xff\x00" {
			t.Errorf("got %+v", ops)
		}
	})
}

func TestDumpTakesNoNamesFromAnotherQueueManager(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, other := newRig(t, archived), newRig(t, circular)
		r.put("A", 1, 1)
		r.advance()
		r.put("A", 1, 1)
		r.advance()
		other.put("B", 1, 1)
		other.Stop()
		all := readTree(t, other.Disk, "/home")
		all["/copy/S0000001.LOG"] = readTree(t, r.Disk, "/archive")["/archive/S0000001.LOG"]
		other.Disk = all.onNewDisk(t, 1)
		if records, text := other.dump("/copy", DumpOptions{}); records[0].Operations[0].Queue != "A" {
			t.Errorf("got\n%s", text)
		}
	})
}

// At format level 1, only its definition names a queue.
func TestDumpShowsAQueueWithoutANameByNumber(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, archived)
		r.put("A", 1, 1)
		_, err := BackUp(t.Context(), r.load(), r.Manager, "/backup", nil)
		r.Must(err)
		id := r.Object(object.QLocal, "A").ID
		r.Stop()

		cfg := testkit.Must(wal.Identify(wal.Config{FS: r.Disk, Dir: r.load().LogDir, Primaries: 2, BufferPages: 8}))
		cfg.Dir = "/first"
		from, log := testkit.Must(wal.Create(cfg, 1)), testkit.Must(wal.Open(cfg))
		log.Hold(wal.Holder{Kind: wal.Restart}, from.Pos)
		r.Must(errors.Join(log.Replay(from, nil), log.Start(wal.Hooks{Durable: func([]wal.Pos, wal.Cursor) {}})))
		parts, _ := new(record.Encoder).Encode(&record.Entry{Type: record.Commit, Ops: []record.Op{{Kind: record.Remove, Queue: id}}})
		log.Append(wal.Header{Type: uint8(record.Commit), Version: record.Version, Index: 9, Term: 1}, parts...)
		synctest.Wait()
		r.Must(errors.Join(log.Close(), vfs.RemoveAll(r.Disk, "/home")))

		number := fmt.Sprint("#", id)
		for _, o := range []DumpOptions{{Queue: number}, {Queue: "A", Backup: "/backup"}} {
			if records, text := r.dump("/first", o); len(records) != 1 || records[0].Operations[0].Queue != o.Queue {
				t.Errorf("got\n%s", text)
			}
		}
		found, err := DumpFolder(t.Context(), r.home("/home"), "/first", DumpOptions{Queue: "A"}, nil)
		if r.Must(err); len(found.Shortfalls) != 1 || !strings.Contains(found.Shortfalls[0], "no name for "+number) {
			t.Errorf("got %+v", found)
		}
	})
}
