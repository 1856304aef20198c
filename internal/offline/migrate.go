package offline

import (
	"context"
	"fmt"

	"github.com/keelq/keelq/internal/errlog"
	"github.com/keelq/keelq/internal/home"
	"github.com/keelq/keelq/internal/qmgr"
)

// Migrate gives a stopped queue manager the log that to describes, which comes
// from q.With, and then rewrites qm.ini. If it is interrupted, it can be repeated.
// also is told what goes to the error log.
func Migrate(ctx context.Context, q, to *home.QMgr, also func(errlog.Entry)) error {
	if err := to.CheckLogFolder(); err != nil {
		return err
	}
	before, after := q.Config(), to.Config()
	unlock, err := lock(before) // only for its clearer refusal
	if err != nil {
		return err
	}
	unlock()
	errorLog, err := q.OpenErrorLog()
	if err != nil {
		return err
	}
	defer errorLog.Close()
	before.Report = func(e errlog.Entry) { errorLog.Report(e); also(e) }
	after.Report = before.Report
	if err := qmgr.MigrateLog(ctx, before, after); err != nil {
		return err
	}
	if err := to.Save(); err != nil {
		return fmt.Errorf("the log has been migrated, but qm.ini does not say so yet: %w; put that right, and run the same command again", err)
	}
	return nil
}
