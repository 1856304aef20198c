package ldap

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	goldap "github.com/go-ldap/ldap/v3"

	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/authinfo"
)

const (
	// maxEntries bounds the answer to a search, and so a user's groups.
	maxEntries = 1000
	// maxTerms bounds the alternatives in one filter.
	maxTerms = 100
)

var errTooMany = errors.New("the answer has too many entries")

// session is a connection to one server, for one login.
type session struct {
	conn *goldap.Conn
	authinfo.LDAP
}

// entry has been checked to lie where it was looked for.
type entry struct {
	*goldap.Entry
	// key is its DN in a spelling that does not depend on the server's.
	key string
}

func (e entry) values(attr string) []string { return e.GetEqualFoldAttributeValues(attr) }

func (e entry) has(attr, value string) bool {
	return slices.ContainsFunc(e.values(attr), func(v string) bool { return auth.Fold(v) == auth.Fold(value) })
}

func keyOf(dn *goldap.DN) string {
	var rdns []string
	for _, rdn := range dn.RDNs {
		var parts []string
		for _, part := range rdn.Attributes {
			parts = append(parts, part.Type+"="+goldap.EscapeDN(part.Value))
		}
		rdns = append(rdns, strings.Join(parts, "+"))
	}
	return auth.Fold(strings.Join(rdns, ","))
}

// within reports whether text is the DN of the subtree's base, or of something below it.
func within(tree authinfo.Subtree, text string) (key string, ok bool) {
	base, badBase := goldap.ParseDN(tree.Base)
	dn, err := goldap.ParseDN(text)
	if badBase != nil || err != nil || len(dn.RDNs) == 0 { // to bind as an empty DN proves nothing
		return "", false
	}
	return keyOf(dn), base.AncestorOfFold(dn) || base.EqualFold(dn)
}

// equals is a term of a filter. attr comes from a definition or a record, and has been checked.
func equals(attr, value string) string { return "(" + attr + "=" + goldap.EscapeFilter(value) + ")" }

func (s *session) bindAsSearcher() error {
	if s.BindDN == "" {
		return nil
	}
	if err := s.conn.Bind(s.BindDN, string(s.BindPassword)); err != nil {
		return fmt.Errorf("the bind with LDAPUSER and LDAPPWD failed: %s", explain(err))
	}
	return nil
}

// search follows no referral, since that would send passwords to a server that nobody named.
func (s *session) search(tree authinfo.Subtree, from string, scope, limit int, filter string, attrs []string) ([]entry, error) {
	result, err := s.conn.Search(&goldap.SearchRequest{
		BaseDN: from, Scope: scope, SizeLimit: limit, EnforceSizeLimit: true, Attributes: attrs,
		Filter: "(&" + equals("objectClass", tree.Class) + filter + ")",
	})
	switch {
	case errors.Is(err, goldap.ErrSizeLimitExceeded) || goldap.IsErrorWithCode(err, goldap.LDAPResultSizeLimitExceeded):
		return nil, fmt.Errorf("a search below %q failed: %w", tree.Base, errTooMany)
	case scope == goldap.ScopeBaseObject && goldap.IsErrorAnyOf(err, goldap.LDAPResultNoSuchObject, goldap.LDAPResultInvalidDNSyntax, goldap.LDAPResultReferral):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("a search below %q failed: %s", tree.Base, explain(err))
	}
	entries := make([]entry, len(result.Entries))
	for i, e := range result.Entries {
		key, ok := within(tree, e.DN)
		if !ok {
			return nil, fmt.Errorf("a search below %q gave %.200q, which is not there", tree.Base, e.DN)
		}
		entries[i] = entry{e, key}
	}
	return entries, nil
}

// read returns the entry of that DN, if it is one of the subtree's.
func (s *session) read(tree authinfo.Subtree, dn string, attrs []string) ([]entry, error) {
	key, ok := within(tree, dn)
	if !ok {
		return nil, nil
	}
	found, err := s.search(tree, dn, goldap.ScopeBaseObject, 1, "", attrs)
	return slices.DeleteFunc(found, func(e entry) bool { return e.key != key }), err
}

// searchAny returns the subtree's entries that match any of the terms.
func (s *session) searchAny(tree authinfo.Subtree, terms, attrs []string) (all []entry, err error) {
	for some := range slices.Chunk(terms, maxTerms) {
		found, err := s.search(tree, tree.Base, goldap.ScopeWholeSubtree, maxEntries, "(|"+strings.Join(some, "")+")", attrs)
		if err != nil {
			return nil, err
		}
		all = append(all, found...)
	}
	return all, nil
}

// probe makes the searches of a login, for a name that need not exist.
func (s *session) probe() error {
	const name = "keelq-doctor"
	_, err := s.searchAny(s.Users, []string{equals(s.LoginAttr, name)}, []string{s.Users.NameAttr})
	if err == nil && s.Method != "" {
		_, err = s.searchAny(s.Groups, []string{equals(s.Groups.NameAttr, name)}, []string{s.Groups.NameAttr})
	}
	return err
}
