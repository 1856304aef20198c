package auth

import (
	"maps"
	"sync"
)

// Cause is why a client was turned away.
type Cause string

// The causes of a login that fails.
const (
	BadPassword    Cause = "password"
	BadCertificate Cause = "certificate"
	BadToken       Cause = "token"
	NoLogin        Cause = "missing"
	Unchecked      Cause = "unchecked" // for now, as while a directory is down
)

// The causes of a connection that is refused, whatever its login.
const (
	BlockedAddress Cause = "address"
	BlockedByRule  Cause = "rule"
	UnknownChannel Cause = "channel"
	StoppedChannel Cause = "stopped"
	FullChannel    Cause = "limit"
	LacksTLS       Cause = "tls"
	UnfitUser      Cause = "user"
)

// LoginCauses and ConnectionCauses have every cause between them, in the order of their names.
var (
	LoginCauses      = []Cause{BadCertificate, NoLogin, BadPassword, BadToken, Unchecked}
	ConnectionCauses = []Cause{BlockedAddress, UnknownChannel, FullChannel, BlockedByRule, StoppedChannel, LacksTLS, UnfitUser}
)

// Tally counts every client that is turned away, of which the error log leaves out repeats. It is safe for concurrent use.
type Tally struct {
	mu     sync.Mutex
	counts map[Cause]uint64
}

// Count adds one.
func (t *Tally) Count(c Cause) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts == nil {
		t.counts = map[Cause]uint64{}
	}
	t.counts[c]++
}

// Counts returns a copy.
func (t *Tally) Counts() map[Cause]uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return maps.Clone(t.counts)
}
