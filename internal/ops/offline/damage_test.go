package offline

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/chlauth"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

var (
	flips  = flag.Int("offline.flips", 1, "random bytes to flip in each page that is damaged")
	sample = flag.Int("offline.sample", 40, "damage one in this many pages of a log that has wrapped")
)

func (r *rig) salvage() *Salvaged {
	r.Helper()
	before := readTree(r.TB, r.Disk, "/home")
	s, err := Salvage(context.Background(), r.load(), "/salvaged", nil)
	r.Must(err)
	if !maps.EqualFunc(before, readTree(r.TB, r.Disk, "/home"), bytes.Equal) {
		r.Fatal("the original was changed")
	}
	return s
}

func (r *rig) verify() *Verified {
	r.Helper()
	v, err := Verify(context.Background(), r.load(), nil)
	r.Must(err)
	return v
}

func TestABitFlippedInTheLogIsRefusedAndSalvaged(t *testing.T) {
	eachLogType(t, func(t *testing.T, s home.Settings) {
		if s.LogType != home.Syncpoint {
			s.LogPrimaryFiles = 8 // so that no checkpoint takes the damaged record out of the active log
		}
		r := newRig(t, s)
		r.fill()
		spanning := r.begin("BIG", 5, 30_000)
		r.begin("DOUBT", 5, 30_000)
		r.put("A", 1, 10)
		kept := maps.Clone(r.want)
		r.put("LOST", 1, 10)
		lost := r.want["LOST"][0]
		r.get("B", 2)
		r.put("LATE", 3, 10)
		late := r.want["LATE"]
		r.get("LATE", 1)
		spanning()
		r.crash()
		if v := r.verify(); len(v.Faults) > 0 || v.Records == 0 {
			t.Fatalf("got %+v", v)
		}
		path := r.flip("/log/", lost)

		_, err := engine.Open(t.Context(), r.load().Config())
		testkit.WantError(t, err, path+", offset")
		if v := r.verify(); len(v.Faults) != 1 || !strings.Contains(err.Error(), v.Faults[0].String()) {
			t.Errorf("the start says %v, and verify %+v", err, v)
		}
		got := r.salvage()
		if len(got.Gaps) != 1 || got.Gaps[0].Before.Index != got.KeptThrough.Index+2 || got.Whole() || got.UnknownAfter != nil ||
			!slices.Equal(got.Unapplied, []string{"define or alter QLOCAL LATE"}) {
			t.Errorf("got %+v", got)
		}
		wantContents(t, r.home("/salvaged"), "QM1", kept)
		exported, rows := exportsOf(t, r.Disk, got), map[string]SalvagedQueue{}
		for _, q := range got.Queues {
			rows[q.Name] = q
		}
		if !slices.Equal(exported["LATE"], late) || !slices.Equal(exported["BIG"], r.want["BIG"]) || len(exported) != 3 {
			t.Errorf("exported %v", exported)
		}
		if rows["B"].KeptButGot != 2 || rows["LATE"].ExportedButGot != 1 || rows["DOUBT"].InDoubt != rows["DOUBT"].Exported || rows["BIG"].InDoubt != 0 {
			t.Errorf("got %+v", rows)
		}
	})
}

func TestSalvageNamesTheRulesThatTheCopyLacks(t *testing.T) {
	r := newRig(t, circular)
	set := func(rule *chlauth.Rule) {
		r.Must(r.Manager.Define(t.Context(), object.ChlAuth, rule.ObjectName(), func(*object.Def) (map[string]string, error) { return rule.Def().Attrs, nil }))
	}
	opens := testkit.Must(chlauth.New("APP", map[string]string{"TYPE": "ADDRESSMAP", "ADDRESS": "10.*", "USERSRC": "CHANNEL"}))
	set(opens)
	r.put("LOST", 1, 10)
	set(testkit.Must(chlauth.New("*", map[string]string{"TYPE": "USERMAP", "CLNTUSER": "eve", "USERSRC": "NOACCESS"})))
	r.Must(r.Delete(t.Context(), object.ChlAuth, opens.ObjectName(), false))
	r.crash()
	r.flip("/log/", r.want["LOST"][0])
	want := []string{"define or alter CHLAUTH('*') TYPE(USERMAP) CLNTUSER('eve')", "delete CHLAUTH('APP') TYPE(ADDRESSMAP) ADDRESS('10.*')"}
	if got := r.salvage(); !slices.Equal(got.Unapplied, want) {
		t.Errorf("got %q", got.Unapplied)
	}
}

