package ldap

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	goldap "github.com/go-ldap/ldap/v3"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/authinfo"
	"github.com/keelq/keelq/internal/model/object"
)

// These do not repeat the name, which may be a password that was typed in the wrong place.
var (
	errNoEntry = reason.NotAuthorized.Errorf("no user has the name that was given")
	errSeveral = reason.NotAuthorized.Errorf("several users have the name that was given")
)

// refusals are the results by which servers say that a password is wrong, or an account locked.
var refusals = []uint16{
	goldap.LDAPResultInvalidCredentials, goldap.LDAPResultInappropriateAuthentication, goldap.LDAPResultConstraintViolation,
	goldap.LDAPResultUnwillingToPerform, goldap.LDAPResultInsufficientAccessRights, goldap.LDAPResultNoSuchObject,
}

func (s *session) logIn(qualified []auth.Entity, name, password string) (string, *auth.Outside, error) {
	user, err := s.findUser(name, qualified)
	if err != nil {
		return "", nil, err
	}
	if err := s.conn.Bind(user.DN, password); goldap.IsErrorAnyOf(err, refusals...) {
		return "", nil, reason.NotAuthorized.Errorf("the bind as %.200q was refused with %s", user.DN, explain(err))
	} else if err != nil {
		return "", nil, fmt.Errorf("a user's bind failed: %s", explain(err))
	}
	if err := s.bindAsSearcher(); err != nil {
		return "", nil, err
	}
	return s.describe(user, qualified)
}

// lookUp takes a plain name for a short one first, as an authority record does.
func (s *session) lookUp(qualified []auth.Entity, name string) (string, *auth.Outside, error) {
	user, err := entry{}, errNoEntry
	if !strings.Contains(name, "=") {
		user, err = s.findUser(s.Users.NameAttr+"="+name, qualified)
	}
	if errors.Is(err, reason.NotAuthorized) {
		user, err = s.findUser(name, qualified)
	}
	if err != nil {
		return "", nil, err
	}
	return s.describe(user, qualified)
}

func (s *session) userNaming(qualified []auth.Entity) naming {
	return newNaming(s.Users, qualified, false, s.LoginAttr)
}

// describe returns an entry's short name, its other names and its groups.
func (s *session) describe(user entry, qualified []auth.Entity) (string, *auth.Outside, error) {
	shortNames := user.values(s.Users.NameAttr)
	if len(shortNames) == 0 || object.CheckName(shortNames[0]) != nil || strings.Contains(shortNames[0], "=") {
		return "", nil, reason.NotAuthorized.Errorf("%.200q has no %s that can be a user's name; check SHORTUSR", user.DN, s.Users.NameAttr)
	}
	names, err := s.namesOf(s.userNaming(qualified), []entry{user})
	if err != nil {
		return "", nil, err
	}
	short, outside := shortNames[0], &auth.Outside{AuthInfo: s.Name, Aliases: names[0]}
	// Two entries that were one user would share its records and its subscriptions.
	if !slices.Contains(outside.Aliases, auth.Fold(short)) {
		return "", nil, reason.NotAuthorized.Errorf("%.200q has the same %s as another user; give SHORTUSR an attribute that is unique", user.DN, s.Users.NameAttr)
	}
	groups := newNaming(s.Groups, qualified, true)
	found, err := s.groupsOf(user, short, groups.attrs())
	if err == nil {
		outside.Groups, err = s.namesOf(groups, found)
	}
	return short, outside, err
}

// findUser takes a plain name, attribute=value, or a DN with or without BASEDNU. It searches only by the
// attributes that hold names, or a stranger could ask who has a password, or try one on whoever has a role.
func (s *session) findUser(name string, inRecords []auth.Entity) (entry, error) {
	attrs := s.userNaming(inRecords).attrs()
	if s.Method == authinfo.UsersListGroups {
		attrs = append(attrs, s.MemberAttr)
	}
	attr, value, qualified := strings.Cut(name, "=")
	if attr = strings.TrimSpace(attr); !qualified {
		attr, value = s.LoginAttr, name
	}
	var found []entry
	var err error
	if !qualified || !strings.Contains(value, "=") && (strings.EqualFold(attr, s.LoginAttr) || strings.EqualFold(attr, s.Users.NameAttr)) {
		found, err = s.search(s.Users, s.Users.Base, goldap.ScopeWholeSubtree, 1, equals(attr, value), attrs)
		switch {
		case len(found) == 0 || found[0].has(attr, value):
		case utf8.RuneCountInString(value) < len(value): // servers take more spellings for the same than Fold does
			found = nil
		default:
			err = fmt.Errorf("a search by %s gave %.200q, which does not show the value that was sought", attr, found[0].DN)
		}
	} else if _, whole := within(s.Users, name); whole {
		found, err = s.read(s.Users, name, attrs)
	} else {
		found, err = s.read(s.Users, name+","+s.Users.Base, attrs)
	}
	switch {
	case errors.Is(err, errTooMany):
		return entry{}, errSeveral
	case err != nil:
		return entry{}, err
	case len(found) == 0:
		return entry{}, errNoEntry
	}
	return found[0], nil
}

// groupsOf takes each group once, so a cycle ends.
func (s *session) groupsOf(user entry, short string, attrs []string) (all []entry, err error) {
	if s.Method == "" {
		return nil, nil
	}
	seen := map[string]bool{}
	// A group is a member by its DN even where users are by their names, or a group that had a user's name would stand for that user.
	for members, byName := []entry{user}, s.Method == authinfo.GroupsListNames; len(members) > 0; byName = false {
		var found []entry
		switch {
		case byName:
			found, err = s.searchAny(s.Groups, []string{equals(s.MemberAttr, short)}, attrs)
		case s.Method == authinfo.UsersListGroups:
			found, err = s.groupsListedBy(members, seen, attrs)
		default:
			found, err = s.groupsThatList(members, attrs)
		}
		if err != nil {
			return nil, err
		}
		members = nil
		for _, group := range found {
			if !seen[group.key] {
				seen[group.key], members = true, append(members, group)
			}
		}
		if all = append(all, members...); len(all) > maxEntries {
			return nil, fmt.Errorf("%.200q is in more than %d groups; narrow BASEDNG", user.DN, maxEntries)
		} else if !s.Nested {
			break
		}
	}
	return all, nil
}

func (s *session) groupsThatList(members []entry, attrs []string) ([]entry, error) {
	terms := make([]string, len(members))
	for i, member := range members {
		terms[i] = equals(s.MemberAttr, member.DN)
	}
	return s.searchAny(s.Groups, terms, attrs)
}

// groupsListedBy reads no group twice, and stops once it has too many.
func (s *session) groupsListedBy(members []entry, seen map[string]bool, attrs []string) (all []entry, err error) {
	asked := map[string]bool{}
	for _, member := range members {
		for _, dn := range member.values(s.MemberAttr) {
			if key, _ := within(s.Groups, dn); !seen[key] && !asked[key] && len(all) <= maxEntries {
				found, err := s.read(s.Groups, dn, append(slices.Clip(attrs), s.MemberAttr))
				if err != nil {
					return nil, err
				}
				asked[key], all = true, append(all, found...)
			}
		}
	}
	return all, nil
}
