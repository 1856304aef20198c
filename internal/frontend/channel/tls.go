package channel

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/keelq/keelq/internal/model/channel"
)

// secure runs TLS as the client.
func (s *Supervisor) secure(ctx context.Context, raw net.Conn, host string, want channel.TLS) (net.Conn, error) {
	var authorities *x509.CertPool
	config := &tls.Config{ServerName: host, MinVersion: tls.VersionTLS12, InsecureSkipVerify: true} //nolint:gosec // VerifyConnection does it
	config.VerifyConnection = func(state tls.ConnectionState) error {
		return verifyPartner(state.PeerCertificates, host, authorities, want)
	}
	if s.options.Certificates != nil {
		config.Certificates, authorities = s.options.Certificates()
	}
	if want.Only13 {
		config.MinVersion = tls.VersionTLS13
	}
	conn := tls.Client(raw, config)
	err := conn.HandshakeContext(ctx)
	_, judged := errors.AsType[*fault](err)
	_, plain := errors.AsType[tls.RecordHeaderError](err)
	switch {
	case err == nil || judged || errors.Is(err, io.EOF):
		return conn, err
	case plain:
		return nil, &fault{id: "AMQ9639E", text: "it has SSLCIPH, and " + host + " does not speak TLS on that port", action: "Give the partner a certificate, or correct CONNAME."}
	}
	return nil, &fault{id: "AMQ9665E", text: fmt.Sprintf("the TLS handshake with %s failed: %v", host, err), action: "Check the certificates and SSLCIPH at both ends."}
}

// verifyPartner lets SSLPEER stand in for the host's name, as in IBM MQ, but only under the queue manager's
// own authorities: anyone can have a certificate from the system's.
func verifyPartner(chain []*x509.Certificate, host string, authorities *x509.CertPool, want channel.TLS) error {
	leaf, options := chain[0], x509.VerifyOptions{DNSName: host, Intermediates: x509.NewCertPool()}
	for _, cert := range chain[1:] {
		options.Intermediates.AddCert(cert)
	}
	_, err := leaf.Verify(options)
	if err != nil && authorities != nil {
		if options.Roots = authorities; want.Peer != nil {
			options.DNSName = ""
		}
		_, err = leaf.Verify(options)
	}
	if err != nil {
		return &fault{
			id: "AMQ9633E", text: fmt.Sprintf("the certificate of %s is not trusted: %v", host, err),
			action: "Add its authority to the file of --tls-client-ca, and have it name the host in CONNAME or else set SSLPEER.",
		}
	}
	return matchPeer(want, leaf)
}

func matchPeer(want channel.TLS, cert *x509.Certificate) error {
	if want.Peer != nil && !want.Peer.Matches(cert) {
		return &fault{id: "AMQ9636E", text: fmt.Sprintf("the certificate of %.200q does not match SSLPEER", cert.Subject), action: "Correct SSLPEER, or the partner's certificate."}
	}
	return nil
}

// verifyCaller holds a connection that has been accepted against what the channel demands. The
// port has verified any certificate.
func verifyCaller(conn net.Conn, want channel.TLS) error {
	switch state := stateOf(conn); {
	case !want.On:
		return nil
	case !state.HandshakeComplete:
		return &fault{id: "AMQ9639E", text: "the end that was called has SSLCIPH, and the call came without TLS", action: "Set SSLCIPH at both ends, and call a port that has TLS."}
	case want.Only13 && state.Version < tls.VersionTLS13:
		return &fault{id: "AMQ9631E", text: "the end that was called demands TLS 1.3", action: "Give both ends the same SSLCIPH."}
	case len(state.VerifiedChains) > 0:
		return matchPeer(want, state.VerifiedChains[0][0])
	case want.CallerCertificate || want.Peer != nil:
		return &fault{
			id: "AMQ9637E", text: "the caller has shown no certificate, and SSLCAUTH or SSLPEER demands one",
			action: "Give the caller --tls-cert, and the end that was called its authority with --tls-client-ca; or set SSLCAUTH(OPTIONAL) and no SSLPEER.",
		}
	}
	return nil
}

// stateOf is zero without TLS.
func stateOf(conn net.Conn) tls.ConnectionState {
	if secured, ok := conn.(interface{ ConnectionState() tls.ConnectionState }); ok {
		return secured.ConnectionState()
	}
	return tls.ConnectionState{}
}

func subjectOf(conn net.Conn) string {
	if chain := stateOf(conn).PeerCertificates; len(chain) > 0 {
		return chain[0].Subject.String()
	}
	return ""
}
