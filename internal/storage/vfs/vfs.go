// Package vfs is the only way to the disk. It has two implementations: the
// real filesystem, and a simulated one that loses power, fills up, fails and
// stalls.
//
// Nothing is durable until it is synced: a file's bytes and length by
// File.Sync, and its name (after Create, Rename, Remove or Mkdir) by
// FS.SyncDir on the folder that holds it.
package vfs

import (
	"errors"
	"io"
)

// PageSize is the unit in which a power cut may damage a write in progress.
const PageSize = 4096

var (
	// ErrNoSpace matches the error of an operation that met a full disk or quota.
	ErrNoSpace = errors.New("no space left on the disk")
	// ErrLocked matches the error of Lock when another holder has the lock.
	ErrLocked = errors.New("locked by another process")
)

// FS is a filesystem. Errors name their path, and match fs.ErrNotExist,
// fs.ErrExist, ErrNoSpace and ErrLocked. What it creates is private to the owner.
type FS interface {
	// Create opens name for reading and writing, making it or emptying it.
	Create(name string) (File, error)
	// Open opens an existing file for reading and writing.
	Open(name string) (File, error)
	// OpenRead opens an existing file for reading.
	OpenRead(name string) (File, error)
	// Rename replaces any file called to.
	Rename(from, to string) error
	// Remove removes a file or an empty folder.
	Remove(name string) error
	Mkdir(name string) error
	SyncDir(name string) error
	// List returns a folder's entries, sorted by name.
	List(dir string) ([]Info, error)
	Stat(name string) (Info, error)
	// Lock makes name if need be and holds it exclusively until Close or the
	// end of the process.
	Lock(name string) (io.Closer, error)
	// Space describes the filesystem that holds dir.
	Space(dir string) (Space, error)
	// Locate says where name really is, or would be if it were made.
	Locate(name string) (Place, error)
}

// File is an open file. Its methods may be called concurrently.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	// Sync makes the bytes and the length durable. After it has failed, the
	// unsynced bytes may stay readable without ever reaching the disk.
	Sync() error
	// WriteBack waits for the bytes that it last sent to the disk, and sends those written
	// since, so that a later Sync has little to do. It promises no durability. Its error
	// must be treated as that of Sync, which will not repeat it.
	WriteBack() error
	// Allocate extends the file to at least size bytes, and claims their disk
	// space so that writing them cannot meet a full disk.
	Allocate(size int64) error
	Truncate(size int64) error
	Size() (int64, error)
	// HasName reports whether name leads to this file, which it does not once the
	// file has been deleted or replaced.
	HasName(name string) (bool, error)
	// DropCache asks that clean cached pages be forgotten, so that later reads
	// see what the disk really holds.
	DropCache() error
}

// Info describes a file or a folder.
type Info struct {
	Name  string // without the folder
	Size  int64
	IsDir bool
}

// Space is a filesystem's capacity, in bytes. Blocks that it reserves are in neither figure, so
// that Total less Free is what files take, and a share is the one that df shows.
type Space struct {
	Free, Total int64
}

// Place is where a name leads.
type Place struct {
	Path  string // absolute, and without symbolic links
	Mount string // the folder at which its filesystem is mounted
}
