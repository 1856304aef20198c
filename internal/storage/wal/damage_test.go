package wal

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
)

func (r *rig) file(n uint64) []byte {
	b, err := vfs.ReadFile(r.disk, r.cfg.extentPath(n))
	r.must(err)
	return b
}

func (r *rig) overwrite(p Pos, b []byte) {
	f, err := r.disk.Open(r.cfg.extentPath(p.Extent()))
	r.must(err)
	defer f.Close()
	r.must(writeDurably(f, b, p.Offset()))
}

func (r *rig) flip(p Pos) { r.overwrite(p, []byte{r.file(p.Extent())[p.Offset()] ^ 0x10}) }

func (r *rig) truncate(n uint64, size int64) {
	f, err := r.disk.Open(r.cfg.extentPath(n))
	r.must(err)
	defer f.Close()
	r.must(f.Truncate(size))
}

func (r *rig) remove(n uint64) { r.must(r.disk.Remove(r.cfg.extentPath(n))) }

func (r *rig) changeHeader(n uint64, change func(*extentHeader)) {
	h, _, _ := decodeExtentHeader(r.file(n)[:pageSize])
	change(&h)
	r.overwrite(makePos(n, 0), h.encode())
}

// frameOf is the position of the frame that starts with the i'th record.
func (r *rig) frameOf(i int) Pos { return r.positions[i] - frameHeaderSize }

// lose says that the records from the i'th on are not expected back.
func (r *rig) lose(i int) { r.positions = r.positions[:i] }

// withWrittenLog gives test a stopped log of 16-page extents. It has ten
// records of two pages, each in a frame of its own but for number 7, which is
// split between S0 and S1. S2 and S3 are unused, and no mark has been written.
func withWrittenLog(t *testing.T, test func(*rig)) {
	inRig(t, func(c *Config) { c.ExtentPages, c.Primaries = 16, 4 }, func(r *rig) {
		for range 10 {
			r.put(5000)
		}
		r.switchTo(r.disk.PowerCut())
		test(r)
	})
}

