package daemon

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"os"

	"github.com/keelq/keelq/internal/base/textfile"
	"github.com/keelq/keelq/internal/daemon/ldap"
	"github.com/keelq/keelq/internal/frontend/channel"
	channels "github.com/keelq/keelq/internal/model/channel"
)

// directoryClient reaches a directory under the rules for channels. caFile may be empty.
func (n *network) directoryClient(caFile string) *ldap.Client {
	return ldap.New(ldap.Options{
		Dial: func(ctx context.Context, to channels.Address, secure bool) (net.Conn, error) {
			conn, err := n.dial(ctx, to, secure)
			if errors.Is(err, channel.ErrPlaintext) {
				err = errors.New("it is beyond loopback, where passwords would cross in the clear; give SECCOMM(YES), or on a network that you trust start keelq with --allow-plaintext")
			}
			return conn, err
		},
		TLS: func() (config *tls.Config, err error) {
			config = &tls.Config{MinVersion: tls.VersionTLS12}
			config.Certificates, _ = n.certificates()
			config.RootCAs, err = n.directoryAuthorities(caFile)
			return config, err
		},
	})
}

// directoryAuthorities reads its file at each login, so a new one counts at once.
// Without one it trusts whom a channel does.
func (n *network) directoryAuthorities(caFile string) (*x509.CertPool, error) {
	pool := x509.NewCertPool()
	if caFile == "" {
		if system, err := x509.SystemCertPool(); err == nil {
			pool = system
		}
		if caFile = n.security.ClientCAFile; caFile == "" {
			return pool, nil
		}
	}
	text, err := os.ReadFile(caFile)
	if err == nil {
		text, err = io.ReadAll(textfile.NewReader(bytes.NewReader(text)))
	}
	if err == nil && !pool.AppendCertsFromPEM(text) {
		err = fmt.Errorf("%s holds no certificate; give those of the directory's authorities, in PEM", caFile)
	}
	return pool, err
}
