package channel

import (
	"crypto/x509"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// TLS is what a channel demands of its connection.
type TLS struct {
	On     bool
	Only13 bool
	// CallerCertificate is SSLCAUTH(REQUIRED).
	CallerCertificate bool
	// Peer is nil if any subject will do.
	Peer Peer
}

func isOfTLS13(cipher string) bool {
	return slices.ContainsFunc([]string{"ANY_TLS13", "TLS_AES_", "TLS_CHACHA20_"}, func(start string) bool { return strings.HasPrefix(cipher, start) })
}

// Peer is an SSLPEER: the patterns that a certificate's subject must match, by the name of their field.
type Peer map[string][]string

// subjectFields has the object identifier of each field that SSLPEER can name.
var subjectFields = map[string]string{
	"CN": "2.5.4.3", "T": "2.5.4.12", "OU": "2.5.4.11", "O": "2.5.4.10", "L": "2.5.4.7", "ST": "2.5.4.8", "C": "2.5.4.6",
	"STREET": "2.5.4.9", "PC": "2.5.4.17", "DNQ": "2.5.4.46", "DC": "0.9.2342.19200300.100.1.25", "UID": "0.9.2342.19200300.100.1.1",
	"MAIL": "1.2.840.113549.1.9.1", "UNSTRUCTUREDNAME": "1.2.840.113549.1.9.2", "UNSTRUCTUREDADDRESS": "1.2.840.113549.1.9.8",
	serialNumber: "",
}

// serialNumber is the certificate's own, in hex.
const serialNumber = "SERIALNUMBER"

var fieldSynonyms = map[string]string{"S": "ST", "SP": "ST", "E": "MAIL", "USERID": "UID", "POSTALCODE": "PC"}

var (
	peerField = regexp.MustCompile(`^\s*(\w+)\s*=\s*(?:"([^"]*)"|((?:\\.|[^,;"\\])+?))\s*(?:[,;]|$)`)
	escaped   = regexp.MustCompile(`\\(.)`)
)

// parsePeer returns a Peer that matches nothing with its error.
func parsePeer(text string) (Peer, error) {
	if text == "" {
		return nil, nil
	}
	peer := Peer{}
	for text != "" {
		match := peerField.FindStringSubmatch(text)
		if match == nil {
			return Peer{}, errors.New("SSLPEER is not a distinguished name; write it as in SSLPEER('CN=hq*,O=Example')")
		}
		field := strings.ToUpper(match[1])
		if usual, ok := fieldSynonyms[field]; ok {
			field = usual
		}
		if _, known := subjectFields[field]; !known {
			return Peer{}, fmt.Errorf("SSLPEER has no field %.40s; use CN, OU, O, L, ST, C, DC or SERIALNUMBER", field)
		}
		peer[field] = append(peer[field], match[2]+escaped.ReplaceAllString(match[3], "$1"))
		text = text[len(match[0]):]
	}
	return peer, nil
}

// Matches reports whether the certificate has a value for each pattern. Letter case is ignored,
// and a pattern may start or end with *.
func (p Peer) Matches(cert *x509.Certificate) bool {
	for field, patterns := range p {
		for _, pattern := range patterns {
			if field == serialNumber {
				pattern = strings.TrimLeft(strings.ReplaceAll(pattern, ":", ""), "0")
			}
			if !slices.ContainsFunc(valuesOf(cert, field), func(value string) bool { return matches(pattern, value) }) {
				return false
			}
		}
	}
	return len(p) > 0
}

func valuesOf(cert *x509.Certificate, field string) (values []string) {
	if field == serialNumber {
		return []string{cert.SerialNumber.Text(16)}
	}
	for _, name := range cert.Subject.Names {
		if name.Type.String() == subjectFields[field] {
			values = append(values, fmt.Sprint(name.Value))
		}
	}
	return values
}

func matches(pattern, value string) bool {
	pattern, anyStart := strings.CutPrefix(strings.ToLower(pattern), "*")
	pattern, anyEnd := strings.CutSuffix(pattern, "*")
	switch value = strings.ToLower(value); {
	case anyStart && anyEnd:
		return strings.Contains(value, pattern)
	case anyStart:
		return strings.HasSuffix(value, pattern)
	case anyEnd:
		return strings.HasPrefix(value, pattern)
	}
	return value == pattern
}