// The rows of the table in docs/internals/format-log.md.
func TestEndOfLogOrDamage(t *testing.T) {
	const end = 6 * pageSize // of the log, in S1
	rows := []struct {
		name   string
		change func(*rig)
		want   error
		words  []string
	}{
		{name: "zeros after the last frame", change: func(*rig) {}},
		{name: "garbage after the last frame", change: func(r *rig) { r.overwrite(makePos(1, end), payloadOf(1, 3*pageSize)) }},
		{name: "frames of another position after the last frame", change: func(r *rig) { r.overwrite(makePos(1, end), r.file(1)[pageSize:end]) }},
		{name: "frames of an earlier use", change: func(r *rig) {
			r.must(r.cfg.reuseExtent(ExtentName(1), 1, FormatVersion)) // the positions are right, and only the salt differs
			r.lose(7)
		}},
		{name: "frame of an earlier epoch", change: func(r *rig) {
			r.must(r.start()) // writes a mark in epoch 2
			r.must(r.log.Close())
			_, seed, _ := decodeExtentHeader(r.file(1)[:pageSize])
			stale, frame := frameHeader{epoch: 1, pos: makePos(1, end+pageSize)}, make([]byte, pageSize)
			stale.finish(frame, seed)
			r.overwrite(stale.pos, frame)
		}},
		{name: "last frame has a bad header", change: func(r *rig) { r.flip(r.frameOf(9)); r.lose(9) }},
		{name: "last frame has a bad body", change: func(r *rig) { r.flip(r.positions[9] + 4500); r.lose(9) }},
		{name: "last unused extent is missing", change: func(r *rig) { r.remove(3) }},
		{name: "extent before the cursor has a bad header", change: func(r *rig) {
			r.cursor, r.saved = r.resume, 10
			r.flip(makePos(0, 40))
		}},

		{"bad frame before another", func(r *rig) { r.flip(r.positions[8] + 100) }, ErrDamaged, []string{"S0000001.LOG, offset 8192", "had been confirmed"}},
		{"bad frame before a torn one", func(r *rig) { r.flip(r.frameOf(8)); r.flip(r.positions[9]) }, ErrDamaged, []string{"offset 8192"}},
		{"bad frame before a mark", func(r *rig) {
			r.must(r.start())
			r.must(r.log.Close())
			r.flip(r.positions[9])
		}, ErrDamaged, []string{"S0000001.LOG, offset 16384"}},
		{"last frame swapped with its mark", func(r *rig) {
			r.must(r.start())
			r.must(r.log.Close())
			b, at := r.file(1), r.frameOf(9)
			r.overwrite(at, slices.Concat(b[end:end+pageSize], b[at.Offset():end]))
		}, ErrDamaged, []string{"S0000001.LOG, offset 16384", "belongs here or later"}},
		{"frames zeroed up to the next extent", func(r *rig) { r.overwrite(ExtentStart(0), zeros[:15*pageSize]) }, ErrDamaged, []string{"S0000000.LOG, offset 4096", "S0000001.LOG"}},
		{"frames zeroed into the next extent", func(r *rig) {
			r.overwrite(makePos(0, 9*pageSize), zeros[:7*pageSize])
			r.overwrite(ExtentStart(1), zeros[:2*pageSize])
		}, ErrDamaged, []string{"S0000000.LOG, offset 36864"}},
		{"log ends before the proven point", func(r *rig) {
			r.cursor.proven = r.resume.proven
			r.flip(r.positions[9])
		}, ErrDamaged, []string{"offset 16384", "known to have been on disk"}},
		{"frame does not follow from the cursor", func(r *rig) { r.cursor.previous++ }, ErrDamaged, []string{"S0000000.LOG, offset 4096", "different copies"}},
		{"cursor is no frame's position", func(r *rig) { r.cursor.Pos = makePos(0, 16*pageSize) }, ErrDamaged, []string{"checkpoint"}},

		{"bad extent header", func(r *rig) { r.flip(makePos(1, 3000)) }, ErrDamaged, []string{"S0000001.LOG, offset 0", "header"}},
		{"flipped version", func(r *rig) { r.flip(makePos(1, 12)) }, ErrDamaged, []string{"S0000001.LOG, offset 0", "header"}},
		{"first extent is missing", func(r *rig) { r.remove(0) }, ErrDamaged, []string{"S0000000.LOG", "missing", "put the file back"}},
		{"all after a full extent are missing", func(r *rig) { r.remove(1); r.remove(2); r.remove(3) }, ErrDamaged, []string{"S0000001.LOG", "missing"}},
		{"all extents are missing", func(r *rig) { r.remove(0); r.remove(1); r.remove(2); r.remove(3) }, ErrDamaged, []string{"LogPath"}},
		{"short extent", func(r *rig) { r.truncate(1, 4*pageSize) }, ErrDamaged, []string{"S0000001.LOG, offset 16384", "ends"}},
		{"empty extent", func(r *rig) { r.truncate(1, 0) }, ErrDamaged, []string{"S0000001.LOG, offset 0", "ends"}},
		{"zeroed extent", func(r *rig) { r.overwrite(makePos(1, 0), zeros[:16*pageSize]) }, ErrDamaged, []string{"S0000001.LOG, offset 0"}},
		{"swapped extents", func(r *rig) {
			one, two := r.file(1), r.file(2)
			r.overwrite(makePos(1, 0), two)
			r.overwrite(makePos(2, 0), one)
		}, ErrDamaged, []string{"S0000001.LOG", "holds extent S0000002.LOG"}},
		{"gap after the end", func(r *rig) { r.remove(2) }, ErrDamaged, []string{"S0000002.LOG", "missing", "past the last record"}},
		{"bad header after the end", func(r *rig) { r.flip(makePos(3, 0)) }, ErrDamaged, []string{"S0000003.LOG", "past the last record"}},
		{"foreign store", func(r *rig) { r.changeHeader(3, func(h *extentHeader) { h.storeID[5]++ }) }, ErrDamaged, []string{"S0000003.LOG", "another queue manager"}},
		{"newer format", func(r *rig) { r.changeHeader(2, func(h *extentHeader) { h.version++ }) }, ErrNewerFormat, []string{"S0000002.LOG", "version 3"}},
	}
	for _, row := range rows {
		t.Run(row.name, func(t *testing.T) {
			withWrittenLog(t, func(r *rig) {
				row.change(r)
				if row.want == nil {
					confirmed := len(r.positions)
					r.must(r.start())
					if len(r.positions) != confirmed {
						r.t.Fatalf("replayed %d records, want %d", len(r.positions), confirmed)
					}
					r.put(10, 20_000)
					r.reopen()
					return
				}
				r.disk.SetHook(func(op simdisk.Op) error {
					if op.Kind != simdisk.OpRead {
						r.t.Errorf("%+v on a damaged log", op)
					}
					return nil
				})
				wantError(r.t, r.start(), row.want, row.words...)
			})
		})
	}
}

