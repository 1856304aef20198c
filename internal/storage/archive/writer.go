package archive

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"io"
	"path/filepath"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/wal"
)

const (
	draftName = "extent" + vfs.TempSuffix
	copyBytes = 1 << 20
)

// Writer adds entries to an archive during one turn. After an error, Flush fails too.
type Writer struct {
	// Kept is the new name of the last extent, if that was damaged.
	Kept string

	folder Folder
	view   View // its ArchiveState includes what has not been flushed
	framer *wal.Framer

	file  vfs.File // of the extent of the next frame
	named bool     // in the active folder; otherwise it is the draft
	// The file has been read back up to checked, and sum is the checksum of the rest.
	checked, written int64
	sum              uint32
	noteDue          bool
	err              error
}

// Claim describes a member that wants to write.
type Claim struct {
	Member string
	// Owner is its group or its log, which becomes one of the archive's. An empty archive takes
	// that for its store id, and gets extents of that many pages.
	Owner       [16]byte
	ExtentPages int
	// Accept judges the archive as it is found, once nobody else can change it.
	Accept func(*Tail) error
}

// Take takes over the archive, whoever was writing it.
func (f Folder) Take(c Claim) (_ *Writer, err error) {
	w := &Writer{folder: f, view: View{Writer: c.Member}}
	if w.view.turn, err = f.takeTurn(c.Member); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = w.explain(err)
			w.Close()
		}
	}()
	t := &w.view.Tail
	if *t, err = f.tail(); err != nil {
		return nil, err
	} else if err := c.Accept(t); err != nil {
		return nil, err
	}
	if t.Empty() {
		t.cfg, t.next = wal.Config{FS: f.FS, Dir: f.Dir, StoreID: c.Owner, ExtentPages: c.ExtentPages, BufferPages: searchPages}, wal.Cursor{}.From(0)
	}
	if !t.IsOf(c.Owner) {
		t.Owners, t.Noted = append(slices.Clip(t.Owners), c.Owner), false
	}
	w.framer = wal.NewFramer(t.cfg, t.next)
	if err := w.resume(); err != nil {
		return nil, err
	}
	w.noteDue = w.noteDue || !t.Noted || t.Damage != nil
	if err := w.Flush(); err != nil {
		return nil, err
	}
	return w, vfs.WriteFileAtomic(f.FS, f.writerPath(w.view.turn, readyName), nil)
}

// resume makes a draft of the extent in which the archive goes on.
func (w *Writer) resume() error {
	t, fsys := &w.view.Tail, w.folder.FS
	if t.Empty() || t.next.Pos.Extent() > t.file.number {
		return w.begin()
	}
	old, err := fsys.OpenRead(t.file.path)
	if err != nil {
		return err
	}
	defer old.Close()
	header := make([]byte, vfs.PageSize)
	if _, err := old.ReadAt(header, 0); err != nil {
		return err
	} else if err := w.framer.Resume(header); err != nil {
		return err
	}
	if t.Damage != nil {
		w.Kept = t.file.path + ".kept-" + time.Now().UTC().Format("20060102T150405.000")
		if err := w.draftFrom(old, t.extentSize()); err != nil {
			return err
		} else if err := w.publish(w.Kept, t.extentSize()); err != nil {
			return err
		}
		if t.file.path != w.folder.activePath(t.file.number) {
			if err := fsys.Rename(t.file.path, w.folder.writerPath(w.view.turn, "damaged")); err != nil {
				return err
			}
		}
	}
	return w.draftFrom(old, t.next.Pos.Offset())
}

// begin makes a draft of a new extent.
func (w *Writer) begin() error {
	w.noteDue = true
	return w.draftFrom(bytes.NewReader(w.framer.Begin()), vfs.PageSize)
}

// draftFrom makes a draft that begins with that many bytes of source, which may be the present file.
func (w *Writer) draftFrom(source io.ReaderAt, length int64) error {
	draft, err := w.folder.FS.Create(w.folder.writerPath(w.view.turn, draftName))
	if err != nil {
		return err
	}
	if w.file != nil {
		defer w.file.Close() // all that counts of it has been synced
	}
	w.file, w.named, w.checked, w.written, w.sum = draft, false, 0, 0, 0
	for chunk := make([]byte, min(length, copyBytes)); w.written < length; {
		b := chunk[:min(copyBytes, length-w.written)]
		if n, err := source.ReadAt(b, w.written); n < len(b) {
			return err
		} else if err := w.write(b); err != nil {
			return err
		}
	}
	return nil
}

// write syncs each part, so that a log on the same disk never waits behind a whole extent.
func (w *Writer) write(b []byte) error {
	if _, err := w.file.WriteAt(b, w.written); err != nil {
		return err
	}
	w.written, w.sum = w.written+int64(len(b)), crc32.Update(w.sum, castagnoli, b)
	return w.file.Sync()
}

// settle reads back what has been written, and only then gives the file the length that says so.
func (w *Writer) settle(length int64) error {
	if err := w.file.DropCache(); err != nil {
		return err
	}
	sum := crc32.New(castagnoli)
	if _, err := io.CopyBuffer(sum, io.NewSectionReader(w.file, w.checked, w.written-w.checked), make([]byte, min(copyBytes, w.written))); err != nil {
		return err
	} else if sum.Sum32() != w.sum {
		return fmt.Errorf("what was written to %s does not read back the same", w.folder.Dir)
	}
	w.checked, w.sum = w.written, 0
	if err := w.file.Truncate(length); err != nil {
		return err
	}
	return w.file.Sync()
}

