package replica

import "github.com/keelq/keelq/internal/engine"

// Installing reports whether a stopped member's files are partly those of a snapshot.
// Its next start replaces the rest.
func Installing(cfg engine.Config) bool {
	m := &Member{cfg: Config{QMgr: cfg}}
	_, err := cfg.FS.Stat(m.incomingManifest())
	return err == nil
}
