package wal

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/keelq/keelq/internal/storage/vfs"
)

// Create makes the folder and the primary extents, durably and in that version (see
// SetVersion), and returns the cursor of the empty log. It may be repeated after an interruption, but
// returns ErrNotEmpty if a record was ever written there.
func Create(cfg Config, version int) (Cursor, error) {
	if err := cfg.check(); err != nil {
		return Cursor{}, err
	}
	if err := cfg.create(uint32(min(version, FormatVersion))); err != nil {
		return Cursor{}, fmt.Errorf("create the recovery log in %s: %w", cfg.Dir, err)
	}
	start := ExtentStart(cfg.FirstExtent)
	return Cursor{Pos: start, proven: start}, nil
}

func (c *Config) create(version uint32) error {
	if err := vfs.MkdirAll(c.FS, c.Dir); err != nil {
		return err
	}
	found, err := c.list()
	if err != nil {
		return err
	}
	if len(found.reusable) > 0 {
		return notEmpty(reuseName(found.reusable[0]))
	}
	for _, n := range found.extents {
		if err := c.checkBlank(n); err != nil {
			return err
		}
	}
	for _, n := range found.extents {
		if err := c.remove(ExtentName(n)); err != nil {
			return err
		}
	}
	for n := range uint64(c.Primaries) {
		if err := c.createExtent(c.FirstExtent+n, version, nil); err != nil {
			return err
		}
	}
	return c.FS.SyncDir(c.Dir)
}

// checkBlank requires zeros after the header. It does not look for valid
// frames, because a damaged header would hide them.
func (c *Config) checkBlank(n uint64) error {
	f, err := c.FS.OpenRead(c.extentPath(n))
	if err != nil {
		return err
	}
	defer f.Close()
	chunk := make([]byte, len(zeros))
	for offset := int64(pageSize); ; offset += int64(len(chunk)) {
		size, err := f.ReadAt(chunk, offset)
		switch {
		case !bytes.Equal(chunk[:size], zeros[:size]):
			return notEmpty(c.FileName(n))
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		}
	}
}

func notEmpty(name string) error {
	return fmt.Errorf("%w (%s); restore the data that belongs to it, or move the folder away, or choose another LogPath", ErrNotEmpty, name)
}
