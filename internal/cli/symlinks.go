package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"github.com/spf13/cobra"
)

func symlinksCommand(a *app) *cobra.Command {
	var remove bool
	cmd := a.newCommand(&cobra.Command{
		Use:   "link-ibm-names DIR",
		Short: "Make links in a folder, so that crtmqm and IBM's other names run keelq",
		Long: `Make links in a folder, so that crtmqm and IBM's other names run keelq.

It replaces nothing: if one of the names is taken, as by IBM MQ itself, it makes
no link at all. --remove takes away only links to this program.`,
		Example: `  keelq link-ibm-names /usr/local/bin
  keelq link-ibm-names /usr/local/bin --remove`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: upTo(1, cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)),
		RunE: func(cmd *cobra.Command, args []string) error {
			links, err := findIBMSymlinks(cmd.Root(), args[0])
			if err != nil {
				return err
			}
			change, verb := links.create, "Made"
			if remove {
				change, verb = links.remove, "Removed"
			}
			changed, err := change()
			if err != nil {
				return err
			}
			result := struct {
				Links []string `json:"links"`
			}{append([]string{}, changed...)}
			return a.report(result, "%s %s to %s in %s.", verb, plural(len(changed), "link"), links.program, args[0])
		},
	})
	cmd.Flags().BoolVar(&remove, "remove", false, "remove the links")
	return cmd
}

// ibmSymlinks sorts the paths of IBM's names in a folder by what is there. It goes
// past vfs, which has no links.
type ibmSymlinks struct {
	program           string
	ours, free, taken []string
}

func findIBMSymlinks(root *cobra.Command, dir string) (l ibmSymlinks, err error) {
	if l.program, err = os.Executable(); err != nil {
		return l, fmt.Errorf("cannot find this program's file: %w", err)
	}
	for _, cmd := range root.Commands() {
		if cmd.GroupID != ibmGroup {
			continue
		}
		path := filepath.Join(dir, cmd.Name())
		if runtime.GOOS == "windows" {
			path += ".exe"
		}
		_, err := os.Lstat(path)
		target, _ := os.Readlink(path) // empty for what is no link
		switch {
		case errors.Is(err, fs.ErrNotExist):
			l.free = append(l.free, path)
		case err != nil:
			return l, fmt.Errorf("%w; name a folder that you can write to", err)
		case target == l.program:
			l.ours = append(l.ours, path)
		default:
			l.taken = append(l.taken, path)
		}
	}
	return l, nil
}

func (l ibmSymlinks) create() ([]string, error) {
	if len(l.taken) > 0 {
		return nil, fmt.Errorf("%s exists, and is not a link to %s; no link was made: remove it, or name another folder", l.taken[0], l.program)
	}
	for _, path := range l.free {
		if err := os.Symlink(l.program, path); err != nil {
			return nil, fmt.Errorf("%w; name a folder that exists and that you can write to", err)
		}
	}
	return l.free, nil
}

func (l ibmSymlinks) remove() ([]string, error) {
	for _, path := range l.ours {
		if err := os.Remove(path); err != nil {
			return nil, fmt.Errorf("%w; run it again as the folder's owner", err)
		}
	}
	return l.ours, nil
}
