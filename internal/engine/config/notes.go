package config

import (
	"encoding/hex"
	"encoding/json"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/storage/vfs"
)

// Notes are small files in the data folder, by which one process tells the next what it
// has learnt. No message depends on one, so one that cannot be read says nothing.
const (
	damageNoteName  = "damage.json"
	backupNoteName  = "last-backup.json"
	archiveNoteName = "archive.json"
	noteVersion     = 1
)

type note[T any] struct {
	FormatVersion int `json:"formatVersion"`
	Note          T   `json:"note"`
}

func readNote[T any](c *Config, name string) (content T) {
	var n note[T]
	if b, err := vfs.ReadFile(c.FS, filepath.Join(c.DataDir, name)); err == nil && json.Unmarshal(b, &n) == nil && n.FormatVersion == noteVersion {
		return n.Note
	}
	return content
}

func writeNote[T any](c *Config, name string, content T) error {
	b, err := json.Marshal(note[T]{noteVersion, content})
	if err != nil {
		return err
	}
	return vfs.WriteFileAtomic(c.FS, filepath.Join(c.DataDir, name), append(b, '\n'))
}

// NotedDamage returns the paths of the queue files that a start is to verify.
func (c *Config) NotedDamage() (paths []string) {
	for _, rel := range readNote[[]string](c, damageNoteName) {
		paths = append(paths, filepath.Join(c.DataDir, filepath.FromSlash(rel)))
	}
	return paths
}

func (c *Config) SetNotedDamage(paths []string) error {
	var files []string
	for _, path := range paths {
		if rel, err := filepath.Rel(c.DataDir, path); err == nil {
			files = append(files, filepath.ToSlash(rel))
		}
	}
	if len(files) > 0 {
		slices.Sort(files)
		return writeNote(c, damageNoteName, slices.Compact(files))
	}
	if err := c.FS.Remove(filepath.Join(c.DataDir, damageNoteName)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// NoteDamage has the next start of a stopped queue manager verify these queue files.
func (c *Config) NoteDamage(paths []string) error {
	if len(paths) == 0 {
		return nil
	}
	return c.SetNotedDamage(append(c.NotedDamage(), paths...))
}

// LastBackup describes the last backup that lacked nothing. Its time is zero if none is known.
type LastBackup struct {
	Time    time.Time `json:"time"`
	Folder  string    `json:"folder"`
	StoreID string    `json:"storeId"`
	// OfEarlierLog is set if the log has been replaced since, so that it cannot be rolled forward to now.
	OfEarlierLog bool `json:"-"`
}

// NoteBackup is for a stopped queue manager, whose log has that store id.
func (c *Config) NoteBackup(at time.Time, folder string, storeID [16]byte) error {
	return writeNote(c, backupNoteName, LastBackup{Time: at, Folder: folder, StoreID: hex.EncodeToString(storeID[:])})
}

func (c *Config) LastBackup(storeID [16]byte) LastBackup {
	b := readNote[LastBackup](c, backupNoteName)
	b.OfEarlierLog = !b.Time.IsZero() && b.StoreID != hex.EncodeToString(storeID[:])
	return b
}

// GroupArchive is the archive that a member has seen its group write. The note outlasts the
// group, so that the queue manager goes on with that archive, in the same way.
type GroupArchive struct {
	Folder  string `json:"folder"`
	StoreID string `json:"storeId"`
}

// Is reports whether it is the archive whose extents have that store id.
func (a GroupArchive) Is(storeID [16]byte) bool { return a.StoreID == hex.EncodeToString(storeID[:]) }

// NoteGroupArchive is for the one in LogArchivePath.
func (c *Config) NoteGroupArchive(storeID [16]byte) (GroupArchive, error) {
	a := GroupArchive{c.LogArchivePath, hex.EncodeToString(storeID[:])}
	return a, writeNote(c, archiveNoteName, a)
}

// ForgetGroupArchive is for a queue manager whose history no longer goes on from that archive.
func (c *Config) ForgetGroupArchive() error {
	if c.GroupArchive() == (GroupArchive{}) {
		return nil
	}
	return writeNote(c, archiveNoteName, GroupArchive{})
}

// GroupArchive is the zero value if none has been noted.
func (c *Config) GroupArchive() GroupArchive { return readNote[GroupArchive](c, archiveNoteName) }
