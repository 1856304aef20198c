package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/keelq/keelq/internal/base/textfile"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/ops/admin"
)

func userCommand(a *app) *cobra.Command {
	return parent(&cobra.Command{
		Use:   "user",
		Short: "Manage who may log in",
		Long: `Manage who may log in, whether the queue manager is running or stopped.

Once there is a user, every AMQP and HTTP client must log in. Rights come from
MQSC's SET AUTHREC. Commands on this machine need neither.`,
		Example: "  keelq user add ada --admin",
	}, userAddCommand(a), userListCommand(a), userPasswdCommand(a), userRemoveCommand(a))
}

// oneUser does not repeat a second argument, which may be a password.
func oneUser(_ *cobra.Command, args []string) error {
	if len(args) != 1 {
		return errors.New("name one user; a password is never an argument, but is asked for, or read with --password-stdin")
	}
	return auth.CheckName(args[0])
}

const passwordStdinHelp = "read the password from the first line of standard input"

func userAddCommand(a *app) *cobra.Command {
	var r admin.AddUserRequest
	var fromStdin bool
	cmd := a.qmgrCommand(&cobra.Command{
		Use:   "add NAME",
		Short: "Add a user, who may connect and nothing more until given rights",
		Example: `  keelq user add ada --admin
  keelq user add billing --group apps --password-stdin < secret.txt`,
		Args: oneUser,
		RunE: func(_ *cobra.Command, args []string) (err error) {
			if _, err := a.locate(); err != nil && !a.remote.asked {
				return err
			}
			if r.Name = args[0]; fromStdin || !r.CertificateOnly && !r.Replace {
				if r.Password, err = readPassword(a, r.Name, fromStdin); err != nil {
					return err
				}
			}
			change, err := administer(a, control.AddUser, r)
			if err != nil {
				return err
			}
			text := "User " + r.Name + " is an administrator."
			if !r.Admin {
				example := auth.Record{Type: auth.Queue, Profile: "APP.**", Entity: auth.Entity{Name: r.Name}, Rights: auth.Put | auth.Get | auth.Browse}
				text = "User " + r.Name + " may connect. Give it more rights with keelq mqsc, as in:\n  " + example.Command()
			}
			return reportUser(a, r.Name, change, text)
		},
	})
	f := cmd.Flags()
	f.StringSliceVar(&r.Groups, "group", nil, "put the user in this `group`; may be repeated")
	f.BoolVar(&r.Admin, "admin", false, "give every right, and let the user manage users and rights")
	f.BoolVar(&fromStdin, "password-stdin", false, passwordStdinHelp)
	f.BoolVar(&r.CertificateOnly, "certificate-only", false, "give no password: the user logs in with a client certificate whose CN is NAME")
	f.BoolVar(&r.Replace, "replace", false, "if the user exists, set its groups and --admin anew; it keeps its password unless one is given")
	cmd.MarkFlagsMutuallyExclusive("password-stdin", "certificate-only")
	return cmd
}

func userPasswdCommand(a *app) *cobra.Command {
	var fromStdin bool
	cmd := a.qmgrCommand(&cobra.Command{
		Use:     "passwd NAME",
		Short:   "Set a user's password; its open connections stay open",
		Example: "  keelq user passwd ada",
		Args:    oneUser,
		RunE: func(_ *cobra.Command, args []string) error {
			password, err := readPassword(a, args[0], fromStdin)
			if err != nil {
				return err
			}
			change, err := administer(a, control.SetPassword, admin.PasswordRequest{Name: args[0], Password: password})
			if err != nil {
				return err
			}
			return reportUser(a, args[0], change, "Changed the password of "+args[0]+".")
		},
	})
	cmd.Flags().BoolVar(&fromStdin, "password-stdin", false, passwordStdinHelp)
	return cmd
}

func userRemoveCommand(a *app) *cobra.Command {
	return a.qmgrCommand(&cobra.Command{
		Use:     "remove NAME",
		Short:   "Remove a user, with its connections and its own authority records",
		Example: "  keelq user remove billing",
		Args:    oneUser,
		RunE: func(_ *cobra.Command, args []string) error {
			change, err := administer(a, control.RemoveUser, args[0])
			if err != nil {
				return err
			}
			return reportUser(a, args[0], change, "Removed user "+args[0]+".")
		},
	})
}