func TestSalvageReadsAnExtentWhoseHeaderIsDestroyed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, circular)
		r.fill()
		r.crash()
		f, err := r.Disk.Open("/home/log/QM1/active/S0000000.LOG")
		testkit.Check(t, err)
		_, err = f.WriteAt(make([]byte, vfs.PageSize), 0)
		testkit.Check(t, errors.Join(err, f.Close()))
		if got := r.salvage(); !got.Whole() || len(got.Faults) != 1 {
			t.Errorf("got %+v", got)
		}
		wantContents(t, r.home("/salvaged"), "QM1", r.want)
	})
}

func TestSalvageGoesPastBadSectors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, circular)
		r.fill()
		r.put("A", 2, 10)
		r.crash()
		all, late := readTree(t, r.Disk, "/home"), r.want["A"][len(r.want["A"])-2:]
		extent, inExtent := all.find(t, "/log/", late[0])
		file, inFile := all.find(t, "/queues/", r.want["B"][0])
		r.Disk.SetHook(func(op simdisk.Op) error {
			at, bad := map[string]int{extent: inExtent, file: inFile}[op.Path]
			if bad && op.Kind == simdisk.OpRead && op.Offset <= int64(at) && int64(at) < op.Offset+op.Length {
				return simdisk.ErrIO
			}
			return nil
		})
		verified := r.verify()
		got, err := Salvage(t.Context(), r.load(), "/salvaged", nil)
		testkit.Check(t, err)
		for _, path := range []string{extent, file} {
			unread := func(f Fault) bool { return f.Path == path && strings.Contains(f.Problem, "cannot be read") }
			if !slices.ContainsFunc(verified.Faults, unread) || !slices.ContainsFunc(got.Faults, unread) {
				t.Errorf("%s is not named in %v and %v", path, verified.Faults, got.Faults)
			}
		}
		kept := contentsOf(t, r.home("/salvaged"), "QM1")
		if len(got.Gaps) != 1 || !slices.Equal(exportsOf(t, r.Disk, got)["A"], late[1:]) || !slices.Equal(kept["B"], r.want["B"][3:]) { // three touch that page
			t.Errorf("kept %v, and says %+v", kept, got)
		}
	})
}

func (r *rig) removeManifests() {
	r.Must(errors.Join(r.Disk.Remove("/home/qmgrs/QM1/manifest.1"), r.Disk.Remove("/home/qmgrs/QM1/manifest.2")))
}

func TestWithoutManifestsTheIntactMessagesAreExported(t *testing.T) {
	eachLogType(t, func(t *testing.T, s home.Settings) {
		r := newRig(t, s)
		time.Sleep(time.Millisecond)
		r.put("FIRST", 1, 10)
		time.Sleep(time.Millisecond)
		r.fill()
		r.crash()
		r.removeManifests()
		if v := r.verify(); len(v.Faults) != 2 {
			t.Errorf("got %+v", v)
		}
		got := r.salvage()
		if exported := exportsOf(t, r.Disk, got); !exported.equal(r.want) || got.Home != "" || got.Whole() {
			t.Errorf("got  %v\nwant %v", exported, r.want)
		}
		if s.LogType == home.Syncpoint {
			wantContents(t, r.home("/home"), "QM1", r.want)
		} else {
			_, err := engine.Open(t.Context(), r.load().Config())
			testkit.WantError(t, err, "manifest.1")
		}
	})
}

