package chlauth

import "crypto/x509"

// MayMap reports whether an SSLPEERMAP would let that certificate stand for a user, on some channel.
// It is for a login that comes before the channel is known. cert may be nil.
func (x *Index) MayMap(cert *x509.Certificate) bool {
	x.mu.RLock()
	defer x.mu.RUnlock()
	if cert == nil || x.disabled || len(x.byID) == 0 {
		return false
	}
	subject, issuer := subjectOf(cert), valuesOf(cert.Issuer)
	for s, rules := range x.shelves {
		if s.Type != SSLPeerMap {
			continue
		}
		for _, r := range rules {
			if r.Source == Mapped && r.Check != Required && r.subject.matches(subject) && (r.issuer == nil || r.issuer.matches(issuer)) {
				return true
			}
		}
	}
	return false
}
