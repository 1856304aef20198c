package cli

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/human"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/ops/offline"
	"github.com/keelq/keelq/internal/storage/vfs"
)

// logOptions are the flags that describe a log, for create and migrate.
type logOptions struct {
	*home.Settings
	fileSize string
}

func (o *logOptions) addFlags(cmd *cobra.Command) {
	f := cmd.Flags()
	f.StringVar(&o.LogType, "log-type", o.LogType, "the log's `type`: circular, linear or syncpoint")
	f.StringVar(&o.LogManagement, "log-management", "", "`who` removes a linear log's old extents: automatic (the default), archive or manual")
	f.StringVar(&o.LogArchivePath, "log-archive-path", "", "a `folder` in which to archive a linear log's extents")
	f.Var(number(&o.LogPrimaryFiles, 1), "log-primary-files", "extents that are written ahead of need (at first 3)")
	f.Var(number(&o.LogSecondaryFiles, 1), "log-secondary-files", "more extents for long transactions (at first 2)")
	f.StringVar(&o.fileSize, "max-log-file-size", "", "the `size` of each extent (at first 16MiB), or of a syncpoint log's two files (64MiB)")
	f.StringVar(&o.LogPath, "log-path", "", "the log's own `folder`, such as one on a faster disk")
	f.StringVar(&o.LogMirrorPath, "log-mirror-path", "", "a `folder` on another disk that is to hold the log too")
	_ = cmd.MarkFlagDirname("log-mirror-path")
	completeFlag(cmd, "log-type", "circular", "linear", "syncpoint")
	completeFlag(cmd, "log-management", "automatic", "archive", "manual")
	_ = cmd.MarkFlagDirname("log-path")
	_ = cmd.MarkFlagDirname("log-archive-path")
}

// resolve works out what the flags mean for a log that is now of type was, if it exists.
func (o *logOptions) resolve(was string) error {
	logType := strings.ToUpper(cmp.Or(o.LogType, was))
	if logType == home.Linear && o.LogManagement == "" {
		if o.LogArchivePath != "" {
			o.LogManagement = home.Archive
		} else if was != home.Linear {
			o.LogManagement = home.Automatic
		}
	}
	if logType == home.Syncpoint && o.LogPrimaryFiles+o.LogSecondaryFiles > 0 {
		return usagef("a syncpoint log always has two files; give it room with --max-log-file-size")
	}
	if o.fileSize != "" {
		size, err := human.ParseBytes(o.fileSize)
		if err != nil || size%vfs.PageSize != 0 {
			return usagef("--max-log-file-size %q: write a multiple of 4KiB, such as 64MiB", o.fileSize)
		}
		if logType == home.Syncpoint {
			o.MaxLogFileSize = size
		} else {
			o.LogFilePages = int(size / vfs.PageSize)
		}
	}
	return absolute(&o.LogPath, &o.LogMirrorPath, &o.LogArchivePath)
}

func imageSchedule(s home.Settings) map[string]string {
	return engine.ImageSchedule(engine.Config{LogPrimaryFiles: s.LogPrimaryFiles, LogFilePages: s.LogFilePages}.ImageLogMB())
}

func migrateCommand(a *app) *cobra.Command {
	o := logOptions{Settings: &home.Settings{}}
	var noMirror bool
	cmd := a.qmgrCommand(&cobra.Command{
		Use:   "migrate [QM]",
		Short: "Change the log's type, folder, mirror or extent size",
		Long: `Give a stopped queue manager another kind of log, and rewrite qm.ini. What no flag
names stays as it is. No message is lost. If it is interrupted, run it again.

A log that becomes linear gets automatic management and automatic media images.
Take a backup afterwards: earlier ones cannot be rolled forward past a migration.

Adding, moving or removing a mirror keeps the log, so backups and archives stay
good. So does moving a mirrored log's own folder, even if that has been lost.

A group's member keeps its extents, in their folder and at their size. It can change
between circular and linear while the other members serve.`,
		Example: `  keelq log migrate QM1 --log-type linear
  keelq log migrate --log-path /fast/QM1 --max-log-file-size 64MiB
  keelq log migrate QM1 --log-mirror-path /disk2/QM1`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if noMirror && o.LogMirrorPath != "" {
				return usagef("give either --log-mirror-path or --no-log-mirror")
			}
			qm, err := a.load()
			if err != nil {
				return err
			}
			if err := o.resolve(qm.Settings.LogType); err != nil {
				return err
			}
			var cleared []string
			if noMirror || cmd.Flags().Changed("log-mirror-path") && o.LogMirrorPath == "" {
				cleared = append(cleared, "LogMirrorPath")
			}
			to, err := migrateLog(a, qm, *o.Settings, cleared...)
			if err == nil && strings.EqualFold(o.LogType, home.Linear) && to.Settings.Group.Node == "" { // a group sets its own
				err = scheduleImages(to)
			}
			if err != nil {
				return err
			}
			migrated := map[string]string{"name": to.Name, "logType": to.Settings.LogType, "logDir": to.LogDir}
			if to.LogMirrorDir != "" {
				migrated["logMirrorDir"] = to.LogMirrorDir
			}
			return a.report(migrated, "%s", migratedText(to))
		},
	})
	o.addFlags(cmd)
	cmd.Flags().BoolVar(&noMirror, "no-log-mirror", false, "stop mirroring the log")
	return cmd
}

