package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelq/keelq/internal/cluster/transport"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/storage/vfs"
)

const (
	authorityName   = "ca"
	defaultCertDays = 3650
	maxCertDays     = 36500
)

type certsOptions struct {
	dir   string
	days  int
	renew bool
}

func groupCertsCommand(a *app) *cobra.Command {
	o := certsOptions{days: defaultCertDays}
	cmd := a.newCommand(&cobra.Command{
		Use:   "certs NAME...",
		Short: "Make the certificates with which members know each other",
		Long: `Make NAME.crt and NAME.key for each member. The group's authority, ca.crt and ca.key,
is made too unless the folder has one.

Each member needs its own two files and ca.crt. Whoever has any key can act as a member,
and so read and change every message. Keep ca.key away from the members' hosts.`,
		Example: `  keelq group certs a b c --dir certs
  keelq group certs d --dir certs    # later, for one more`,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(_ *cobra.Command, names []string) error {
			if err := o.check(names); err != nil {
				return usageError{err}
			}
			written, err := o.issue(names)
			if err != nil {
				return err
			}
			return a.report(map[string][]string{"written": written}, "Wrote %s.\nStart member %s with: --peer-cert %s --peer-key %s --peer-ca %s",
				strings.Join(written, ", "), names[0], shellQuote(o.path(names[0], ".crt")), shellQuote(o.path(names[0], ".key")), shellQuote(o.path(authorityName, ".crt")))
		},
	})
	f := cmd.Flags()
	f.StringVar(&o.dir, "dir", ".", "the `folder` of the files")
	f.Var(number(&o.days, 1), "days", "how long the members' certificates last, if the authority does")
	f.BoolVar(&o.renew, "renew", false, "replace a member's files that exist")
	return cmd
}

func (o *certsOptions) path(name, extension string) string {
	return filepath.Join(o.dir, name+extension)
}

func (o *certsOptions) check(names []string) error {
	switch {
	case len(names) == 0:
		return errors.New("name the members, as in: keelq group certs a b c")
	case o.days > maxCertDays:
		return fmt.Errorf("--days may be up to %d", maxCertDays)
	}
	for i, name := range names {
		if err := roster.CheckName(name); err != nil {
			return err
		}
		// Some filesystems know no letter case.
		if slices.ContainsFunc(append([]string{authorityName}, names[:i]...), func(other string) bool { return strings.EqualFold(other, name) }) {
			return fmt.Errorf("the files of %s would take the place of others; name each member once, and none %q", name, authorityName)
		}
	}
	return nil
}

func (o *certsOptions) issue(names []string) (written []string, err error) {
	for _, name := range names {
		if _, err := vfs.OS.Stat(o.path(name, ".crt")); err == nil && !o.renew {
			return nil, fmt.Errorf("%s exists; leave %s out, or pass --renew", o.path(name, ".crt"), name)
		}
	}
	write := func(name string, c transport.Credential) error {
		written = append(written, o.path(name, ".crt"), o.path(name, ".key"))
		if err := vfs.WriteFileAtomic(vfs.OS, o.path(name, ".key"), c.Key); err != nil {
			return err
		}
		return vfs.WriteFileAtomic(vfs.OS, o.path(name, ".crt"), c.Cert)
	}
	authority, err := o.authority(write)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		member, err := authority.Issue(name, time.Now().AddDate(0, 0, o.days))
		if err != nil {
			return nil, fmt.Errorf("cannot sign with %s and its key: %w; restore them, or make a new authority in another folder", o.path(authorityName, ".crt"), err)
		}
		if err := write(name, member); err != nil {
			return nil, err
		}
	}
	return written, nil
}

// authority makes one only if neither of its files is there.
func (o *certsOptions) authority(write func(string, transport.Credential) error) (c transport.Credential, err error) {
	var certErr, keyErr error
	c.Cert, certErr = vfs.ReadFile(vfs.OS, o.path(authorityName, ".crt"))
	c.Key, keyErr = vfs.ReadFile(vfs.OS, o.path(authorityName, ".key"))
	if !errors.Is(certErr, fs.ErrNotExist) || !errors.Is(keyErr, fs.ErrNotExist) {
		if err := errors.Join(certErr, keyErr); err != nil {
			return c, fmt.Errorf("cannot read the group's authority: %w; run this where ca.crt and ca.key both are", err)
		}
		return c, nil
	}
	if err := vfs.MkdirAll(vfs.OS, o.dir); err != nil {
		return c, err
	}
	if c, err = transport.NewAuthority(time.Now().AddDate(0, 0, max(o.days, defaultCertDays))); err != nil {
		return c, err
	}
	return c, write(authorityName, c)
}
