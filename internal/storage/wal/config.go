package wal

import (
	"fmt"
	"path/filepath"

	"github.com/keelq/keelq/internal/storage/vfs"
)

// Retention says what becomes of an extent that no holder needs.
type Retention uint8

const (
	// Circular reuses it at once.
	Circular Retention = iota
	// Manual leaves it for the operator.
	Manual
	// Automatic keeps it for reuse, or deletes it.
	Automatic
	// Archive is Automatic, once the extent is marked as archived.
	Archive
)

const (
	pageSize = vfs.PageSize

	minExtentPages = 4
	maxExtentPages = 1<<offsetBits/pageSize - 1
	minPrimaries   = 2
	maxFramePages  = 4096

	// MaxPayload is the size of the largest record.
	MaxPayload = 128 << 20
)

// Config describes a log. StoreID and ExtentPages are fixed by Create; the rest
// may differ from one Open to the next.
type Config struct {
	FS      vfs.FS
	Dir     string // the folder of the extents
	StoreID [16]byte
	// NotePath, if set, is a file outside Dir that notes how far the log has been written.
	NotePath string

	ExtentPages int // of 4 KiB, the header's included
	Primaries   int
	Secondaries int
	BufferPages int // the largest write

	Retention Retention

	// TwoFiles keeps a circular log of two primaries and no secondaries under
	// two fixed names.
	TwoFiles bool
	// Elastic lets a circular log exceed its primaries and secondaries: by what is
	// held behind the window, and through Overdraw.
	Elastic bool
	// FirstExtent is where Create starts numbering.
	FirstExtent uint64

	inspection *inspection // set by Inspect
}

func (c *Config) check() error {
	var problem string
	switch {
	case c.ExtentPages < minExtentPages || c.ExtentPages > maxExtentPages:
		problem = fmt.Sprintf("LogFilePages is %d; set it between %d and %d", c.ExtentPages, minExtentPages, maxExtentPages)
	case c.Primaries < minPrimaries:
		problem = fmt.Sprintf("LogPrimaryFiles is %d; set it to %d or more", c.Primaries, minPrimaries)
	case c.Secondaries < 0:
		problem = fmt.Sprintf("LogSecondaryFiles is %d; set it to 0 or more", c.Secondaries)
	case c.BufferPages < 1 || c.BufferPages > maxFramePages:
		problem = fmt.Sprintf("LogBufferPages is %d; set it between 1 and %d", c.BufferPages, maxFramePages)
	case c.TwoFiles && (c.Retention != Circular || c.maxExtents() != 2):
		problem = "a log of two files must be circular, with two primaries and no secondaries"
	case c.Retention > Archive:
		problem = fmt.Sprintf("retention %d is unknown", c.Retention)
	default:
		return nil
	}
	return fmt.Errorf("recovery log in %s: %s", c.Dir, problem)
}

func (c *Config) extentSize() int64 { return int64(c.ExtentPages) * pageSize }

// extentSpace is what an extent has for frames.
func (c *Config) extentSpace() int64 { return c.extentSize() - pageSize }

func (c *Config) maxExtents() int { return c.Primaries + c.Secondaries }

func (c *Config) path(name string) string {
	if n, ok := ParseExtentName(name); ok {
		name = c.FileName(n)
	}
	return filepath.Join(c.inspection.folderOf(name, c.Dir), name)
}

func (c *Config) extentPath(n uint64) string { return c.path(ExtentName(n)) }

func roundUpToPage(n int64) int64 { return (n + pageSize - 1) / pageSize * pageSize }