func userListCommand(a *app) *cobra.Command {
	return a.qmgrCommand(&cobra.Command{
		Use:     "list [QM]",
		Short:   "List the users and their groups",
		Example: "  keelq user list",
		RunE: func(*cobra.Command, []string) error {
			users, err := administer(a, control.ListUsers, control.None{})
			if err != nil {
				return err
			}
			if a.asJSON || len(users) == 0 {
				return a.report(users, "There are no users, so clients on this machine need no login. Add one with: keelq user add NAME")
			}
			t := newTable(a.stdout)
			t.row("USER", "ADMIN", "PASSWORD", "GROUPS")
			word := map[bool]string{true: "yes", false: "no"}
			for _, u := range users {
				t.row(u.Name, word[u.Admin], word[!u.CertificateOnly], strings.Join(u.Groups, ","))
			}
			return t.Flush()
		},
	})
}

func reportUser(a *app, name string, change admin.Change, text string) error {
	for _, warning := range change.Warnings {
		a.warn("%s", warning)
	}
	return a.report(map[string]string{"name": name}, "%s", text)
}

func readPassword(a *app, user string, fromStdin bool) (string, error) {
	if a.remote.asked { // so that the two passwords are asked for in their natural order
		if err := a.remote.logIn(a); err != nil {
			return "", err
		}
	}
	if fromStdin {
		// One byte too many, and the line's end, are enough to refuse a long one.
		line, err := bufio.NewReader(io.LimitReader(textfile.NewReader(a.stdin), auth.MaxPasswordBytes+3)).ReadString('\n')
		if err != nil && !errors.Is(err, io.EOF) {
			return "", fmt.Errorf("cannot read the password: %w", err)
		}
		if line = strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r"); line == "" {
			return "", errors.New("the first line of standard input is empty; put the password there")
		}
		if len(line) <= auth.MaxPasswordBytes && textfile.IndexNotText(line) >= 0 {
			return "", fmt.Errorf("the first line of standard input is %w", textfile.ErrNotText)
		}
		return line, nil
	}
	if !isTerminal(a.stdin) {
		return "", usagef("there is no terminal on which to ask for the password; pipe it in with --password-stdin")
	}
	first, err := askSecret(a.stdin, a.stderr, "Password for "+user+": ")
	if err != nil {
		return "", err
	}
	second, err := askSecret(a.stdin, a.stderr, "The same again: ")
	if err == nil && first != second {
		err = errors.New("the two passwords differ, and nothing was changed; try again")
	}
	return first, err
}

// askSecret uses a raw terminal, so that Ctrl-C cannot leave it without its echo.
func askSecret(keyboard, screen *os.File, prompt string) (string, error) {
	state, err := term.MakeRaw(int(keyboard.Fd()))
	if err != nil {
		return "", fmt.Errorf("cannot hide the password on this terminal: %w; use --password-stdin", err)
	}
	var typed strings.Builder // the editor passes over what is not UTF-8
	secret, err := term.NewTerminal(struct {
		io.Reader
		io.Writer
	}{io.TeeReader(keyboard, &typed), screen}, "").ReadPassword(prompt)
	_ = term.Restore(int(keyboard.Fd()), state)
	if errors.Is(err, io.EOF) {
		fmt.Fprintln(screen)
		return "", control.ErrInterrupted
	}
	if !utf8.ValidString(typed.String()) {
		return "", errors.New("the terminal did not send UTF-8, and nothing was changed; set it to UTF-8, or use --password-stdin")
	}
	return secret, err
}

// administer makes the call on the running queue manager, or else opens it for that long.
func administer[P, R any](a *app, op control.AdminOp[P, R], params P) (result R, err error) {
	ctx := context.Background()
	if result, err = call(ctx, a, op.Op, params); !errors.Is(err, control.ErrNotRunning) {
		return result, err
	}
	qm, err := a.load()
	if err != nil {
		return result, err
	}
	err = whileOpen(ctx, qm, func(m *engine.Manager) (err error) {
		result, err = op.Run(control.Owner(m), ctx, params)
		return err
	})
	return result, err
}
