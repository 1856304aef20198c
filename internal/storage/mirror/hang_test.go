package mirror

import (
	"bytes"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
)

const firstExtent, hang = "/a/active/S0000000.LOG", time.Hour

// hangOnce holds up the next operation of that kind on the path, or below it.
func (r *rig) hangOnce(kind simdisk.OpKind, path string) {
	first := make(chan struct{}, 1)
	first <- struct{}{}
	testkit.Intercept(r.disks.Of(path), kind, path, func() error {
		select {
		case <-first:
			time.Sleep(hang)
		default:
		}
		return nil
	})
}

func (r *rig) write(path string, b []byte) error {
	f := testkit.Must(r.Create(path))
	defer f.Close()
	_, err := f.WriteAt(b, 0)
	return err
}

func TestNothingWaitsForADiskThatHangs(t *testing.T) {
	for name, c := range map[string]struct {
		kind simdisk.OpKind
		path string
		work func(r *rig)
	}{
		"a read": {simdisk.OpRead, "/a/active", func(r *rig) {
			got := page(0)
			if testkit.Must(testkit.Must(r.OpenRead(firstExtent)).ReadAt(got, vfs.PageSize)); got[0] != 1 {
				r.Error("the other copy was not read")
			}
		}},
		"a comparison":       {simdisk.OpRead, "/a/active", func(r *rig) { r.Heal(firstExtent) }},
		"a look at a record": {simdisk.OpRead, "/b/active", func(r *rig) { r.checkRecords() }},
		"a start":            {simdisk.OpSync, "/a/active", func(r *rig) { r.start() }},
		"a stop":             {simdisk.OpSync, "/b/active", func(r *rig) { r.End(true) }},
		"a repair, which holds the writers back": {simdisk.OpWrite, "/b/active", func(r *rig) {
			r.disks["/b"].SetHook(nil)
			testkit.FlipBit(r.T, r.disks, "/b/active/S0000000.LOG", 20)
			r.hangOnce(simdisk.OpWrite, "/b/active")
			r.Heal(firstExtent)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				defer time.Sleep(hang)
				r := newRig(t, 4)
				testkit.Check(t, r.openExtent().WriteDurably(page(1), vfs.PageSize))
				r.hangOnce(c.kind, c.path)
				began := time.Now()
				c.work(r)
				testkit.Check(t, r.openExtent().WriteDurably(page(2), 2*vfs.PageSize))
				if r.checkRecords(); time.Since(began) > maxLag {
					t.Fatalf("it took %v", time.Since(began))
				}
				testkit.WantError(t, r.Status().Err(), c.path, "has not answered")
			})
		})
	}
}

func TestDisksThatBothHangAreWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 4)
		reader, writer, until := testkit.Must(r.OpenRead(firstExtent)), r.openExtent(), time.Now().Add(hang)
		for _, mount := range []string{"/a", "/b"} {
			r.disks[mount].SetHook(func(simdisk.Op) error { time.Sleep(time.Until(until)); return nil })
		}
		var all sync.WaitGroup
		all.Go(r.checkRecords)
		all.Go(func() { testkit.Must(reader.ReadAt(page(0), 0)) })
		testkit.Check(t, writer.WriteDurably(page(1), vfs.PageSize))
		all.Wait()
	})
}

func TestAStartWaitsForTheOnlyCurrentCopy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 4)
		testkit.Check(t, r.drop(1, r.serving(current)[1], simdisk.ErrIO))
		r.hangOnce(simdisk.OpSync, "/a/active")
		r.start()
		time.Sleep(hang)
	})
}

func TestAChangeThatComesLateSpoilsNoCurrentCopy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const draft = "/a/active/extent.tmp"
		r := newRig(t, 4)
		testkit.Check(t, r.write(draft, page(1)))
		r.hangOnce(simdisk.OpRename, "/b/active")
		testkit.Check(t, r.Rename(draft, firstExtent))
		_ = r.Rebuild(t.Context(), RebuildOptions{}) // the keeper tries again
		testkit.Check(t, r.write(draft, page(2)))
		time.Sleep(2 * hang)
		testkit.Check(t, r.Rebuild(t.Context(), RebuildOptions{}))
		if !bytes.Equal(testkit.Must(vfs.ReadFile(r.disks, "/b/active/S0000000.LOG")), page(1)) {
			t.Error("the copies differ")
		}
	})
}
