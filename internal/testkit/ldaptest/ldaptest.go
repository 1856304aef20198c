// Package ldaptest is a small directory on loopback that can be made to fail, stall and lie.
// test/interop has a real one.
package ldaptest

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	ber "github.com/go-asn1-ber/asn1-ber"
	"github.com/go-ldap/ldap/v3"

	"github.com/keelq/keelq/internal/testkit"
)

// The names and the password that Definition gives.
const (
	People           = "ou=people,o=test"
	Groups           = "ou=groups,o=test"
	Searcher         = "cn=searcher,o=test"
	SearcherPassword = "the searcher's secret"
)

// Entry has its attributes as name=value.
type Entry struct {
	DN    string
	Attrs []string
}

// User is an entry below People.
func User(uid, password string, attrs ...string) Entry {
	return Entry{"uid=" + ldap.EscapeDN(uid) + "," + People, append(attrs, "objectClass=inetOrgPerson", "uid="+uid, "userPassword="+password)}
}

// Group is an entry below Groups.
func Group(cn string, attrs ...string) Entry {
	return Entry{"cn=" + ldap.EscapeDN(cn) + "," + Groups, append(attrs, "objectClass=groupOfNames", "cn="+cn)}
}

// Request is a bind as DN, or a search from it.
type Request struct {
	ID       int64
	Bind     bool
	DN       string
	Password string
	Filter   string
}

// Server serves until its test ends.
type Server struct {
	listener net.Listener
	tls      *tls.Config
	startTLS bool

	mu       sync.Mutex
	entries  []Entry
	requests []Request
	instead  func(Request) (answer []byte, answered bool)
}

// Start serves without TLS.
func Start(t testing.TB, entries ...Entry) *Server { return StartTLS(t, nil, false, entries...) }

// StartTLS begins TLS at once, or else on request.
func StartTLS(t testing.TB, config *tls.Config, onRequest bool, entries ...Entry) *Server {
	s := &Server{listener: testkit.Listen(t), tls: config, startTLS: onRequest}
	s.Set(entries...)
	go func() {
		for conn, err := s.listener.Accept(); err == nil; conn, err = s.listener.Accept() {
			go s.serve(conn)
		}
	}()
	return s
}

// Stop closes its port.
func (s *Server) Stop() { _ = s.listener.Close() }

// ConnName is its address, as CONNAME has it.
func (s *Server) ConnName() string {
	return fmt.Sprintf("127.0.0.1(%d)", s.listener.Addr().(*net.TCPAddr).Port)
}

// Definition has the attributes of an AUTHINFO object for it.
func (s *Server) Definition() map[string]string {
	return map[string]string{
		"AUTHTYPE": "IDPWLDAP", "CONNAME": s.ConnName(), "LDAPUSER": Searcher, "LDAPPWD": SearcherPassword, "FAILDLAY": "0",
		"BASEDNU": People, "SHORTUSR": "uid", "AUTHORMD": "SEARCHGRP", "BASEDNG": Groups,
	}
}

// Set replaces its entries.
func (s *Server) Set(entries ...Entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.entries = append(slices.Clone(entries), Entry{Searcher, []string{"userPassword=" + SearcherPassword}})
}

// Instead lets f answer the requests that it chooses to. An empty answer is silence.
func (s *Server) Instead(f func(Request) (answer []byte, answered bool)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.instead = f
}

// Requests returns those since it was last called.
func (s *Server) Requests() (requests []Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	requests, s.requests = s.requests, nil
	return requests
}

func (s *Server) serve(conn net.Conn) {
	defer conn.Close()
	if s.tls != nil && !s.startTLS {
		conn = tls.Server(conn, s.tls)
	}
	for {
		// A client's TLS hello begins with no sequence.
		first := make([]byte, 1)
		if _, err := conn.Read(first); err != nil || first[0] != 0x30 {
			return
		}
		message, err := ber.ReadPacket(io.MultiReader(bytes.NewReader(first), conn))
		if err != nil {
			return
		}
		r, op := Request{ID: message.Children[0].Value.(int64)}, message.Children[1]
		switch {
		case op.Tag == ldap.ApplicationExtendedRequest && s.startTLS:
			_, _ = conn.Write(r.message(result(ldap.ApplicationExtendedResponse, 0, "")))
			conn = tls.Server(conn, s.tls)
		case op.Tag == ldap.ApplicationBindRequest || op.Tag == ldap.ApplicationSearchRequest:
			_, _ = conn.Write(s.answer(r, op))
		default:
			return
		}
	}
}

