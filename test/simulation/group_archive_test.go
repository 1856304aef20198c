package simulation

import (
	"errors"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/storage/archive"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/storage/wal"
	"github.com/keelq/keelq/internal/testkit"
)

const (
	archiveMount = "/archive"
	archiveDelay = 5 * time.Second
)

// archives are those of a group that has any. They lie on a file server, which no fault of a host's reaches.
type archives struct {
	server *simdisk.Disk
	shared bool
}

func (a *archives) folderOf(h *host) archive.Folder {
	if a.shared {
		return archive.Folder{FS: a.server, Dir: archiveMount + "/all"}
	}
	return archive.Folder{FS: a.server, Dir: archiveMount + "/" + h.Name}
}

func (a *archives) configure(cfg *engine.Config, h *host) {
	cfg.FS = &testkit.SharedMount{FS: h.disk, Dir: archiveMount, Server: a.server}
	cfg.LogArchivePath, cfg.LogArchiveDelay = a.folderOf(h).Dir, archiveDelay
}

// awaitArchives requires what has been applied to be archived within the delay, now that all is calm.
func (g *group) awaitArchives() error {
	if g.archives == nil {
		return nil
	}
	index := g.processes()[0].member.Status().Index
	time.Sleep(archiveDelay)
	for _, p := range g.processes() {
		m, _ := p.member.Manager()
		if !p.host.linear || m == nil {
			continue
		}
		view, err := g.archives.folderOf(p.host).Look(archive.View{})
		if status := m.Status().Archive; err != nil || view.Last.Index < index || status.Err != nil {
			return fmt.Errorf("the archive of %s has come to entry %d, and not %d: %w, %+v", p.host.Name, view.Last.Index, index, err, status)
		}
	}
	return nil
}

// checkArchives follows the stop of all members.
func (g *group) checkArchives() error {
	for _, h := range g.hosts {
		if g.archives == nil || !h.linear || g.removed[h] {
			continue
		}
		m, err := checkpoint.Stored(h.disk, g.config.DataDir)
		if err == nil {
			err = g.checkArchive(g.archives.folderOf(h), m)
		}
		if err != nil {
			return fmt.Errorf("the archive of %s: %w", h.Name, err)
		}
	}
	return nil
}

// checkArchive reads every record. The entries must follow each other, and give the running checksum
// that the member has of all that it applied, at each takeover and at the end.
func (g *group) checkArchive(folder archive.Folder, m *checkpoint.Manifest) error {
	log, tail, err := folder.Open()
	if log == nil || tail.Damage != nil {
		return errors.Join(errors.New("it cannot be read"), err, tail.Damage)
	}
	defer log.Close()
	sums := map[uint64]uint32{m.Cut.Index: m.History}
	for _, takeover := range m.Lineage {
		if takeover.Sum != 0 {
			sums[takeover.Takeover+1] = takeover.Sum
		}
	}
	var last wal.Header
	var sum uint32
	var known bool
	var gap record.ArchiveGap
	table := crc32.MakeTable(crc32.Castagnoli)
	err = log.Scan(wal.ExtentStart(log.Extents()[0]), func(rec wal.Record) error {
		if record.Type(rec.Type) == record.ArchiveNote {
			note, err := record.ReadArchiveState(rec.Payload)
			gap = note.Gap
			return err
		} else if rec.Index == 0 {
			return nil
		}
		if rec.Index != last.Index+1 && last.Index != 0 {
			if known = false; gap.Last != rec.Index-1 || g.count("KLQ0614E") == 0 || !g.mayLoseEntries() {
				return fmt.Errorf("entry %d follows entry %d; the last note has %+v", rec.Index, last.Index, gap)
			}
			g.note("gap")
		} else if last.Index != 0 && (rec.Term < last.Term || (rec.Term > last.Term) != (record.Type(rec.Type) == record.Takeover)) {
			return fmt.Errorf("%+v follows %+v", rec.Header, last)
		}
		last, sum = rec.Header, crc32.Update(sum, table, rec.Payload[:min(len(rec.Payload), 64)])
		if want, ok := sums[rec.Index]; ok && known && sum != want {
			return fmt.Errorf("it has other entries up to %d than the member has applied", rec.Index)
		} else if ok {
			sum, known = want, true
		}
		g.note("archived")
		return nil
	})
	if err == nil && tail.Last.Index < m.Cut.Index {
		err = fmt.Errorf("it ends with entry %d, and the member has applied %d", tail.Last.Index, m.Cut.Index)
	}
	return err
}

// mayLoseEntries is true if a member has had a circular log, or lost its log, or left with it.
func (g *group) mayLoseEntries() bool {
	return g.count("circular") > 0 || g.count("destroyed") > 0 || len(g.removed) > 0
}