func TestWithoutManifestsOrTheirLogQueueFilesAreStillExported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, circular)
		for i := range 2 * maxOpenFiles { // enough to share a file
			r.begin(fmt.Sprint("Q", i), 2, 10)()
		}
		r.begin("DEEP/odd name", 300, 1000)()
		r.put("CHURN", 300, 10)
		r.get("CHURN", 300)
		r.Stop()
		// A message that holds a queue file is not taken for one.
		files := readTree(t, r.Disk, "/home")
		inner, _ := files.find(t, "/queues/", r.want["Q0"][0])
		r.start()
		tx, body := r.Session.Begin(), string(files[inner])
		testkit.Check(t, errors.Join(putIn(r.Session, tx, "NESTED", body), enginetest.Commit(tx)))
		r.want["NESTED"] = []string{body}
		r.Stop()
		path := r.flip("/queues/DEEP", r.want["DEEP/odd name"][7][:6])
		r.want["DEEP/odd name"] = slices.Delete(r.want["DEEP/odd name"], 7, 8)
		r.removeManifests()
		testkit.Check(t, vfs.RemoveAll(r.Disk, "/home/log"))

		got := r.salvage()
		exported := exportsOf(t, r.Disk, got)
		var all []string
		for _, bodies := range exported {
			all = append(all, bodies...)
		}
		for name, bodies := range r.want {
			for _, body := range bodies {
				if i := slices.Index(all, body); i < 0 || slices.Contains(all[i+1:], body) {
					t.Errorf("%.8q of %s is not exported once", body, name)
				}
			}
		}
		named := slices.ContainsFunc(got.Faults, func(f Fault) bool { return f.Path == path })
		if !slices.Equal(exported["DEEP/odd name"], r.want["DEEP/odd name"]) || !named {
			t.Errorf("got %+v", got)
		}
	})
}

func TestAMessageInBothAQueueFileAndTheLogIsExportedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, circular)
		r.put("Q", 300, 10) // the log wraps, so nothing numbers the puts
		putTwins := func() {
			tx := r.Session.Begin()
			testkit.Check(t, errors.Join(putIn(r.Session, tx, "Q", "twin"), putIn(r.Session, tx, "Q", "twin"), enginetest.Commit(tx)))
			r.want["Q"] = append(r.want["Q"], "twin", "twin")
		}
		putTwins()
		r.Checkpoint()
		putTwins()
		r.crash()
		r.removeManifests()
		got := exportsOf(t, r.Disk, r.salvage())["Q"]
		// Only those of the log's very first millisecond cannot be told from older ones.
		if want := r.want["Q"]; len(got) > len(want)+1 || !slices.Equal(got[:302], want[:302]) || !slices.Equal(got[len(got)-2:], want[302:]) {
			t.Errorf("got %d: %.6q", len(got), got[290:])
		}
	})
}

// harms yields damaged copies of a file: in one of so many pages that are in use a
// flipped byte, the file cut off there, and the page swapped with the next.
func harms(b []byte, oneIn int, random *rand.Rand) func(yield func(string, []byte) bool) {
	return func(yield func(string, []byte) bool) {
		for start := 0; start < len(b); start += vfs.PageSize {
			used := len(bytes.TrimRight(b[start:min(len(b), start+vfs.PageSize)], "\x00"))
			if used == 0 || start > 0 && random.IntN(oneIn) > 0 {
				continue
			}
			for range *flips {
				at, flipped := start+random.IntN(used), slices.Clone(b)
				flipped[at] ^= 1 << random.IntN(8)
				yield(fmt.Sprint("flip at ", at), flipped)
			}
			at := start + random.IntN(used)
			yield(fmt.Sprint("cut at ", at), b[:at])
			size := min(vfs.PageSize, (len(b)-start)/2)
			yield(fmt.Sprint("swap at ", start), slices.Concat(b[:start], b[start+size:start+2*size], b[start:start+size], b[start+2*size:]))
		}
		yield("remove", nil)
	}
}