func (s *Server) answer(r Request, op *ber.Packet) []byte {
	if r.Bind = op.Tag == ldap.ApplicationBindRequest; r.Bind {
		r.DN, r.Password = op.Children[1].Data.String(), op.Children[2].Data.String()
	} else {
		r.DN, r.Filter = op.Children[0].Data.String(), testkit.Must(ldap.DecompileFilter(op.Children[6]))
	}
	s.mu.Lock()
	s.requests = append(s.requests, r)
	entries, instead := s.entries, s.instead
	s.mu.Unlock()
	if instead != nil {
		if answer, answered := instead(r); answered {
			return answer
		}
	}
	if r.Bind {
		// As real ones do, it takes an empty password for an anonymous bind.
		if r.Password == "" || slices.ContainsFunc(entries, func(e Entry) bool { return e.DN == r.DN && slices.Contains(e.Attrs, "userPassword="+r.Password) }) {
			return r.Result(0, "")
		}
		return r.Result(ldap.LDAPResultInvalidCredentials, "")
	}
	base, below := testkit.Must(ldap.ParseDN(r.DN)), op.Children[1].Value.(int64) != ldap.ScopeBaseObject
	return r.Found(slices.DeleteFunc(slices.Clone(entries), func(e Entry) bool {
		if !e.matches(op.Children[6]) {
			return true
		}
		dn := testkit.Must(ldap.ParseDN(e.DN))
		return !base.EqualFold(dn) && (!below || !base.AncestorOfFold(dn))
	})...)
}

func (e Entry) matches(filter *ber.Packet) bool {
	switch filter.Tag {
	case ldap.FilterAnd:
		return !slices.ContainsFunc(filter.Children, func(term *ber.Packet) bool { return !e.matches(term) })
	case ldap.FilterOr:
		return slices.ContainsFunc(filter.Children, e.matches)
	case ldap.FilterEqualityMatch:
		sought := filter.Children[0].Data.String() + "=" + filter.Children[1].Data.String()
		return slices.ContainsFunc(e.Attrs, func(attr string) bool { return strings.EqualFold(attr, sought) })
	}
	return true // a wildcard, which no login may bring about
}

// Result is an answer with that result code.
func (r Request) Result(code int, diagnostic string) []byte {
	if r.Bind {
		return r.message(result(ldap.ApplicationBindResponse, code, diagnostic))
	}
	return r.message(result(ldap.ApplicationSearchResultDone, code, diagnostic))
}

// Found is a search's answer with those entries.
func (r Request) Found(entries ...Entry) (answer []byte) {
	for _, e := range entries {
		values := map[string][]*ber.Packet{}
		for _, attr := range e.Attrs {
			name, value, _ := strings.Cut(attr, "=")
			values[name] = append(values[name], text(value))
		}
		attrs := ber.NewSequence("")
		for name, list := range values {
			attrs.AppendChild(with(ber.NewSequence(""), text(name), with(ber.Encode(ber.ClassUniversal, ber.TypeConstructed, ber.TagSet, nil, ""), list...)))
		}
		answer = append(answer, r.message(with(operation(ldap.ApplicationSearchResultEntry), text(e.DN), attrs))...)
	}
	return append(answer, r.Result(0, "")...)
}

// Referral is a search's answer that only points to another server.
func (r Request) Referral(to *Server) []byte {
	return append(r.message(with(operation(ldap.ApplicationSearchResultReference), text("ldap://"+to.listener.Addr().String()+"/"+r.DN))), r.Result(0, "")...)
}

func (r Request) message(op *ber.Packet) []byte {
	return with(ber.NewSequence(""), ber.NewInteger(ber.ClassUniversal, ber.TypePrimitive, ber.TagInteger, r.ID, ""), op).Bytes()
}

func result(tag ber.Tag, code int, diagnostic string) *ber.Packet {
	return with(operation(tag), ber.NewInteger(ber.ClassUniversal, ber.TypePrimitive, ber.TagEnumerated, code, ""), text(""), text(diagnostic))
}

func operation(tag ber.Tag) *ber.Packet {
	return ber.Encode(ber.ClassApplication, ber.TypeConstructed, tag, nil, "")
}

func text(s string) *ber.Packet {
	return ber.NewString(ber.ClassUniversal, ber.TypePrimitive, ber.TagOctetString, s, "")
}

func with(parent *ber.Packet, children ...*ber.Packet) *ber.Packet {
	for _, child := range children {
		parent.AppendChild(child)
	}
	return parent
}
