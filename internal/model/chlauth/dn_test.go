package chlauth

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"math/big"
	"testing"
)

func TestDN(t *testing.T) {
	cert := &x509.Certificate{SerialNumber: big.NewInt(0x0a1b)}
	subject := pkix.Name{CommonName: "Branch-7", Organization: []string{"Ropes, Inc."}, OrganizationalUnit: []string{"North", "Shops"}}.ToRDNSequence()
	cert.Subject.FillFromRDNSequence(&subject)
	for text, want := range map[string]bool{
		"CN=branch-7": true, "cn = br* ; OU=shops,OU=*th": true, `O="Ropes, Inc."`: true, `O=Ropes\, Inc.,CN=*ch*`: true, "SERIALNUMBER=0A:1B": true,
		"CN=b*-7": true, `CN=Branch\*`: false, "CN=b*-8": false,
		"CN=branch": false, "CN=*,C=*": false, "CN=*,OU=South": false, "O=Branch-7": false, "CN=": false, "XX=*": false, "Branch-7": false,
	} {
		if peer, _ := ParseDN("SSLPEER", text); peer.Matches(cert) != want {
			t.Errorf("%s is read as %v", text, peer)
		}
	}
}
