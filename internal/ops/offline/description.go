package offline

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"path/filepath"

	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/vfs"
)

const (
	descriptionName = "backup.json"
	// formatVersion is that of backups and of salvage reports.
	formatVersion = 1
)

// Why a folder has no description that can be used.
var (
	errInterrupted    = errors.New("was interrupted or is still being written")
	errNoBackup       = errors.New("holds no backup")
	errBadDescription = errors.New("is damaged or has been edited")
)

// description is what backup.json says.
type description struct {
	Backup
	Ini string `json:"qmIni"`
	// The original's folders, which a restored queue manager must not share.
	LogDir         string `json:"logDir"`
	LogArchivePath string `json:"logArchivePath,omitempty"`
}

// Incomplete says what the backup has lacked since it was taken, if anything.
func (b *Backup) Incomplete() error {
	if len(b.Lost) == 0 {
		return nil
	}
	return fmt.Errorf("the backup was taken without %s", b.LossText())
}

// manifest reads that of the backup in dir, which d describes.
func (d *description) manifest(fsys vfs.FS, dir string) (*checkpoint.Manifest, error) {
	data := filepath.Join(dir, backupData)
	m, err := checkpoint.Inspect(fsys, data, nil)
	if err == nil && (m == nil || m.Cut.Index != d.Index) {
		return nil, fmt.Errorf("%s has %w that belongs to this backup; use another backup", data, checkpoint.ErrNoManifest)
	}
	return m, err
}

// envelope is the same in every version. The checksum is the CRC-32C of the
// content without the white space between its tokens.
type envelope struct {
	FormatVersion int             `json:"formatVersion"`
	Checksum      uint32          `json:"checksum"`
	Content       json.RawMessage `json:"backup"`
}

func (e *envelope) sum() uint32 {
	var compact bytes.Buffer
	_ = json.Compact(&compact, e.Content) // it has been parsed; if it is absent, the sum is of nothing
	return crc32.Checksum(compact.Bytes(), crc32.MakeTable(crc32.Castagnoli))
}

func writeDescription(fsys vfs.FS, dir string, d description) error {
	content, err := json.Marshal(d)
	if err != nil {
		return err
	}
	e := envelope{FormatVersion: formatVersion, Content: content}
	e.Checksum = e.sum()
	return writeJSON(fsys, filepath.Join(dir, descriptionName), e)
}

func writeJSON(fsys vfs.FS, path string, v any) error {
	b, err := json.MarshalIndent(v, "", "  ")
	if err != nil {
		return err
	}
	return vfs.WriteFileAtomic(fsys, path, append(b, '\n'))
}

func readDescription(fsys vfs.FS, dir string) (*description, error) {
	path := filepath.Join(dir, descriptionName)
	b, err := vfs.ReadFile(fsys, path)
	switch {
	case errors.Is(err, fs.ErrNotExist) && vfs.Exists(fsys, filepath.Join(dir, incompleteName)):
		return nil, fmt.Errorf("the backup in %s %w; use an earlier one", dir, errInterrupted)
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("%s %w, since it has no %s; give the folder that keelq backup wrote", dir, errNoBackup, descriptionName)
	case err != nil:
		return nil, err
	}
	d, err := parseDescription(b)
	if err != nil {
		return nil, fmt.Errorf("%s %w", path, err)
	}
	return d, nil
}

func parseDescription(b []byte) (*description, error) {
	var e envelope
	var d description
	switch err := json.Unmarshal(b, &e); {
	case err == nil && e.FormatVersion > formatVersion:
		return nil, fmt.Errorf("has format version %d, and this keelq reads up to %d; run the release that wrote it, or a later one", e.FormatVersion, formatVersion)
	case err != nil || e.FormatVersion < 1 || e.sum() != e.Checksum || json.Unmarshal(e.Content, &d) != nil:
		return nil, fmt.Errorf("%w; use another copy of it, or another backup", errBadDescription)
	}
	return &d, nil
}
