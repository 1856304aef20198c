package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/ops/offline"
	"github.com/keelq/keelq/internal/storage/vfs"
)

func verifyCommand(a *app) *cobra.Command {
	var backup string
	var allowLoss bool
	cmd := a.qmgrCommand(&cobra.Command{
		Use:   "verify [QM]",
		Short: "Check every checksum of a stopped queue manager, or of a backup",
		Long: `Check every checksum of a stopped queue manager's manifests, queue files and log,
with both copies of a mirrored one, or of a backup. It fails if it finds a fault, or if
the backup was taken without some messages. It changes none of those files, but leaves
a note of those that are damaged, on which the next start acts.`,
		Example: `  keelq verify QM1
  keelq verify --backup /backups/monday`,
		RunE: func(*cobra.Command, []string) error {
			if backup != "" && a.qmgr != "" {
				return usagef("name a queue manager or a backup, not both")
			}
			if allowLoss && backup == "" {
				return usagef("--allow-loss goes only with --backup")
			}
			v, taken, advice, err := verify(a, backup)
			if err != nil {
				return err
			}
			text := "Checked " + plural(v.Messages, "message") + " in queue files"
			if backup == "" {
				text += fmt.Sprintf(", and %s in %s", plural(v.Records, "record"), plural(v.Extents, "log extent"))
			}
			faults := len(v.Faults) + v.MoreFaults
			text += fmt.Sprintf(" (%s): %s.", formatBytes(v.Bytes), plural(faults, "fault"))
			if v.TornWrite {
				text += "\nThe log ends in an unfinished write, as it may after a power cut. The next start drops it."
			}
			err = a.report(struct {
				*offline.Verified
				Lost []offline.Loss `json:"lost,omitempty"`
			}{v, taken.Lost}, "%s", text)
			lacks := a.lossOutcome(reason.ObjectDamaged, taken.Incomplete(), allowLoss)
			if a.printFaults(v.Findings); faults > 0 {
				err = reason.ObjectDamaged.Errorf("found %s; %s", plural(faults, "fault"), advice)
			}
			return errors.Join(err, lacks)
		},
	})
	cmd.Flags().StringVar(&backup, "backup", "", "verify the backup in this `folder`")
	_ = cmd.MarkFlagDirname("backup")
	allowLossFlag(cmd, &allowLoss, "pass a backup that was taken without some messages")
	return cmd
}

func verify(a *app, backup string) (v *offline.Verified, taken *offline.Backup, advice string, err error) {
	bar := a.newProgress("")
	defer bar.clear()
	if backup != "" {
		v, taken, err = offline.VerifyBackup(interruptible(), vfs.OS, backup, bar.step)
		return v, taken, "take another backup", err
	}
	qm, err := a.load()
	if err != nil {
		return nil, nil, "", err
	}
	advice = "for a queue file, start the queue manager and run keelq recover QUEUE; for the log, bring the extent back from the archive, or see keelq log salvage --help; a start repairs one manifest from the other"
	if qm.LogMirrorDir != "" {
		advice = "a start heals each copy of the mirrored log from the other, and rebuilds one that is not current; " + advice
	}
	v, err = offline.Verify(interruptible(), qm, bar.step)
	return v, &offline.Backup{}, advice, err
}
