package wal

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"syscall"
)

// With Config.TwoFiles, even extents live in the first of these and odd ones in
// the second, and only a file's header says which extent it is.
var twoFileNames = [2]string{"recoverylog1.bin", "recoverylog2.bin"}

// FileName is the name of the file that holds extent n.
func (c *Config) FileName(n uint64) string {
	if c.TwoFiles {
		return twoFileNames[n%2]
	}
	return ExtentName(n)
}

// numberTwoFiles says which extents the two files hold. One without a valid header
// was caught being reused, so it counts as the older. If it was really the newer,
// the other is full, and replay finds its successor missing.
func (c *Config) numberTwoFiles() ([]uint64, error) {
	var numbers, blank []uint64
	for i, name := range twoFileNames {
		h, ok, err := c.readHeader(name)
		if !ok && c.healFile(name) {
			h, ok, err = c.readHeader(name)
		}
		switch {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return nil, err
		case !ok:
			blank = append(blank, uint64(i))
		case h.number%2 != uint64(i):
			return nil, &DamageError{Path: c.shown(c.path(name)), Problem: "the file holds the other file's extent", remedy: remedyPath}
		default:
			numbers = append(numbers, h.number)
		}
	}
	if len(blank) == 1 && len(numbers) == 1 && numbers[0] > 0 {
		blank[0] = numbers[0] - 1
	}
	numbers = append(numbers, blank...)
	slices.Sort(numbers)
	return numbers, nil
}

// readHeader reads what the disk has, not the page cache: with no rename to come
// after its sync, a header is all that shows a file to be ready.
func (c *Config) readHeader(name string) (h extentHeader, ok bool, err error) {
	f, err := c.FS.Open(c.path(name))
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS) {
		f, err = c.FS.OpenRead(c.path(name))
	} else if err == nil {
		if err = errors.Join(f.Sync(), f.DropCache()); err != nil {
			f.Close()
		}
	}
	if err != nil {
		return h, false, err
	}
	defer f.Close()
	page := make([]byte, pageSize)
	if err := c.read(f, page, 0); errors.Is(err, ErrDamaged) {
		return h, false, nil
	} else if err != nil {
		return h, false, err
	}
	h, _, ok = decodeExtentHeader(page)
	return h, ok, nil
}

// Identify returns cfg with the StoreID, ExtentPages and TwoFiles of the log in
// cfg.Dir. If there is none, the error matches fs.ErrNotExist.
func Identify(cfg Config) (Config, error) {
	entries, err := cfg.FS.List(cfg.Dir)
	if err != nil {
		return cfg, err
	}
	for _, e := range slices.Backward(entries) {
		_, numbered := ParseExtentName(e.Name)
		if !numbered && !slices.Contains(twoFileNames[:], e.Name) {
			continue
		}
		found := cfg
		found.TwoFiles = !numbered
		if h, ok, err := found.readHeader(e.Name); err != nil {
			return cfg, err
		} else if ok {
			found.StoreID, found.ExtentPages = h.storeID, int(h.pages)
			if found.TwoFiles {
				found.Primaries, found.Secondaries, found.Retention = 2, 0, Circular
			}
			return found, nil
		}
	}
	return cfg, fmt.Errorf("%s holds no recovery log: %w", cfg.Dir, fs.ErrNotExist)
}

// BelongsTo reports whether the log is of that store.
func (l *Log) BelongsTo(storeID [16]byte) bool { return l.cfg.StoreID == storeID }
