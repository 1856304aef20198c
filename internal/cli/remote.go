package cli

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/frontend/tunnel"
)

const (
	passwordVariable = "KEELQ_PASSWORD"
	tokenVariable    = "KEELQ_TOKEN"
)

// remoteCommands are those that take --url, apart from IBM's, which say so themselves.
var remoteCommands = []string{
	"status", "doctor", "trace", "mqsc", "config dump", "put", "get", "browse",
	"queue summary", "queue stats", "queue export", "queue import", "queue move",
	"undo", "replay", "image", "recover", "user add", "user list", "user passwd", "user remove", "group status",
}

// remote is the way to a queue manager on another machine, as the flags give it.
type remote struct {
	// asked is set by --url, even by an empty one, so that a script's unset variable never means this machine.
	asked                     bool
	url, user                 string
	caFile, certFile, keyFile string
	allowPlaintext            bool
	// password, if not empty, counts before any other.
	password string
	// neverAsk is for completion, which must not prompt.
	neverAsk bool
	target   *tunnel.Target // once it is known
}

// urlFlag never fails, since the parser would print its text, which may have a password.
type urlFlag struct{ *remote }

func (urlFlag) Type() string   { return "URL" }
func (urlFlag) String() string { return "" }

func (f urlFlag) Set(text string) error {
	f.url, f.asked = text, true
	return nil
}

var urlPassword = regexp.MustCompile(`(://[^\s/:@]*):\S*@`)

// hideURLPasswords is for an error that quotes a misplaced word of the command line.
func hideURLPasswords(text string) string { return urlPassword.ReplaceAllString(text, "$1:...@") }

// flags returns new ones each time, for the same variables. Making them resets those.
func (r *remote) flags() *pflag.FlagSet {
	f := pflag.NewFlagSet("", pflag.ContinueOnError)
	f.Var(urlFlag{r}, "url", "use the queue manager at this HTTP address: https://[user@]host:port")
	f.StringVar(&r.user, "user", "", "with --url, log in with this `name`; the password is $"+passwordVariable+", or is asked for")
	f.StringVar(&r.caFile, "tls-ca", "", "with --url, trust the authorities in this PEM `file` in place of the system's")
	f.StringVar(&r.certFile, "tls-cert", "", "with --url, present the client certificate in this PEM `file`")
	f.StringVar(&r.keyFile, "tls-key", "", "the `file` of that certificate's key, if it has its own")
	f.BoolVar(&r.allowPlaintext, "allow-plaintext", false, "allow an http:// --url beyond loopback, so that the password crosses in the clear")
	return f
}

// addRemoteFlags has every command parse the flags, so that one can refuse them clearly, and only
// those that take them show them.
func addRemoteFlags(a *app, root *cobra.Command) {
	hidden := a.remote.flags()
	hidden.VisitAll(func(f *pflag.Flag) { f.Hidden = true })
	root.PersistentFlags().AddFlagSet(hidden)
	root.Flags().AddFlag(a.remote.flags().Lookup("url"))
	for _, path := range remoteCommands {
		cmd, _, _ := root.Find(strings.Fields(path))
		cmd.Flags().AddFlagSet(a.remote.flags())
	}
}

// checkRemoteFlags is for a command line that has been parsed.
func checkRemoteFlags(a *app, cmd *cobra.Command) error {
	path := strings.TrimPrefix(cmd.CommandPath(), "keelq ")
	// The first have yet to parse theirs, and the others only show help.
	if cmd.DisableFlagParsing || cmd.HasSubCommands() || path == "help" {
		return nil
	}
	return a.remote.check(cmd.CommandPath(), slices.Contains(remoteCommands, path))
}

func (r *remote) check(command string, takesURL bool) error {
	switch {
	case r.asked && !takesURL:
		return usageError{reason.NotSupported.Errorf("%s does not take --url, and has done nothing; run it on the queue manager's machine", command)}
	case !r.asked && (cmp.Or(r.user, r.caFile, r.certFile, r.keyFile) != "" || r.allowPlaintext):
		return usagef("a user, --tls-ca, --tls-cert, --tls-key and --allow-plaintext go with --url here; a command on this machine needs no login")
	case r.asked:
		_, err := r.address()
		return err
	}
	return nil
}