func TestFlippedByteInAnyConfirmedFrame(t *testing.T) {
	withWrittenLog(t, func(r *rig) {
		for page := ExtentStart(0); page < r.frameOf(9); page += pageSize {
			if page.Offset() == r.cfg.extentSize() {
				page = ExtentStart(1)
			}
			for at := Pos(0); at < pageSize; at++ {
				if at > frameHeaderSize+recordHeaderSize && at%455 != 0 {
					continue
				}
				r.flip(page + at)
				damage, ok := errors.AsType[*DamageError](r.start())
				if !ok || damage.Path != r.cfg.extentPath(page.Extent()) || damage.Offset > page.Offset() || damage.Offset < page.Offset()-pageSize {
					r.t.Fatalf("flip at %v: %v", page+at, damage)
				}
				r.close()
				r.flip(page + at)
			}
		}
	})
}

func TestReadAtNeverServesDamage(t *testing.T) {
	withWrittenLog(t, func(r *rig) {
		r.must(r.start())
		split := r.positions[7]
		places := []Pos{split + 2000, ExtentStart(1) + frameHeaderSize + 500}
		for at := range Pos(recordHeaderSize) {
			places = append(places, split+at)
		}
		for at := range Pos(frameHeaderSize) {
			places = append(places, ExtentStart(1)+at)
		}
		for _, p := range places {
			r.flip(p)
			_, err := r.log.ReadAt(split)
			wantError(r.t, err, ErrDamaged, ".LOG, offset")
			r.flip(p)
		}

		// A whole record in the wrong place.
		r.overwrite(r.frameOf(1), r.file(0)[pageSize:3*pageSize])
		for _, p := range []Pos{r.positions[1], r.positions[2] + 1, 0, makePos(0, 1<<30), ExtentStart(99)} {
			_, err := r.log.ReadAt(p)
			wantError(r.t, err, ErrDamaged)
		}
	})
}

func TestReadErrorIsNotTheEndOfTheLog(t *testing.T) {
	withWrittenLog(t, func(r *rig) {
		for failing := 0; ; failing++ {
			reads := 0
			r.disk.SetHook(func(op simdisk.Op) error {
				if op.Kind != simdisk.OpRead {
					return nil
				}
				if reads++; reads == failing+1 {
					return simdisk.ErrIO
				}
				return nil
			})
			err := r.start()
			if reads <= failing {
				r.must(err)
				return
			}
			wantError(r.t, err, simdisk.ErrIO)
			r.close()
		}
	})
}

// A torn frame must not come back to life when a later write, itself torn,
// happens to supply the page that it lacked.
func TestTornFrameStaysDead(t *testing.T) {
	inRig(t, nil, func(r *rig) {
		r.put(10)
		r.idle()
		r.put(5000)
		r.switchTo(r.disk.PowerCut())
		second := r.frameOf(1) + pageSize
		page := bytes.Clone(r.file(0)[second.Offset():][:pageSize])
		r.overwrite(second, zeros[:pageSize])
		r.lose(1)

		r.must(r.start())
		if !r.log.Status().TornTail {
			r.t.Error("the torn tail is not reported")
		}
		r.switchTo(r.disk.PowerCut())
		r.overwrite(second, page)
		r.must(r.start())
	})
}

func TestScanNamesAMissingExtentUntilItIsBack(t *testing.T) {
	inRig(t, func(c *Config) { c.Retention = Manual }, func(r *rig) {
		r.flow(3)
		path := r.cfg.extentPath(1)
		r.must(r.disk.Rename(path, "archived"))
		wantError(r.t, r.log.Scan(0, r.check), ErrDamaged, "S0000001.LOG", "missing")
		r.must(r.disk.Rename("archived", path))
		r.must(r.log.Scan(0, r.check))
	})
}

func TestScanOfARunningLogFindsDamageInTheLastFrame(t *testing.T) {
	inRig(t, nil, func(r *rig) {
		r.put(10, 10)
		r.flip(r.positions[1])
		synctest.Wait()
		wantError(r.t, r.log.Scan(0, r.check), ErrDamaged, fmt.Sprint("offset ", r.frameOf(1).Offset()))
	})
}
