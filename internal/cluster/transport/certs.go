package transport

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"time"
)

// MemberName is the DNS name in every member's certificate. Hosts are not named, so
// that a member may move; and whatever else an authority has signed is no member.
const MemberName = "keelq-member"

// TLSConfig makes the configuration for both ends, from PEM. It refuses a
// certificate that a member with the same authorities would.
func TLSConfig(cert, key, authorities []byte) (*tls.Config, error) {
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return nil, fmt.Errorf("they are not a certificate and its key (%w); give both in PEM, the key without a passphrase", err)
	}
	roots, intermediates := x509.NewCertPool(), x509.NewCertPool()
	if !roots.AppendCertsFromPEM(authorities) {
		return nil, errors.New("the authority's file holds no certificate; give the group's ca.crt")
	}
	intermediates.AppendCertsFromPEM(cert)
	for _, usage := range memberUsages {
		if _, err := pair.Leaf.Verify(x509.VerifyOptions{DNSName: MemberName, Roots: roots, Intermediates: intermediates, KeyUsages: []x509.ExtKeyUsage{usage}}); err != nil {
			return nil, fmt.Errorf("the certificate is not a member's, from that authority (%w); make one with keelq group certs", err)
		}
	}
	return &tls.Config{
		MinVersion: tls.VersionTLS13, SessionTicketsDisabled: true, DynamicRecordSizingDisabled: true,
		Certificates: []tls.Certificate{pair},
		// Unasked, a client keeps back a certificate from another authority, and the refusal is less clear.
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil },
		RootCAs:              roots, ServerName: MemberName,
		ClientCAs: roots, ClientAuth: tls.RequireAndVerifyClientCert,
		VerifyConnection: func(s tls.ConnectionState) error { return s.PeerCertificates[0].VerifyHostname(MemberName) },
	}, nil
}

var memberUsages = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}

// Credential is a certificate and its key, in PEM.
type Credential struct{ Cert, Key []byte }

// clockSkew is how long before its making a certificate is valid.
const clockSkew = time.Hour

// NewAuthority makes a group's authority.
func NewAuthority(until time.Time) (Credential, error) {
	return sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: "keelq group " + rand.Text()[:8]}, NotAfter: until,
		IsCA: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}, nil)
}

// Issue makes a member's certificate, which ends no later than that of the authority c.
func (c Credential) Issue(name string, until time.Time) (Credential, error) {
	authority, err := tls.X509KeyPair(c.Cert, c.Key)
	switch {
	case err != nil:
		return Credential{}, fmt.Errorf("they are not a certificate and its key: %w", err)
	case !authority.Leaf.IsCA:
		return Credential{}, errors.New("the certificate is not an authority's")
	case authority.Leaf.NotAfter.Before(time.Now()):
		return Credential{}, errors.New("the authority has expired")
	case authority.Leaf.NotAfter.Before(until):
		until = authority.Leaf.NotAfter
	}
	return sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: name}, DNSNames: []string{MemberName}, NotAfter: until,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: memberUsages,
	}, &authority)
}

// sign makes a key for template. Without an authority, that key signs.
func sign(template *x509.Certificate, authority *tls.Certificate) (Credential, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Credential{}, err
	}
	if authority == nil {
		authority = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	template.NotBefore, template.BasicConstraintsValid = time.Now().Add(-clockSkew), true
	cert, err := x509.CreateCertificate(rand.Reader, template, authority.Leaf, key.Public(), authority.PrivateKey)
	if err != nil {
		return Credential{}, err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	return Credential{pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})}, err
}
