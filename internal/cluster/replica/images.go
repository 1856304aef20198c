package replica

import (
	"fmt"
	"slices"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/model/roster"
)

// imageLogMB is the IMGLOGLN that suits this member's log, or 0 if that keeps no images.
func (m *Member) imageLogMB() uint64 {
	if cfg := m.cfg.QMgr.WithDefaults(); cfg.Shape().Linear {
		return uint64(cfg.ImageLogMB())
	}
	return 0
}

// scheduleImages has the active member turn on automatic images once any member's log is
// linear. The schedule is the group's, so nobody can set it while creating or migrating a member.
func (n *node) scheduleImages() {
	if n.watch.scheduled || n.role() != roster.Active {
		return
	}
	lengths := []uint64{n.imageLogMB()}
	for _, h := range n.peers.heard {
		lengths = append(lengths, h.imageLogMB)
	}
	mb := slices.Max(lengths)
	if n.watch.scheduled = mb > 0; mb == 0 || engine.HasImageSchedule(n.manager.Object(object.QMgr, "")) {
		return
	}
	// Not among the streams, which would be waited for before the Manager refuses it.
	go func() {
		err := n.manager.Define(n.life.ctx, object.QMgr, "", func(old *object.Def) (map[string]string, error) {
			return old.With(engine.ImageSchedule(int64(mb))).Attrs, nil
		})
		if err != nil {
			_ = n.life.do(n.life.ctx, func() { n.watch.scheduled = false }) // or the next active member sees to it
			return
		}
		n.report(errlog.Entry{
			ID: "KLQ0611I", Text: fmt.Sprintf("The group now has IMGSCHED(AUTO) and IMGLOGLN(%d), since a member has a linear log.", mb),
			Explanation: "Each such member takes its own media images, which lets it free its log.",
		})
	}()
}
