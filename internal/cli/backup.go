package cli

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/keelq/keelq/internal/local"
	"github.com/keelq/keelq/internal/offline"
	"github.com/keelq/keelq/internal/reason"
)

// oneFolder accepts exactly a folder's name, and makes it absolute.
func oneFolder(cmd *cobra.Command, dir *string) {
	cmd.Args = func(_ *cobra.Command, args []string) (err error) {
		if len(args) != 1 || args[0] == "" {
			return errors.New("name one folder; a queue manager is named with -m")
		}
		*dir, err = filepath.Abs(args[0])
		return err
	}
	cmd.ValidArgsFunction = cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
}

// absolute changes the paths that are not empty.
func absolute(paths ...*string) (err error) {
	for _, path := range paths {
		if *path != "" && err == nil {
			*path, err = filepath.Abs(*path)
		}
	}
	return err
}

// interruptibleWork is interruptible for work done in this process, which then ends
// with the same error as a call to the queue manager would.
func interruptibleWork() context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	context.AfterFunc(interruptible(), func() { cancel(local.ErrInterrupted) })
	return ctx
}

// steps is a progress bar for each step of a long job.
type steps struct {
	*progress
	app  *app
	step string
}

func (a *app) newSteps() *steps { return &steps{progress: &progress{}, app: a} }

func (s *steps) report(p offline.Progress) {
	if p.Step != s.step {
		s.clear()
		s.step, s.progress = p.Step, s.app.newProgress(p.Step+" (KiB)")
	}
	s.show(p.Done>>10, p.Total>>10)
}

func (a *app) backupCommand() *cobra.Command {
	var qmgrName, dir string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "backup DIR",
		Short: "Copy a queue manager, running or stopped, as it is at one instant",
		Long: `Copy a queue manager's definitions, persistent messages and qm.ini into DIR, which
must be empty or new. It keeps serving. Every message is verified as it is copied.

If a queue is damaged, the backup has all that is intact, and the command fails.
Any member of a group can be backed up, and restores as a standalone queue manager.`,
		Example: `  keelq backup /backups/monday
  keelq backup /backups/monday -m QM2 --json`,
		RunE: func(*cobra.Command, []string) error {
			b, err := a.backUp(qmgrName, dir)
			if err != nil {
				return err
			}
			err = a.report(asJSON, b, "Backed up %s as of %s to %s: %s.\nA roll-forward from it needs the log from %s on.%s",
				b.QueueManager, b.Time.Format(offline.TimeLayout), dir, contentsText(b.Contents), b.FirstExtent, backupMemberText(b.Member))
			if a.printFaults(b.Findings); len(b.Lost) > 0 {
				return reason.ObjectDamaged.Errorf("the backup lacks %s; run keelq recover, then back up again", lossText(b.Lost))
			}
			return err
		},
	}
	oneFolder(cmd, &dir)
	a.qmgrFlag(cmd, &qmgrName)
	jsonFlag(cmd, &asJSON)
	return cmd
}

func (a *app) backUp(qmgrName, dir string) (*offline.Backup, error) {
	bar := a.newSteps()
	defer func() { bar.clear() }()
	_, c, err := a.dial(qmgrName)
	if errors.Is(err, local.ErrNotRunning) {
		qm, err := a.load(qmgrName)
		if err != nil {
			return nil, err
		}
		return offline.BackUpStopped(interruptibleWork(), qm, dir, bar.report)
	} else if err != nil {
		return nil, err
	}
	defer c.Close()
	return local.BackUp.Follow(interruptible(), c, dir, func(p local.Progress) {
		bar.report(offline.Progress{Step: p.Step, Done: p.Done, Total: p.Total})
	})
}

func backupMemberText(m *offline.Member) string {
	if m == nil {
		return ""
	}
	return fmt.Sprintf("\nIt has what %v had, which for a replica may be behind the group. It restores as a standalone queue manager.%s", m, unconfirmedText(m))
}

// unconfirmedText is empty, or a line that begins with its break.
func unconfirmedText(m *offline.Member) string {
	if m.Unconfirmed == 0 {
		return ""
	}
	return fmt.Sprintf("\nIN DOUBT   the entries after %d (%d) are included, though the member had not seen them committed: the group may or may not have confirmed them", m.Committed, m.Unconfirmed)
}

