package simulation

import (
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/keelq/keelq/internal/base/chans"
	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/storage/wal"
)

// chooseLogs makes the logs of half of the groups linear. In some of those, hosts begin with a
// circular log, and are migrated at a start.
func (g *group) chooseLogs() {
	rng := rand.New(rand.NewPCG(g.seed, 6))
	if rng.IntN(2) == 0 {
		return
	}
	if g.retention = wal.Archive; rng.IntN(3) > 0 {
		g.archives = &archives{server: simdisk.New(g.seed), shared: rng.IntN(2) == 0}
	} else {
		g.retention = []wal.Retention{wal.Automatic, wal.Automatic, wal.Manual, wal.Archive}[rng.IntN(4)]
	}
	g.mixed = rng.IntN(3) == 0
	if g.imagePolicy = map[string]string{"IMGSCHED": "AUTO", "IMGLOGLN": "1", "IMGINTVL": "1"}; rng.IntN(3) == 0 {
		g.imagePolicy = nil
	}
}

// configOf is for the host's next start. It needs the group's mutex while the group runs.
func (g *group) configOf(h *host) engine.Config {
	// The first release runs no linear member.
	if !h.linear && g.retention != wal.Circular && h.maxLevel > 1 && (!g.mixed || g.fate.IntN(3) == 0) {
		h.linear = true
	}
	cfg := g.config
	if cfg.FS, cfg.LogFilePages = h.disk, h.filePages; h.linear {
		if cfg.LogRetention = g.retention; g.archives != nil {
			g.archives.configure(&cfg, h)
		}
	} else {
		g.note("circular")
	}
	// Some members' logs are mirrored, from the start or from their upgrade on.
	if g.sabotage == nil && h.maxLevel > 1 && (g.seed+uint64(h.Name[0]))%5 == 0 {
		cfg.LogMirrorDir = "/mirror/SIM/active"
	}
	return cfg
}

// needsOperator is true of logs that no design drains on a full disk.
func (g *group) needsOperator() bool {
	return g.retention == wal.Manual || g.retention == wal.Archive && g.archives == nil
}

// checkOwnLog fails if a member had to ask the others for what its images promise.
func (p *process) checkOwnLog(e errlog.Entry) {
	if e.ID == "KLQ0610W" && (!p.unlucky.Load() || strings.Contains(e.Text, "does not hold all")) {
		p.model.fail(fmt.Errorf("member %s: %s", p.host.Name, e.Text))
	}
}

// rebuildFromLog has a member take images, or rebuild its queues from its own log, whatever its role.
func (g *group) rebuildFromLog(p *process) {
	m, _ := p.member.Manager()
	if m == nil || !p.host.linear {
		return
	}
	images := g.fate.IntN(3) == 0
	g.logf("%s: rebuilds its queues, or takes images: %v", p.host.Name, images)
	g.background.Go(func() { _ = rebuildAll(m, images) }) // checkOwnLog sees what matters
}

func rebuildAll(m *engine.Manager, imagesOnly bool) (err error) {
	for _, def := range m.Objects(object.QLocal, object.Sub) {
		if !m.Recovery().Recoverable(def) {
			continue
		} else if imagesOnly {
			err = m.Recovery().RecordImages(ctx, []object.ID{def.ID})
		} else {
			_, err = m.Recovery().Recover(ctx, def.ID)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// rebuildEverywhere shows that each linear log holds every message of its member.
func (g *group) rebuildEverywhere() error {
	for _, p := range g.processes() {
		if m, _ := p.member.Manager(); m != nil {
			if err := rebuildAll(m, false); err != nil && !chans.Closed(m.Done()) {
				return fmt.Errorf("member %s: %w", p.host.Name, err)
			}
		}
	}
	return nil
}
