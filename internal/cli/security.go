package cli

import (
	"cmp"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/keelq/keelq/internal/daemon"
	"github.com/keelq/keelq/internal/ops/home"
)

// absolutePath is a flag that keeps its meaning in a process with another folder.
type absolutePath struct{ value *string }

func (p absolutePath) Type() string   { return "file" }
func (p absolutePath) String() string { return *p.value }

func (p absolutePath) Set(text string) (err error) {
	if *p.value = text; text != "" {
		*p.value, err = filepath.Abs(text)
	}
	return err
}

func securityFlags(cmd *cobra.Command, s *daemon.Security) {
	f := cmd.Flags()
	f.Var(absolutePath{&s.CertFile}, "tls-cert", "put TLS on every port, with this certificate chain in PEM")
	f.Var(absolutePath{&s.KeyFile}, "tls-key", "the certificate's key, in PEM")
	f.Var(absolutePath{&s.ClientCAFile}, "tls-client-ca", "let certificates from these authorities log in the user that their CN names")
	f.BoolVar(&s.RequireClientCert, "tls-require-client-cert", false, "refuse clients without such a certificate")
	f.BoolVar(&s.AllowPlaintext, "allow-plaintext", false, "allow addresses beyond loopback without TLS, so that passwords cross in the clear")
}

// securityArgs is the reverse of securityFlags.
func securityArgs(s daemon.Security) (args []string) {
	for _, flag := range [...][2]string{{"--tls-cert=", s.CertFile}, {"--tls-key=", s.KeyFile}, {"--tls-client-ca=", s.ClientCAFile}} {
		if flag[1] != "" {
			args = append(args, flag[0]+flag[1])
		}
	}
	if s.RequireClientCert {
		args = append(args, "--tls-require-client-cert")
	}
	if s.AllowPlaintext {
		args = append(args, "--allow-plaintext")
	}
	return args
}

// chooseSecurity takes from qm.ini what the flags leave open.
func chooseSecurity(flags daemon.Security, stored *home.Settings) daemon.Security {
	return daemon.Security{
		CertFile: cmp.Or(flags.CertFile, stored.TLSCertFile), KeyFile: cmp.Or(flags.KeyFile, stored.TLSKeyFile),
		ClientCAFile:      cmp.Or(flags.ClientCAFile, stored.TLSClientCAFile),
		RequireClientCert: flags.RequireClientCert || stored.TLSRequireClientCert,
		AllowPlaintext:    flags.AllowPlaintext || stored.AllowPlaintext,
	}
}