// address is the part of the target that the command line has.
func (r *remote) address() (t tunnel.Target, _ error) {
	u, login, err := tunnel.ParseURL(r.url)
	if err != nil {
		return t, usagef("--url: %w", err)
	}
	t.URL, t.User = u, cmp.Or(r.user, login.Username())
	t.Password, _ = login.Password()
	t.Password = cmp.Or(r.password, t.Password)
	switch {
	case login.Username() != "" && login.Username() != t.User:
		return t, usagef("the URL names another user than the flag does; name one")
	case strings.Contains(t.User, ":"):
		return t, usagef("a user's name has no colon; give the password in %s", passwordVariable)
	case t.User == "" && t.Password != "":
		return t, usagef("--url has a password and no user; write https://user@host:port")
	case u.Scheme == "http" && !tunnel.IsLoopback(u) && !r.allowPlaintext:
		return t, usagef("%v has no TLS, so the login and the messages would cross the network in the clear; use https://, or accept that with --allow-plaintext", u)
	case u.Scheme == "http" && cmp.Or(r.caFile, r.certFile, r.keyFile) != "":
		return t, usagef("%v has no TLS, so certificates are of no use; write https://", u)
	case r.keyFile != "" && r.certFile == "":
		return t, usagef("--tls-key goes with --tls-cert")
	}
	return t, nil
}

// hasPassword reports whether the URL or the environment gives one.
func (r *remote) hasPassword() bool {
	t, _ := r.address() // whose fault the dial reports
	return t.Password != "" || os.Getenv(passwordVariable) != ""
}

func (r *remote) tlsConfig() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if r.caFile != "" {
		pem, err := os.ReadFile(r.caFile)
		if err != nil {
			return nil, fmt.Errorf("--tls-ca: %w; check the path", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("--tls-ca: %s has no certificate; name a file in PEM", r.caFile)
		}
	}
	if r.certFile != "" {
		pair, err := tls.LoadX509KeyPair(r.certFile, cmp.Or(r.keyFile, r.certFile))
		if err != nil {
			return nil, fmt.Errorf("--tls-cert: %w; name a certificate in PEM, and its key with --tls-key", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

// logIn settles the target, and asks for the password once however often the command connects.
func (r *remote) logIn(a *app) error {
	if r.target != nil {
		return nil
	}
	t, err := r.address()
	if err != nil {
		return err
	}
	if t.TLS, err = r.tlsConfig(); err != nil {
		return err
	}
	t.Password, t.Token = cmp.Or(t.Password, os.Getenv(passwordVariable)), strings.TrimSpace(os.Getenv(tokenVariable))
	if t.User != "" && t.Password == "" {
		if r.neverAsk {
			return usagef("there is no password; set %s", passwordVariable)
		}
		t.Password, err = promptForLogin(a, &t)
	}
	if err == nil {
		r.target = &t
	}
	return err
}

// promptForLogin goes past standard input, which may have a script or messages.
func promptForLogin(a *app, t *tunnel.Target) (string, error) {
	keyboard, screen := a.stdin, a.stderr
	if !isTerminal(keyboard) || !isTerminal(screen) {
		name := "/dev/tty"
		if runtime.GOOS == "windows" {
			name = "CONIN$"
		}
		tty, err := os.OpenFile(name, os.O_RDWR, 0)
		if err != nil {
			return "", usagef("there is no terminal on which to ask for the password of %s; set %s", t.User, passwordVariable)
		}
		defer tty.Close()
		if keyboard = tty; runtime.GOOS != "windows" {
			screen = tty
		}
	}
	return askSecret(keyboard, screen, fmt.Sprintf("Password for %s at %s: ", t.User, t.URL.Host))
}

// notReached stands for control.ErrNotRunning, on which a command would turn to the files here.
type notReached struct{ error }

func (n notReached) Unwrap() error { return n.error }

// dialRemote fills in a.qmgr, or checks it.
func (a *app) dialRemote() (*control.Client, error) {
	if err := a.remote.logIn(a); err != nil {
		return nil, err
	}
	c, err := control.DialRemote(context.Background(), *a.remote.target, a.command)
	if errors.Is(err, reason.QMgrNotAvailable) {
		return nil, notReached{err}
	} else if err != nil {
		return nil, err
	}
	if a.qmgr != "" && a.qmgr != c.QMgr {
		return nil, errors.Join(reason.QMgrNameError.Errorf("the queue manager at %v is %q, not %q; check the address and the name", a.remote.target.URL, c.QMgr, a.qmgr), c.Close())
	}
	a.qmgr = c.QMgr
	return c, nil
}
