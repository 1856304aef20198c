package cli

import (
	"bufio"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/daemon"
	"github.com/keelq/keelq/internal/storage/vfs"
)

func (a *app) deleteCommand() *cobra.Command {
	var name string
	var yes, asJSON bool
	cmd := &cobra.Command{
		Use:     "delete [QM]",
		Short:   "Remove a stopped queue manager, with its messages and its log",
		Example: "  keelq delete TEST",
		RunE: func(*cobra.Command, []string) error {
			if asking := !yes && isTerminal(a.stdin); asking || name == "" {
				qm, err := a.locate(name)
				if err != nil {
					return err
				}
				name = qm.Name
				switch {
				case asking && !a.agrees("Delete queue manager "+name+" and all its messages?"):
					return errors.New("nothing was deleted")
				case !asking && !yes:
					return usagef("to delete %s and all its messages, name it or pass --yes", name)
				}
			}
			if err := a.delete(name); err != nil {
				return err
			}
			return a.report(asJSON, map[string]string{"deleted": name}, "Deleted queue manager %s.", name)
		},
	}
	a.qmgrArg(cmd, &name)
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	jsonFlag(cmd, &asJSON)
	return cmd
}

func (a *app) agrees(question string) bool {
	fmt.Fprintf(a.stderr, "%s [y/N] ", question)
	answer, _ := bufio.NewReader(a.stdin).ReadString('\n') // no answer is a no
	answer = strings.ToLower(strings.TrimSpace(answer))
	return answer == "y" || answer == "yes"
}

func (a *app) delete(name string) error {
	h, err := a.home()
	if err != nil {
		return err
	}
	running := reason.ObjectInUse.Errorf("cannot delete queue manager %s, which is %w; first: keelq stop %[1]s", name, daemon.ErrRunning)
	// A process that is just starting does not hold the lock that Delete looks at.
	if qm, err := a.locate(name); err == nil {
		if p, err := daemon.Inspect(qm); err == nil && !p.State.Ended() {
			return running
		}
	}
	if err = h.Delete(name); errors.Is(err, vfs.ErrLocked) {
		return running
	}
	return err
}
