package cli

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/keelq/keelq/internal/testkit"
)

func TestCertificatesComeFromTheFlags(t *testing.T) {
	dir, client := t.TempDir(), testkit.SelfSigned("ada")
	save := func(name string, blocks ...*pem.Block) string {
		var text []byte
		for _, b := range blocks {
			text = append(text, pem.EncodeToMemory(b)...)
		}
		testkit.Check(t, os.WriteFile(filepath.Join(dir, name), text, 0o600))
		return filepath.Join(dir, name)
	}
	seen := make(chan string, 1)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { seen <- string(r.TLS.PeerCertificates[0].Raw) }))
	server.TLS, server.Config.ErrorLog = &tls.Config{ClientAuth: tls.RequireAnyClientCert}, log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	ca := save("ca", &pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	both := save("ada", &pem.Block{Type: "CERTIFICATE", Bytes: client.Certificate[0]}, &pem.Block{Type: "PRIVATE KEY", Bytes: testkit.Must(x509.MarshalPKCS8PrivateKey(client.PrivateKey))})
	for want, r := range map[string]remote{"with --tls-ca": {}, "has no certificate": {caFile: save("empty")}, "200 OK": {caFile: ca, certFile: both}} {
		r.asked, r.url = true, server.URL
		_, err := (&app{remote: r}).dial()
		testkit.WantError(t, err, want)
	}
	if <-seen != string(client.Certificate[0]) {
		t.Error("another certificate was presented")
	}
}

func TestOnlyListedCommandsTakeAURL(t *testing.T) {
	a := &app{}
	root, listed := rootCommand(a), 0
	a.remote.asked, a.remote.url = true, "https://localhost"
	var walk func(*cobra.Command)
	walk = func(cmd *cobra.Command) {
		for _, child := range cmd.Commands() {
			walk(child)
		}
		if cmd.HasSubCommands() || cmd.DisableFlagParsing {
			return
		}
		takes := slices.Contains(remoteCommands, strings.TrimPrefix(cmd.CommandPath(), "keelq "))
		if takes {
			listed++
		}
		if err := root.PersistentPreRunE(cmd, nil); errors.As(err, new(usageError)) == takes || cmd.HasParent() && cmd.PersistentPreRunE != nil {
			t.Errorf("%s: %v", cmd.CommandPath(), err)
		}
	}
	if walk(root); listed != len(remoteCommands) {
		t.Errorf("%d of the %d listed commands exist", listed, len(remoteCommands))
	}
	if _, err := a.locate(); !errors.As(err, new(usageError)) {
		t.Errorf("a local queue manager was looked for: %v", err)
	}
}
