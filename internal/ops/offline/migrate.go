package offline

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/storage/checkpoint"
)

// Migrate gives a stopped queue manager the log that to describes, which comes
// from q.With, and then rewrites qm.ini. If it is interrupted, it can be repeated.
// also is told what goes to the error log.
func Migrate(ctx context.Context, q, to *home.QMgr, also func(errlog.Entry)) error {
	if err := to.CheckLogFolder(); err != nil {
		return err
	}
	before, after := q.Config(), to.Config()
	unlock, err := lockWhole(before)
	if err != nil {
		return err
	}
	manifest, _ := checkpoint.Stored(before.FS, q.DataDir) // opening it reports any fault
	if member := memberOf(manifest); member != nil {
		defer unlock()
		return migrateMember(member, manifest.Log, q, to)
	}
	unlock()
	errorLog, err := q.OpenErrorLog()
	if err != nil {
		return err
	}
	defer errorLog.Close()
	before.Report = func(e errlog.Entry) { errorLog.Report(e); also(e) }
	after.Report = before.Report
	if err := engine.MigrateLog(ctx, before, after); err != nil {
		return err
	}
	if err := to.Save(); err != nil {
		return fmt.Errorf("the log has been migrated, but qm.ini does not say so yet: %w; put that right, and run the same command again", err)
	}
	return nil
}

// migrateMember changes only what needs no new log. A member's holds its vote, and
// entries that are in no checkpoint.
func migrateMember(member *Member, have checkpoint.LogShape, q, to *home.QMgr) error {
	_, want := to.Config().NewLog([16]byte{})
	switch {
	case want.Linear || want.Syncpoint:
		return reason.NotSupported.Errorf("%s is %v, and a member's log is always circular: the other members are its media recovery; nothing was changed", q.Name, member)
	case want != have || filepath.Clean(to.LogDir) != filepath.Clean(q.LogDir):
		return reason.NotSupported.Errorf("%s is %v, whose log cannot be moved or given another extent size; nothing was changed. "+
			"While the other members run, delete this one, create it with the log that you want, and start it with the same --node and --peers: it then copies the queues from them", q.Name, member)
	}
	return to.Save()
}
