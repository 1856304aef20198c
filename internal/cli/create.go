package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/storage/vfs"
)

type createOptions struct {
	home.Settings
	// attrs are the queue manager's own, by MQSC keyword.
	attrs     map[string]string
	isDefault bool
}

func createCommand(a *app) *cobra.Command {
	var o createOptions
	o.LogType = "circular"
	log := logOptions{Settings: &o.Settings}
	var description, deadLetterQueue string
	cmd := a.newCommand(&cobra.Command{
		Use:   "create QM",
		Short: "Make a queue manager",
		Example: `  keelq create QM1
  keelq create QM2 --log-type linear --log-archive-path /archive/QM2 --log-mirror-path /disk2/QM2
  keelq create QM3 --log-type syncpoint --max-log-file-size 256MiB --amqp 127.0.0.1:5673 --http 127.0.0.1:9158
  keelq create QM4 --home a --node a --peers a=127.0.0.1:9414,b=127.0.0.1:9415,c=127.0.0.1:9416`,
		ValidArgsFunction: cobra.NoFileCompletions,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("give the new queue manager one name")
			}
			return nil
		},
		RunE: func(_ *cobra.Command, args []string) error {
			if err := log.resolve(""); err != nil {
				return err
			}
			if err := checkNewGroup(o.Group, o.LogType); err != nil {
				return usageError{err}
			}
			if o.Group.Node != "" && description+deadLetterQueue != "" {
				return usagef("members must be empty to found a group; leave out --description and --dead-letter-queue, and later run ALTER QMGR on the active member")
			}
			o.attrs = map[string]string{"DESCR": description, "DEADQ": deadLetterQueue}
			if strings.EqualFold(o.LogType, home.Linear) && o.Group.Node == "" { // a group sets its own
				maps.Copy(o.attrs, imageSchedule(o.Settings))
			}
			qm, err := createQMgr(a, args[0], &o)
			if err != nil {
				return err
			}
			created := map[string]string{"name": qm.Name, "dataDir": qm.DataDir, "logDir": qm.LogDir}
			if qm.LogMirrorDir != "" {
				created["logMirrorDir"] = qm.LogMirrorDir
			}
			return a.report(created, "Created queue manager %s in %s\n%s", qm.Name, qm.DataDir, startHint(qm.Name, a.homeFlag))
		},
	})
	f := cmd.Flags()
	log.addFlags(cmd)
	f.Var(number(&o.LogBufferPages, 1), "log-buffer-pages", "the most 4 KiB pages in one log write (default 512)")
	f.Var(address(&o.AMQP), "amqp", "where it is to listen for AMQP")
	f.Var(address(&o.HTTP), "http", "where it is to listen for HTTP")
	f.BoolVar(&o.AutoCreateQueues, "auto-create-queues", false, "make each queue on its first use")
	f.StringVar(&o.StartupMQSC, "startup-mqsc", "", "a script, or a folder of *.mqsc, to run from this `path` at each start")
	f.StringVar(&deadLetterQueue, "dead-letter-queue", "", "the `queue` for messages that keep failing (DEADQ)")
	f.StringVar(&description, "description", "", "a `text` that describes it (DESCR)")
	f.BoolVar(&o.isDefault, "default", false, "make it the one that commands use when they name none")
	groupFlags(cmd, &o.Group)
	return cmd
}

// createQMgr leaves nothing behind if it fails.
func createQMgr(a *app, name string, o *createOptions) (*home.QMgr, error) {
	h, err := a.home()
	if err != nil {
		return nil, err
	}
	attrs := o.attrs
	maps.DeleteFunc(attrs, func(_, value string) bool { return value == "" })
	_, change, err := admin.Check(object.QMgr, attrs)
	if err != nil {
		return nil, err
	}
	if o.StartupMQSC != "" {
		if _, err := vfs.OS.Stat(o.StartupMQSC); err != nil {
			return nil, noted(err, "the startup MQSC must be there when the queue manager is created")
		}
	}
	alone := o.Settings // a member cannot be opened to format it
	alone.Group = home.Group{}
	qm, err := h.Create(name, alone)
	if err != nil {
		return nil, err
	}
	format := func(m *engine.Manager) error {
		if err := m.Status().Mirror.Err(); err != nil {
			return fmt.Errorf("cannot create queue manager %s with a mirrored log, since %w; choose another --log-mirror-path", name, err)
		}
		return alterQMgr(m, attrs)
	}
	// This writes the log now, so that a disk too small for it is found now.
	if err = whileOpen(interruptible(), qm, format); err == nil {
		err = qm.Join(o.Group, "", "")
	}
	if err == nil && o.isDefault {
		err = h.SetDefault(name)
	}
	if err != nil {
		return nil, errors.Join(err, h.Delete(name))
	}
	for _, warning := range change.Warnings {
		a.warn("%s", warning)
	}
	return qm, nil
}

// whileOpen opens a stopped queue manager for as long as work takes. ctx is for the opening.
func whileOpen(ctx context.Context, qm *home.QMgr, work func(*engine.Manager) error) error {
	running, err := qm.Open(ctx, nil)
	if err != nil {
		return err
	}
	return errors.Join(work(running.Manager), running.Close(context.Background()))
}

func alterQMgr(m *engine.Manager, attrs map[string]string) (err error) {
	if len(attrs) > 0 {
		_, err = admin.New(m).Alter(context.Background(), admin.AlterRequest{Kind: object.QMgr, Attrs: attrs})
	}
	return err
}