// publish gives the draft its name.
func (w *Writer) publish(path string, length int64) error {
	if err := w.settle(length); err != nil {
		return err
	}
	if err := w.folder.FS.Rename(w.folder.writerPath(w.view.turn, draftName), path); err != nil {
		return err
	}
	return w.folder.FS.SyncDir(filepath.Dir(path))
}

func (w *Writer) writeFrame(seal bool) error {
	n, frame := w.framer.At().Extent(), w.framer.Next(seal)
	if w.framer.At().Extent() == n {
		return w.write(frame)
	}
	// Only a draft can be renamed.
	if w.named {
		if err := w.draftFrom(w.file, w.written); err != nil {
			return err
		}
	}
	if err := w.write(frame); err != nil {
		return err
	}
	if err := w.publish(w.folder.completePath(n), w.view.extentSize()); err != nil {
		return err
	}
	_ = w.folder.FS.Remove(w.folder.activePath(n)) // if there is one, it only takes space
	return w.begin()
}

// drain writes all that is pending, and then a note if one is due.
func (w *Writer) drain() error {
	for w.framer.Pending() || w.noteDue {
		if !w.framer.Pending() {
			w.framer.Add(wal.Header{Type: uint8(record.ArchiveNote), Version: record.Version}, w.view.Append(nil))
			w.noteDue, w.view.Noted = false, true
		}
		if err := w.writeFrame(false); err != nil {
			return err
		}
	}
	return nil
}

// Last is the index of the last entry that has been added or skipped.
func (w *Writer) Last() uint64 { return w.view.Last.Index }

// Add takes the entry after the Last, and does not keep its payload.
func (w *Writer) Add(rec *wal.Record) error {
	if w.err != nil {
		return w.err
	} else if rec.Index != w.Last()+1 {
		return fmt.Errorf("entry %d was offered after entry %d", rec.Index, w.Last())
	}
	// A record that leaves its extent goes alone, so that the next has its note before any entry.
	if (w.noteDue || !w.framer.Fits(len(rec.Payload))) && w.explain(w.drain()) != nil {
		return w.err
	}
	if w.view.Last = IDOf(rec); w.framer.Fits(len(rec.Payload)) {
		w.framer.Add(rec.Header, bytes.Clone(rec.Payload))
		return nil
	}
	w.framer.Add(rec.Header, rec.Payload)
	return w.explain(w.drain())
}

// BeginAfter is for an archive without entries, which is not expected to have those up to index.
func (w *Writer) BeginAfter(index uint64) {
	w.view.Last, w.noteDue = record.EntryID{Index: index}, true
}

// Skip notes that the entries after the Last, up to index, are lost. It ends the extent, so
// that the entries of each one follow each other.
func (w *Writer) Skip(index uint64, now time.Time) error {
	if err := w.drain(); err != nil {
		return w.explain(err)
	}
	w.view.Gap, w.view.Last = record.ArchiveGap{First: w.Last() + 1, Last: index, Time: now.UnixMilli()}, record.EntryID{Index: index}
	return w.explain(w.writeFrame(true))
}

// Flush makes all that has been added a durable part of the archive.
func (w *Writer) Flush() error {
	if w.err != nil {
		return w.err
	}
	err := w.drain()
	n, length := w.framer.At().Extent(), wal.CopyLength(w.view.extentSize(), w.written)
	if err == nil && w.named {
		err = w.settle(length)
	} else if err == nil {
		err, w.named = w.publish(w.folder.activePath(n), length), true
	}
	// If it still has its turn, the next writer's copy will have all this.
	if err = w.explain(err); err == nil && !w.hasTurn() {
		err = ErrDisplaced
	}
	w.view.file, w.view.Damage, w.view.Settled = lastFile{w.folder.activePath(n), n, length}, nil, err == nil
	return err
}

func (w *Writer) hasTurn() bool {
	turn, err := w.folder.lastTurn()
	return err == nil && turn == w.view.turn
}

// explain notes an error, and tells whether it comes of having been displaced.
func (w *Writer) explain(err error) error {
	if w.err = err; err == nil {
		return nil
	} else if turn, listErr := w.folder.lastTurn(); listErr == nil && turn > w.view.turn {
		w.err = ErrDisplaced
	}
	return w.err
}

// View is the archive as of the last Flush, if nothing has been added since.
func (w *Writer) View() View { return w.view }

// Owns reports whether the archive is as this writer left it.
func (w *Writer) Owns(v *View) bool {
	named, _ := w.file.HasName(w.view.file.path) // or else it takes a new turn
	return named && !v.differs(&w.view)
}

// Close drops what has not been flushed.
func (w *Writer) Close() {
	if w.file != nil {
		_ = w.file.Close() // all that counts of it has been synced
	}
	_ = w.folder.FS.Remove(w.folder.writerPath(w.view.turn, draftName)) // if there is one, it only takes space
}
