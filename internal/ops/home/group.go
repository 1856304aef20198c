package home

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/model/roster"
)

// Group has the stanzas of a member of a group, and of a source or a standby, which share the
// certificates. That of a queue manager which is neither is zero.
type Group struct {
	Node  string
	Peers string // as ParsePeers takes it
	// Bind is where to listen for the other members, if not at the address in Peers.
	Bind                      string
	CertFile, KeyFile, CAFile string
	// StandbyBind is where other sites may connect, and Follow has the addresses of other sites.
	StandbyBind, Follow string
}

// ParsePeer reads NAME=HOST:PORT.
func ParsePeer(text string) (roster.Peer, error) {
	name, address, ok := strings.Cut(text, "=")
	if !ok {
		return roster.Peer{}, fmt.Errorf("%.80q is not a member; write NAME=HOST:PORT, as in a=10.0.0.1:9414", text)
	}
	peer := roster.Peer{Name: strings.TrimSpace(name), Address: strings.TrimSpace(address)}
	return peer, peer.Check()
}

// ParsePeers reads members that are divided by commas.
func ParsePeers(text string) (peers []roster.Peer, err error) {
	for item := range strings.SplitSeq(text, ",") {
		peer, err := ParsePeer(item)
		if err != nil {
			return nil, err
		}
		peers = append(peers, peer)
	}
	return peers, nil
}

// HasSites reports whether it is set up as a source or a standby.
func (g Group) HasSites() bool { return g.StandbyBind != "" || g.Follow != "" }

// Followed lists the addresses in Follow.
func (g Group) Followed() []string {
	return slices.Compact(slices.Sorted(slices.Values(strings.FieldsFunc(g.Follow, func(c rune) bool { return c == ',' || c == ' ' }))))
}

// CheckFollow checks addresses that are divided by commas.
func CheckFollow(text string) error {
	for address := range strings.SplitSeq(text, ",") {
		if (roster.Peer{Name: "source", Address: strings.TrimSpace(address)}).Check() != nil {
			return fmt.Errorf("%.80q is not the address of a source; write HOST:PORT, as in 10.0.0.1:9415, with commas between several", address)
		}
	}
	return nil
}

// Alone returns g without its membership.
func (g Group) Alone() Group {
	if g.Node, g.Peers, g.Bind = "", "", ""; !g.HasSites() {
		return Group{}
	}
	return g
}

// Check judges the settings together, for a queue manager with that type of log.
func (g Group) Check(logType string) error {
	switch {
	case g == Group{}:
		return nil
	case g != g.Alone() && (g.Node == "" || g.Peers == ""):
		return errors.New("a member needs its name and the list of members; give --node and --peers, or Node and Peers in qm.ini")
	case (g.CertFile == "") != (g.KeyFile == "") || (g.CertFile == "") != (g.CAFile == ""):
		return errors.New("TLS between members needs a certificate, its key and the group's authority; give --peer-cert, --peer-key and --peer-ca, or PeerCertFile, PeerKeyFile and PeerCAFile in qm.ini")
	case g.Node == "":
		return nil
	case strings.EqualFold(logType, Syncpoint):
		return errors.New("a member needs a circular or a linear log, and this is a syncpoint log; change it with keelq log migrate, or create it with another --log-type")
	}
	peers, err := ParsePeers(g.Peers)
	if err != nil {
		return err
	}
	return roster.CheckPeers(g.Node, peers)
}

// Members lists Peers, and finds this one among them. Check must have passed.
func (g Group) Members() (self roster.Peer, all []roster.Peer) {
	all, _ = ParsePeers(g.Peers)
	return all[slices.IndexFunc(all, func(p roster.Peer) bool { return p.Name == g.Node })], all
}

// Keys has the value of each key of the stanza, as With takes them.
func (g Group) Keys() map[string]string {
	return map[string]string{
		"StandbyBind": g.StandbyBind, "Follow": g.Follow,
		"Node": g.Node, "Peers": g.Peers, "PeerBind": g.Bind, "PeerCertFile": g.CertFile, "PeerKeyFile": g.KeyFile, "PeerCAFile": g.CAFile,
	}
}

// Join makes qm.ini say g; a zero g takes the queue manager out of its group. The
// addresses for clients, if not empty, are written when it first becomes a member or a standby.
// q itself stays as it was loaded.
func (q *QMgr) Join(g Group, amqp, http string) error {
	before, changes := q.Settings.Group.Keys(), g.Keys()
	if q.Settings.Group.Node == "" && g.Node != "" || q.Settings.Group.Follow == "" && g.Follow != "" {
		changes["AMQP"], changes["HTTP"] = amqp, http
	}
	// Nothing is written needlessly, as the file may be mounted read-only.
	if maps.DeleteFunc(changes, func(key, value string) bool { return value == before[key] }); len(changes) == 0 {
		return nil
	}
	changed, err := q.With(changes)
	if err == nil {
		err = changed.Save()
	}
	if err != nil {
		return fmt.Errorf("cannot write the settings for replication to %s: %w; make it writable, or put them there yourself", q.IniPath, err)
	}
	return nil
}