// oldLogKept is the entry of the error log that says where a replaced log is.
const oldLogKept = "KLQ0019I"

// migrateLog changes the keys that want has, and drops those that are cleared or no longer apply.
func migrateLog(a *app, qm *home.QMgr, want home.Settings, cleared ...string) (*home.QMgr, error) {
	keys := map[string]string{}
	logType := strings.ToUpper(cmp.Or(want.LogType, qm.Settings.LogType))
	if logType != home.Linear && qm.Settings.LogManagement != home.Manual {
		keys["LogManagement"] = home.Manual
	}
	if logType != home.Linear || want.LogManagement != "" && !strings.EqualFold(want.LogManagement, home.Archive) {
		keys["LogArchivePath"] = ""
	}
	if logType != home.Syncpoint {
		keys["MaxLogFileSize"] = ""
	}
	for _, key := range cleared {
		keys[key] = ""
	}
	given := len(cleared)
	for key, value := range map[string]any{
		"LogType": strings.ToUpper(want.LogType), "LogManagement": want.LogManagement, "LogPath": want.LogPath, "LogMirrorPath": want.LogMirrorPath, "LogArchivePath": want.LogArchivePath,
		"LogPrimaryFiles": want.LogPrimaryFiles, "LogSecondaryFiles": want.LogSecondaryFiles, "LogFilePages": want.LogFilePages, "MaxLogFileSize": want.MaxLogFileSize,
	} {
		if text := fmt.Sprint(value); text != "" && text != "0" {
			keys[key] = text
			given++
		}
	}
	if given == 0 {
		return nil, usagef("say what is to change about the log")
	}
	to, err := qm.With(keys)
	if err == nil {
		err = to.Settings.Validate()
	}
	if err != nil {
		return nil, usageError{err}
	}
	bar := a.newProgress("")
	defer bar.clear()
	return to, offline.Migrate(interruptible(), qm, to, func(e errlog.Entry) {
		if e.ID == oldLogKept {
			bar.clear()
			fmt.Fprintf(a.stderr, "keelq: %s %s\n", e.Text, e.Action)
		}
	}, bar.step)
}

// scheduleImages leaves alone a schedule that somebody has set.
func scheduleImages(qm *home.QMgr) error {
	return whileOpen(interruptible(), qm, func(m *engine.Manager) error {
		if engine.HasImageSchedule(m.Objects(object.QMgr)[0]) {
			return nil
		}
		return alterQMgr(m, imageSchedule(qm.Settings))
	})
}

func migratedText(qm *home.QMgr) string {
	s := &qm.Settings
	shape := fmt.Sprintf("%d + %d extents of %s", s.LogPrimaryFiles, s.LogSecondaryFiles, formatBytes(int64(s.LogFilePages)*vfs.PageSize))
	switch s.LogType {
	case home.Syncpoint:
		shape = "two files of " + formatBytes(s.MaxLogFileSize)
	case home.Linear:
		shape += ", " + s.LogManagement + " management"
	}
	where := qm.LogDir
	if qm.LogMirrorDir != "" {
		where += ", mirrored in " + qm.LogMirrorDir
	}
	return fmt.Sprintf("Queue manager %s now has a %s log (%s) in %s", qm.Name, strings.ToLower(s.LogType), shape, where)
}
