package wal

import (
	"errors"
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/storage/vfs"
)

// Copies is a Config.FS that keeps each of the log's files more than once, and reads one
// copy. Only the log can tell that what it has read is wrong.
type Copies interface {
	// Heal gives each copy of an extent the frames that only another has whole.
	Heal(path string)
	// Align makes the copies the same from that offset on, durably.
	Align(path string, from int64) error
	// Shown is the path of the copy that is read.
	Shown(path string) string
}

// DurableWriter is a file of Copies, for which a write and its sync are cheaper as one call.
type DurableWriter interface {
	WriteDurably(b []byte, offset int64) error
}

// shown is a path as the operator is told it.
func (c *Config) shown(path string) string {
	if copies, ok := c.FS.(Copies); ok {
		return copies.Shown(path)
	}
	return path
}

func (c *Config) shownExtent(n uint64) string { return c.shown(c.extentPath(n)) }

// heal reports whether reading extent n again may give a better result.
func (c *Config) heal(n uint64) bool { return c.healFile(c.FileName(n)) }

func (c *Config) healFile(name string) bool {
	copies, ok := c.FS.(Copies)
	if ok {
		copies.Heal(c.path(name))
	}
	return ok
}

// healing reads the record at p. After damage it heals, one by one, the extents that the
// record may reach into.
func (l *Log) healing(p Pos, read func() error) error {
	err := read()
	for n := p.Extent(); err != nil; n++ {
		err = l.explain(p, err)
		if !errors.Is(err, ErrDamaged) || n > p.Extent()+uint64(MaxPayload/l.cfg.extentSpace())+1 ||
			n > p.Extent() && !vfs.Exists(l.cfg.FS, l.cfg.extentPath(n)) || !l.cfg.heal(n) {
			break
		}
		err = read()
	}
	return err
}

// alignCopies lets a start judge the last writes by the copy that it reads.
func (l *Log) alignCopies() error {
	copies, ok := l.cfg.FS.(Copies)
	if !ok {
		return nil
	}
	if frames := l.tail.unproven; len(frames) > 0 && frames[0].pos.Extent() < l.end.Extent() {
		if err := copies.Align(l.cfg.extentPath(frames[0].pos.Extent()), frames[0].pos.Offset()); err != nil {
			return err
		}
	} else if len(frames) > 0 {
		return copies.Align(l.cfg.extentPath(l.end.Extent()), frames[0].pos.Offset())
	}
	return copies.Align(l.cfg.extentPath(l.end.Extent()), l.end.Offset())
}

// IsExtent reports whether a file of that name holds an extent, of any type of log.
func IsExtent(name string) bool {
	_, numbered := ParseExtentName(name)
	return numbered || slices.Contains(twoFileNames[:], name)
}

// IsKept reports whether a file of that name is an extent, or is kept to become one.
func IsKept(name string) bool {
	_, reusable := parseFileName('R', name)
	return reusable || IsExtent(name)
}

// IsOwn reports whether the log makes files of that name, if only for a moment.
func IsOwn(name string) bool {
	return name == draftName || IsKept(strings.TrimSuffix(name, vfs.TempSuffix))
}
