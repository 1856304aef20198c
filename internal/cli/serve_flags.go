package cli

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keelq/keelq/internal/daemon"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/ops/home"
)

func groupFlags(cmd *cobra.Command, g *home.Group) {
	f := cmd.Flags()
	f.Var(checked(&g.Node, "name", roster.CheckName), "node", "be this member of a replicated queue manager")
	f.Var(checked(&g.Peers, "list", func(text string) error { _, err := home.ParsePeers(text); return err }),
		"peers", "all three or five members, this one too, as NAME=HOST:PORT with commas between")
	f.Var(address(&g.Bind), "peer-bind", "where to listen for the other members (default this one's address in --peers)")
	f.Var(address(&g.StandbyBind), "standby-bind", "let standbys at other sites follow, at this address")
	f.Var(checked(&g.Follow, "list", home.CheckFollow), "follow", "be a standby of the source at HOST:PORT; for a group, give all its members, with commas between")
	f.Var(absolutePath(&g.CertFile), "peer-cert", "this member's or site's certificate, from keelq group certs; required beyond loopback")
	f.Var(absolutePath(&g.KeyFile), "peer-key", "the key of that certificate")
	f.Var(absolutePath(&g.CAFile), "peer-ca", "the certificate of the group's authority")
}

// chooseGroup takes from qm.ini what the flags leave open.
func chooseGroup(flags home.Group, qm *home.QMgr) (home.Group, error) {
	stored := qm.Settings.Group
	g := home.Group{
		Node: cmp.Or(flags.Node, stored.Node), Peers: cmp.Or(flags.Peers, stored.Peers), Bind: cmp.Or(flags.Bind, stored.Bind),
		CertFile: cmp.Or(flags.CertFile, stored.CertFile), KeyFile: cmp.Or(flags.KeyFile, stored.KeyFile), CAFile: cmp.Or(flags.CAFile, stored.CAFile),
		StandbyBind: cmp.Or(flags.StandbyBind, stored.StandbyBind), Follow: cmp.Or(flags.Follow, stored.Follow),
	}
	if stored.Node != "" && g.Node != stored.Node {
		return g, fmt.Errorf("%s says that this is member %s, not %s; give each member a home of its own with --home, or correct Node there", qm.IniPath, stored.Node, g.Node)
	}
	if !stored.HasSites() { // only an old source, or a promoted standby, can be a member that follows
		return g, checkNewGroup(g, qm.Settings.LogType)
	}
	return g, g.Check(qm.Settings.LogType)
}

// checkNewGroup judges the flags of a queue manager that has known no other site.
func checkNewGroup(g home.Group, logType string) error {
	if g.Node != "" && g.Follow != "" {
		return errors.New("a standby is no member of a group; leave out --node and --peers, and make it one once it has been promoted")
	}
	return g.Check(logType)
}

// fixedPort leaves out an address that asks for any free port.
func fixedPort(address string) string {
	if strings.HasSuffix(address, ":0") {
		return ""
	}
	return address
}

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
