package ldap

import (
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/authinfo"
)

// naming says by which names, besides their DNs, a subtree's entries go.
type naming struct {
	authinfo.Subtree
	// plain are the attributes whose values are names, alone or as attribute=value. An earlier one has the better claim.
	plain []string
	// others are those that count only as an attribute=value in qualified.
	others    []string
	qualified map[string]bool
}

func newNaming(tree authinfo.Subtree, qualified []auth.Entity, groups bool, morePlain ...string) naming {
	n := naming{Subtree: tree, qualified: map[string]bool{}}
	for _, attr := range append([]string{tree.NameAttr}, morePlain...) {
		if attr = strings.ToLower(attr); !slices.Contains(n.plain, attr) {
			n.plain = append(n.plain, attr)
		}
	}
	for _, e := range qualified {
		if attr, _, _ := strings.Cut(e.Name, "="); e.Group == groups && authinfo.IsAttribute(attr) {
			if n.qualified[e.Name] = true; !slices.Contains(n.attrs(), attr) {
				n.others = append(n.others, attr)
			}
		}
	}
	return n
}

func (n naming) attrs() []string { return slices.Concat(n.plain, n.others) }

// claim is a value by which an entry may be named.
type claim struct{ attr, value string }

func (c claim) qualified() string { return auth.Fold(c.attr + "=" + c.value) }

// claims leaves out a value with an equals sign, which could pass for another entry's DN.
func (n naming) claims(e entry) (claims []claim) {
	for i, attr := range n.attrs() {
		for _, value := range e.values(attr) {
			if c := (claim{attr, value}); !strings.Contains(value, "=") && (i < len(n.plain) || n.qualified[c.qualified()]) {
				claims = append(claims, c)
			}
		}
	}
	return claims
}

// namesOf returns each entry's folded names. A name that another entry has too is neither's: whoever
// may edit an entry, or make a group, would otherwise take the rights of any name that they chose.
func (s *session) namesOf(n naming, entries []entry) ([][]string, error) {
	var terms []string
	for _, e := range entries {
		for _, c := range n.claims(e) {
			if terms = append(terms, equals(c.attr, c.value)); slices.Index(n.plain, c.attr) > 0 {
				terms = append(terms, equals(n.plain[0], c.value))
			}
		}
	}
	rivals, err := s.searchAny(n.Subtree, terms, n.attrs())
	if err != nil {
		return nil, err
	}
	owners := map[string][]string{}
	for _, rival := range rivals {
		for _, c := range n.claims(rival) {
			owners[c.qualified()] = append(owners[c.qualified()], rival.key)
		}
	}
	all := make([][]string, len(entries))
	for i, e := range entries {
		unshared := func(c claim) bool {
			return !slices.ContainsFunc(owners[c.qualified()], func(key string) bool { return key != e.key })
		}
		names := []string{e.key, auth.Fold(e.DN)}
		for _, c := range n.claims(e) {
			if !unshared(c) {
				continue
			}
			if names = append(names, c.qualified()); slices.Contains(n.plain, c.attr) && unshared(claim{n.plain[0], c.value}) {
				names = append(names, auth.Fold(c.value))
			}
		}
		slices.Sort(names)
		all[i] = slices.Compact(names)
	}
	return all, nil
}