func TestDamageToAnyFileGivesRightDataOrANamedFault(t *testing.T) {
	eachLogType(t, func(t *testing.T, s home.Settings) {
		r := newRig(t, s)
		r.fill()
		r.damageEachFile(1)
	})
}

func TestDamageAfterTheLogHasWrapped(t *testing.T) {
	eachLogType(t, func(t *testing.T, s home.Settings) {
		r := newRig(t, s)
		r.put("PARKED", 2, 10)
		for range 22 {
			r.put("CHURN", 1, 50_000)
			r.get("CHURN", 1)
		}
		r.fill()
		r.damageEachFile(*sample)
	})
}

func (r *rig) damageEachFile(oneIn int) {
	if testing.Short() {
		oneIn *= 10
	}
	r.crash()
	sound, random, cases := readTree(r.TB, r.Disk, "/home"), rand.New(rand.NewPCG(1, 2)), 0
	for _, path := range slices.Sorted(maps.Keys(sound)) {
		if filepath.Base(path) == "qm.ini" || len(sound[path]) == 0 {
			continue // the operator's own text, and lock files
		}
		for harm, b := range harms(sound[path], oneIn, random) {
			damaged := maps.Clone(sound)
			if damaged[path] = b; b == nil {
				delete(damaged, path)
			}
			r.Disk = damaged.onNewDisk(r.TB, 1)
			if err := r.judge(path); err != nil {
				r.Errorf("%s, %s: %v", path, harm, err)
			}
			cases++
		}
	}
	r.Logf("%d cases", cases)
}

// judge holds verify, salvage and a start to account for damage to one file.
func (r *rig) judge(path string) error {
	verified := slices.ContainsFunc(r.verify().Faults, func(f Fault) bool { return f.Path == path })
	if err := r.judgeSalvage(); err != nil {
		return err
	}
	cfg := r.load().Config()
	cfg.NoAutoRecover = true
	m, err := engine.Open(context.Background(), cfg)
	if err != nil {
		if !verified || !strings.Contains(err.Error(), path) {
			return fmt.Errorf("named by verify: %v; the start says: %w", verified, err)
		}
		return nil
	}
	defer m.Close(context.Background())
	s, err := m.Connect(engine.Client{})
	r.Must(err)
	for name, want := range r.want {
		got, err := browse(s, name)
		if errors.Is(err, reason.ObjectDamaged) && verified && strings.Contains(err.Error(), path) && slices.Equal(got, want[:len(got)]) {
			if cfg.LogType() == home.Circular {
				continue
			}
			if _, err = m.Recovery().Recover(context.Background(), m.Object(object.QLocal, name).ID); err == nil {
				got, err = browse(s, name)
			}
		}
		if err != nil || !slices.Equal(got, want) {
			return errors.Join(err, fmt.Errorf("%s has %.6q, not %.6q", name, got, want))
		}
	}
	return nil
}

func (r *rig) judgeSalvage() error {
	s := r.salvage()
	kept, exported := contentsOf(r.TB, r.home("/salvaged"), "QM1"), exportsOf(r.TB, r.Disk, s)
	if s.Whole() && !kept.equal(r.want) {
		return fmt.Errorf("a salvage that says it is whole has %v", kept)
	}
	if len(s.Gaps) > 0 || s.UnknownAfter != nil {
		return nil
	}
	for _, q := range s.Queues {
		if missing := len(r.want[q.Name]) - len(kept[q.Name]) - len(exported[q.Name]); missing != int(q.Lost) {
			return fmt.Errorf("the salvage lacks %d messages, and says %+v", missing, q)
		}
	}
	return nil
}
