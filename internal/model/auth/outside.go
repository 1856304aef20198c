package auth

import (
	"fmt"
	"slices"
)

// spellings files names under their folded form.
type spellings[T comparable] map[T][]T

func (s spellings[T]) add(folded, name T) {
	if !slices.Contains(s[folded], name) {
		s[folded] = append(s[folded], name)
	}
}

func (s spellings[T]) remove(folded, name T) {
	if s[folded] = slices.DeleteFunc(s[folded], func(other T) bool { return other == name }); len(s[folded]) == 0 {
		delete(s, folded)
	}
}

func (e Entity) folded() Entity { return Entity{Fold(e.Name), e.Group} }

// accountOf makes one up for an outside principal. Without an account, it says why.
func (d *Directory) accountOf(s Subject) (_ *account, problem, remedy string) {
	o := s.Outside
	if s.Assigned {
		return d.assignedAccount(s)
	} else if o == nil {
		if a := d.accounts[s.User]; a != nil {
			return a, "", ""
		}
		return nil, "there is no user " + s.User, "add one with: keelq user add NAME"
	}
	// Such a principal would have that user's records, subscriptions and leases.
	if d.accounts[s.User] != nil || slices.ContainsFunc(o.Aliases, func(name string) bool { return d.userSpellings[name] != nil }) {
		return nil, fmt.Sprintf("the outside user %s has the name of one of keelq's own", s.User), "log in as keelq's user, or remove that one with: keelq user remove NAME"
	}
	a := &account{User: User{Name: s.User}, outside: o}
	if o.ignoresCase() {
		ldap := d.policy.LDAP
		if ldap == nil || ldap.Name != o.AuthInfo {
			return nil, fmt.Sprintf("user %s came from the directory %s, which CONNAUTH no longer names", s.User, o.AuthInfo), "log in again"
		}
		admins := Fold(ldap.Text("ADMINGRP"))
		a.Admin = admins != "" && slices.ContainsFunc(o.Groups, func(names []string) bool { return slices.Contains(names, admins) })
	}
	return a, "", ""
}

func (d *Directory) outsideRights(a *account, t Type, name string) Rights {
	names := a.outside.Aliases
	if !a.outside.ignoresCase() {
		names = []string{a.Name}
	}
	all := d.rightsByAnyName(a.outside, names, false, t, name)
	for _, group := range a.outside.Groups {
		all |= d.rightsByAnyName(a.outside, group, true, t, name)
	}
	return all
}

// rightsByAnyName takes the records for all of one entity's names together, so that a narrow
// record under one spelling hides a wide one under another. Those for one profile add up.
func (d *Directory) rightsByAnyName(o *Outside, names []string, group bool, t Type, object string) (rights Rights) {
	var best string
	for _, name := range names {
		holders := []holder{{Entity{name, group}, t}}
		if o.ignoresCase() {
			holders = d.holderSpellings[holders[0]]
		}
		for _, h := range holders {
			g := d.grants[h]
			if g == nil {
				continue
			}
			switch profile, ok := g.best(object); {
			case !ok:
			case profile == best:
				rights |= g.rights[profile]
			case best == "" || !isGeneric(profile) || isGeneric(best) && bySpecificity(profile, best) < 0:
				best, rights = profile, g.rights[profile]
			}
		}
	}
	return rights
}
