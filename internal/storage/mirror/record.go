package mirror

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"path/filepath"
	"syscall"

	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/wal"
)

// RecordFile says which copies are current. It is in the data folder, and among each copy's
// extents, and a copy is current if it has the data folder's record.
const RecordFile = "log.mirror"

// The file has the record on each of two pages, which are overwritten one after the other: a
// torn write spares one, and a full disk does not matter.
//
//	| magic 8 | checksum 4 | version 4 | record | zeros |
const (
	recordMagic   = "KEELQMIR"
	recordVersion = 1
	recordPages   = 2
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

type record struct {
	StoreID [16]byte
	// Owner outlasts a change of the store id, and so tells an earlier log from another queue manager's.
	Owner uint64
	// Generation rises with each record. It is 0 in a copy that is being rebuilt.
	Generation uint64
	// Token is new in each record. Base is that of the data folder's record when this one was begun.
	Token, Base uint64
	DataDir     uint32 // the checksum of its path
	Alone       bool   // only one copy is current
	Unmirrored  bool   // and no other is wanted
	Mounts      [2]mount
}

// mount is where a copy's disk was when that was last current.
type mount struct {
	Dir    uint32 // the checksum of the copy's path
	Length uint32 // of the mount point's
}

func pathSum(path string) uint32 { return crc32.Checksum([]byte(filepath.Clean(path)), castagnoli) }

func newToken() uint64 {
	var b [8]byte
	_, _ = rand.Read(b[:]) // never fails
	return binary.LittleEndian.Uint64(b[:])
}

func (r *record) encode() []byte {
	page := make([]byte, vfs.PageSize)
	copy(page, recordMagic)
	binary.LittleEndian.PutUint32(page[12:], recordVersion)
	_, _ = binary.Encode(page[16:], binary.LittleEndian, r) // it has a fixed size
	seal(page)
	return page
}

func seal(page []byte) {
	binary.LittleEndian.PutUint32(page[8:], crc32.Checksum(page[12:], castagnoli))
}

// readPages returns the later of the whole records, or nil, and the page that can best be spared.
func readPages(f vfs.File, path string) (best *record, spare int64, err error) {
	page := make([]byte, vfs.PageSize)
	for n := range int64(recordPages) {
		if size, readErr := f.ReadAt(page, n*vfs.PageSize); size < len(page) {
			if !errors.Is(readErr, io.EOF) {
				return nil, 0, readErr
			}
			continue
		}
		if !bytes.HasPrefix(page, []byte(recordMagic)) || binary.LittleEndian.Uint32(page[8:]) != crc32.Checksum(page[12:], castagnoli) {
			continue
		}
		if version := binary.LittleEndian.Uint32(page[12:]); version > recordVersion {
			return nil, 0, fmt.Errorf("%w: %s has version %d, and this keelq reads up to %d; run the release that wrote it, or a later one", wal.ErrNewerFormat, path, version, recordVersion)
		}
		r := new(record)
		_, _ = binary.Decode(page[16:], binary.LittleEndian, r) // it has a fixed size
		if best == nil || r.Generation > best.Generation {
			best, spare = r, 1-n
		}
	}
	return best, spare, nil
}

// fromDisk has later reads of f see what a power cut would leave. A killed process may have
// left it unsynced, and after a failed sync the cache holds what the disk never will.
func fromDisk(f vfs.File) error { return errors.Join(f.Sync(), f.DropCache()) }

// readRecord returns nil if dir has none that is whole.
func readRecord(fsys vfs.FS, dir string, durable bool) (*record, error) {
	if dir == "" {
		return nil, nil
	}
	path, open := filepath.Join(dir, RecordFile), fsys.OpenRead
	if durable {
		open = fsys.Open
	}
	f, err := open(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer f.Close()
	if durable {
		if err := errors.Join(fromDisk(f), fsys.SyncDir(dir)); err != nil {
			return nil, err
		}
	}
	r, _, err := readPages(f, path)
	return r, err
}

// existence says whether a folder that has lost its record may be given one.
type existence bool

const (
	mustExist existence = true
	mayBeNew  existence = false
)

func (r *record) write(fsys vfs.FS, dir string, exists existence) (err error) {
	path := filepath.Join(dir, RecordFile)
	f, err := fsys.Open(path)
	if errors.Is(err, fs.ErrNotExist) && exists == mayBeNew {
		f, err = fsys.Create(path)
	}
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	if err := f.DropCache(); err != nil {
		return err
	}
	_, spare, _ := readPages(f, path) // what cannot be read is overwritten
	for _, page := range [...]int64{spare, 1 - spare} {
		if _, err := f.WriteAt(r.encode(), page*vfs.PageSize); err != nil {
			return err
		}
		if err := f.Sync(); err != nil {
			return err
		}
	}
	return fsys.SyncDir(dir)
}

// ledger is the last record that the current copies have all been given.
type ledger struct {
	record
	// inDoubt is set until the data folder surely has it too.
	inDoubt bool
	// fresh is set until there is any record of this log.
	fresh bool
}

// noCopy is what record blames when the data folder is at fault.
const noCopy = -1

// record makes those the current copies: it writes to them first, and to the data folder
// last. It returns which has failed. p.recording is held.
func (p *Pair) record(copies lives, exists existence) (failed int, err error) {
	if p.closed {
		return noCopy, fs.ErrClosed
	}
	l := &p.ledger
	settle := func() error {
		if !l.inDoubt {
			return nil
		}
		err := l.write(p.FS, p.cfg.DataDir, mayBeNew)
		l.inDoubt = err != nil
		return err
	}
	if err := settle(); err != nil {
		return noCopy, err
	}
	next := l.record
	next.Generation, next.Token, next.Base, next.DataDir = l.Generation+1, newToken(), l.Token, pathSum(p.cfg.DataDir)
	next.Alone, next.Unmirrored = copies[0] == 0 || copies[1] == 0, len(p.copies) == 1
	var mounts [2]string
	for i, c := range p.copies {
		if next.Mounts[i] = l.mountOf(c.dir); copies[i] == 0 {
			continue
		}
		var disk vfs.FS = p.disk(i)
		if next.Alone {
			disk = p.FS // there is no other to turn to
		}
		if place, err := disk.Locate(c.dir); err == nil {
			next.Mounts[i], mounts[i] = mount{pathSum(c.dir), uint32(len(place.Mount))}, place.Mount
		}
		if err := next.write(disk, c.dir, exists); err != nil {
			return i, err
		}
	}
	*l = ledger{record: next, inDoubt: true}
	if err := settle(); err != nil {
		return noCopy, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.oneDisk = mounts[0] == mounts[1]
	return noCopy, nil
}

func (r *record) mountOf(dir string) mount {
	for _, m := range r.Mounts {
		if m.Dir == pathSum(dir) {
			return m
		}
	}
	return mount{}
}

// recordAll records the copies that are current, less one that cannot take the record.
func (p *Pair) recordAll() error {
	p.recording.Lock()
	defer p.recording.Unlock()
	copies := p.serving(current)
	failed, err := p.record(copies, mayBeNew)
	if failed == noCopy || copies[1-failed] == 0 {
		return err
	}
	copies[failed] = 0
	if _, otherErr := p.record(copies, mayBeNew); otherErr != nil {
		return errors.Join(err, otherErr)
	}
	p.takeOut(failed, err)
	return nil
}
