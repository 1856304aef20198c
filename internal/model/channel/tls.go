package channel

import (
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/model/chlauth"
)

// TLS is what a channel demands of its connection.
type TLS struct {
	On     bool
	Only13 bool
	// CallerCertificate is SSLCAUTH(REQUIRED).
	CallerCertificate bool
	// Peer is nil if any subject will do.
	Peer chlauth.DN
}

func isOfTLS13(cipher string) bool {
	return slices.ContainsFunc([]string{"ANY_TLS13", "TLS_AES_", "TLS_CHACHA20_"}, func(start string) bool { return strings.HasPrefix(cipher, start) })
}
