package cli

import (
	"cmp"

	"github.com/spf13/cobra"

	"github.com/keelq/keelq/internal/daemon"
	"github.com/keelq/keelq/internal/ops/home"
)

func securityFlags(cmd *cobra.Command, s *daemon.Security) {
	f := cmd.Flags()
	f.Var(absolutePath(&s.CertFile), "tls-cert", "put TLS on every port, with this certificate chain in PEM")
	f.Var(absolutePath(&s.KeyFile), "tls-key", "the certificate's key, in PEM")
	f.Var(absolutePath(&s.ClientCAFile), "tls-client-ca", "let certificates from these authorities log in the user that their CN names")
	f.BoolVar(&s.RequireClientCert, "tls-require-client-cert", false, "refuse clients without such a certificate")
	f.BoolVar(&s.AllowPlaintext, "allow-plaintext", false, "allow addresses beyond loopback without TLS, so that passwords cross in the clear")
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