// standaloneText has whole lines.
func standaloneText(m *offline.Member) string {
	if m == nil {
		return ""
	}
	return fmt.Sprintf("It comes from %v, but is standalone: to replicate it, start it with --node and --peers beside empty members.\n"+
		"While the old group runs, both would deliver these messages.%s\n", m, unconfirmedText(m))
}

func contentsText(c offline.Contents) string {
	return fmt.Sprintf("%s (%s) on %s", plural(c.Messages, "message"), formatBytes(c.Bytes), plural(c.Queues, "queue"))
}

func lossText(losses []offline.Loss) (text string) {
	for i, loss := range losses {
		if i > 0 {
			text += ", "
		}
		text += plural(loss.Messages, "damaged message") + " of " + loss.Queue
	}
	return text
}

// printFaults writes to standard error, which keeps JSON and dumps clean.
func (a *app) printFaults(f offline.Findings) {
	for _, fault := range f.Faults {
		fmt.Fprintf(a.stderr, "keelq: fault: %v\n", fault)
	}
	if f.MoreFaults > 0 {
		fmt.Fprintf(a.stderr, "keelq: and %d more\n", f.MoreFaults)
	}
}

func (a *app) restoreCommand() *cobra.Command {
	var o offline.RestoreOptions
	var dir string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "restore DIR",
		Short: "Make a queue manager out of a backup, and roll it forward",
		Long: `Make a new queue manager in the home out of the backup in DIR. It never replaces one.

With --roll-forward it goes on through the original's log, to its end or to --until.
Give it the archive, and the original's log folder too if that has survived.
The new queue manager has a log and an archive of its own.`,
		Example: `  keelq restore /backups/monday --home /srv/new
  keelq restore /backups/monday -m QM1B --roll-forward /archive/QM1 --until '2030-01-31 09:00:00'`,
		RunE: func(*cobra.Command, []string) error {
			paths := []*string{&o.LogPath, &o.LogArchivePath}
			for i := range o.RollForward {
				paths = append(paths, &o.RollForward[i])
			}
			h, err := a.home()
			if err = errors.Join(err, absolute(paths...)); err != nil {
				return err
			}
			bar := a.newSteps()
			o.Progress = bar.report
			r, err := offline.Restore(interruptibleWork(), h, dir, o)
			if bar.clear(); err != nil {
				return err
			}
			a.printFaults(r.Findings)
			if len(r.Backup.Lost) > 0 {
				a.warn("the backup was taken without %s", lossText(r.Backup.Lost))
			}
			if len(r.Lost) > 0 {
				a.warn("the backup has been damaged since it was taken, and %s could not be restored", lossText(r.Lost))
			}
			return a.report(asJSON, r, "%s", restoredText(r, a.homeFlag))
		},
	}
	oneFolder(cmd, &dir)
	f := cmd.Flags()
	f.StringVarP(&o.Name, "qmgr", "m", "", "the new queue manager's `name` (default: the original's)")
	f.StringArrayVar(&o.RollForward, "roll-forward", nil, "a `folder` of the original's log extents; may be repeated")
	f.Var(instant{&o.Until}, "until", "roll forward no further than this time")
	f.StringVar(&o.LogPath, "log-path", "", "the new log's `folder` (default: in the home)")
	f.StringVar(&o.LogArchivePath, "log-archive-path", "", "the new archive's `folder` (default: in the home, if the original had one)")
	f.BoolVar(&o.AllowLoss, "allow-loss", false, "restore what is intact of a damaged backup")
	jsonFlag(cmd, &asJSON)
	for _, name := range []string{"roll-forward", "log-path", "log-archive-path"} {
		_ = cmd.MarkFlagDirname(name)
	}
	return cmd
}

func restoredText(r *offline.Restored, homeFlag string) string {
	text := fmt.Sprintf("Restored %s in %s from the backup of %s at %s: %s.\n",
		r.QueueManager, r.DataDir, r.Backup.QueueManager, r.Backup.Time.Format(offline.TimeLayout), contentsText(r.Contents))
	if r.End != "" {
		text += fmt.Sprintf("Rolled forward by %d, to %v: %s.\n", r.Entries, r.Reached, r.End)
	}
	if r.LogArchivePath != "" {
		text += fmt.Sprintf("It archives its log in %s. Earlier backups cannot be rolled forward through that, so take a new one.\n", r.LogArchivePath)
	}
	return text + standaloneText(r.Member) + startHint(r.QueueManager, homeFlag)
}
