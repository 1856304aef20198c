package daemon

import (
	"context"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/cluster/replica"
	"github.com/keelq/keelq/internal/ops/home"
)

// Dissolve makes a stopped member a standalone queue manager. If it is cut short, it may be repeated.
func Dissolve(ctx context.Context, qm *home.QMgr) error {
	lock, err := acquire(qm)
	if err != nil {
		return err
	}
	defer lock.Close()
	cfg, errorLog, err := qm.Prepare(nil)
	if err != nil {
		return err
	}
	defer errorLog.Close()
	// Its files stand alone already if it never joined, or if only qm.ini is left to change.
	if err := replica.Dissolve(ctx, cfg); err != nil && (reason.Of(err) != reason.NotSupported || qm.Settings.Group.Node == "") {
		return err
	}
	return qm.Join(home.Group{}, "", "")
}
