package channel

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"math/big"
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/model/object"
)

func TestConnName(t *testing.T) {
	for text, want := range map[string]string{
		"a": "[a(1414)]", " a.example ( 80 ) ,::1(9)": "[a.example(80) ::1(9)]",
		"a:80": "", "a(0)": "", "a(65536)": "", "a(1),": "", "(1)": "", "a b": "", "amqp://u:p@a": "", "a(1": "",
	} {
		if got, err := ParseConnName(text, 1414); (err != nil) != (want == "") || err == nil && fmt.Sprint(got) != want {
			t.Errorf("%q gives %v, %v", text, got, err)
		}
	}
}

func TestPeer(t *testing.T) {
	cert := &x509.Certificate{SerialNumber: big.NewInt(0x0a1b)}
	subject := pkix.Name{CommonName: "Branch-7", Organization: []string{"Ropes, Inc."}, OrganizationalUnit: []string{"North", "Shops"}}.ToRDNSequence()
	cert.Subject.FillFromRDNSequence(&subject)
	for text, want := range map[string]bool{
		"CN=branch-7": true, "cn = br* ; OU=shops,OU=*th": true, `O="Ropes, Inc."`: true, `O=Ropes\, Inc.,CN=*ch*`: true, "SERIALNUMBER=0A:1B": true,
		"CN=branch": false, "CN=*,C=*": false, "CN=*,OU=South": false, "O=Branch-7": false, "CN=": false, "XX=*": false, "Branch-7": false,
	} {
		if peer, _ := parsePeer(text); peer.Matches(cert) != want {
			t.Errorf("%s is read as %q", text, peer)
		}
	}
}

func TestPrintedSettingsHaveNoPassword(t *testing.T) {
	def := &object.Def{Kind: object.Channel, Attrs: map[string]string{"PASSWORD": "hunter2"}}
	s := ReadSettings(def)
	if text := fmt.Sprintf("%v %#v %v", s, s, def.Public()); strings.Contains(text, "hunter2") || string(s.Password) != "hunter2" {
		t.Error(text)
	}
}
