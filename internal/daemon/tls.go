package daemon

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/textfile"
	"github.com/keelq/keelq/internal/cluster/transport"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/storage/vfs"
)

// Security says how the ports are protected.
type Security struct {
	// CertFile and KeyFile, in PEM, put TLS on every port.
	CertFile, KeyFile string
	// ClientCAFile has the authorities whose certificates log a client in.
	ClientCAFile      string
	RequireClientCert bool
	// AllowPlaintext lets passwords cross a network without TLS.
	AllowPlaintext bool
}

func (s Security) check() error {
	switch {
	case (s.CertFile == "") != (s.KeyFile == ""):
		return errors.New("TLS needs both a certificate and its key; give --tls-cert and --tls-key, or CertFile and KeyFile in qm.ini")
	case s.ClientCAFile != "" && s.CertFile == "":
		return errors.New("client certificates need TLS; add --tls-cert and --tls-key, or CertFile and KeyFile in qm.ini")
	case s.RequireClientCert && s.ClientCAFile == "":
		return errors.New("client certificates cannot be required without their authority; add --tls-client-ca, or ClientCAFile in qm.ini")
	}
	return nil
}

// tlsFiles follows a certificate, its key and some authorities. It reads them at each
// handshake, which costs little beside that, and so needs no timer and trusts no file's date.
type tlsFiles struct {
	paths  [3]string
	parse  func(cert, key, authorities []byte) (*tls.Config, error)
	report func(errlog.Entry)

	mu      sync.Mutex
	content [][]byte    // as last read, whether or not it could be used
	fault   error       // of that content
	current *tls.Config // from the last content that could
}

// forClients follows the files of the ports for clients.
func forClients(s Security, report func(errlog.Entry)) *tlsFiles {
	return &tlsFiles{paths: [3]string{s.CertFile, s.KeyFile, s.ClientCAFile}, report: report, parse: s.parse}
}

// forMembers follows the files with which members authenticate each other.
func forMembers(g home.Group, report func(errlog.Entry)) *tlsFiles {
	return &tlsFiles{paths: [3]string{g.CertFile, g.KeyFile, g.CAFile}, report: report, parse: func(cert, key, authorities []byte) (*tls.Config, error) {
		config, err := transport.TLSConfig(cert, key, authorities)
		if err != nil {
			return nil, fmt.Errorf("cannot use %s, %s and %s between members: %w", g.CertFile, g.KeyFile, g.CAFile, err)
		}
		return config, nil
	}}
}

// latest ignores a fault, which has been reported. The old files serve on.
func (c *tlsFiles) latest() *tls.Config {
	current, _ := c.load()
	return current
}

func (c *tlsFiles) load() (*tls.Config, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	content, err := c.read()
	if c.content != nil && slices.EqualFunc(content, c.content, bytes.Equal) {
		return c.current, c.fault
	}
	var config *tls.Config
	if err == nil {
		config, err = c.parse(content[0], content[1], content[2])
	}
	c.content, c.fault = content, err
	if err != nil {
		if c.current != nil {
			c.report(errlog.Entry{
				ID: "KLQ0303W", Text: "The TLS files have changed, and cannot be used: " + err.Error(),
				Explanation: "Connections get the certificate from before. The files are read again at each one.",
				Action:      "Unless they were just being replaced, put them right, then check with REFRESH SECURITY TYPE(SSL).",
			})
		}
		return c.current, err
	}
	c.current = config
	c.announce(config.Certificates[0].Leaf)
	return config, nil
}

func (c *tlsFiles) announce(leaf *x509.Certificate) {
	entry := errlog.Entry{ID: "KLQ0304I", Text: fmt.Sprintf("TLS uses the certificate of %q from %s, valid until %s.", leaf.Subject, c.paths[0], leaf.NotAfter.UTC().Format(time.RFC3339))}
	if time.Now().After(leaf.NotAfter) {
		entry.ID, entry.Action = "KLQ0305W", "It has expired, so clients will refuse it. Replace the files; no restart is needed."
	}
	c.report(entry)
}

func (c *tlsFiles) read() (content [][]byte, failure error) {
	content = make([][]byte, 3)
	for i, path := range c.paths {
		if path == "" {
			continue
		}
		saved, err := vfs.ReadFile(vfs.OS, path)
		if err == nil {
			content[i], err = io.ReadAll(textfile.NewReader(bytes.NewReader(saved)))
		}
		if err != nil {
			failure = fmt.Errorf("cannot read a file for TLS: %w; check its path and owner", err)
		}
	}
	return content, failure
}

func (s Security) parse(cert, key, authorities []byte) (*tls.Config, error) {
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return nil, fmt.Errorf("%s and %s are not a certificate and its key (%w); give both in PEM, the key without a passphrase", s.CertFile, s.KeyFile, err)
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12, Certificates: []tls.Certificate{pair}}
	if s.ClientCAFile == "" {
		return config, nil
	}
	config.ClientCAs, config.ClientAuth = x509.NewCertPool(), tls.VerifyClientCertIfGiven
	if s.RequireClientCert {
		config.ClientAuth = tls.RequireAndVerifyClientCert
	}
	if !config.ClientCAs.AppendCertsFromPEM(authorities) {
		return nil, fmt.Errorf("%s holds no certificate; give those of the clients' authorities, in PEM", s.ClientCAFile)
	}
	return config, nil
}
