package auth

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/object"
)

// Entity is a user, whom IBM MQ calls a principal, or a user group.
type Entity struct {
	Name  string
	Group bool
}

// Keyword is PRINCIPAL or GROUP.
func (e Entity) Keyword() string {
	if e.Group {
		return "GROUP"
	}
	return "PRINCIPAL"
}

// Record is an AUTHREC: an entity's rights on the objects that a profile covers.
type Record struct {
	Type    Type
	Profile string
	Entity  Entity
	Rights  Rights
}

// NewRecord returns the record, without rights, that its arguments identify.
func NewRecord(objectType, profile string, e Entity) (Record, error) {
	r := Record{Type: Type(strings.ToUpper(objectType)), Profile: profile, Entity: e}
	switch {
	case !slices.Contains(Types, string(r.Type)):
		return r, reason.ObjectTypeError.Errorf("OBJTYPE cannot be %.40q; give one of %s", objectType, strings.Join(Types, ", "))
	case isClass(profile):
		r.Profile = Class
	case r.Type == QMgr:
		r.Profile = Self
	case profile == "":
		return r, reason.OptionsError.Errorf("OBJTYPE(%s) needs a PROFILE; give a name, or a generic one such as 'APP.**'", r.Type)
	}
	if object.CheckName(e.Name) != nil { // which allows more than a user's: a directory's names have commas
		return r, CheckName(e.Name)
	}
	return r, checkProfile(r.Profile)
}

// ObjectName names the record's definition. It is a hash because a profile and
// an entity together can be longer than a name.
func (r Record) ObjectName() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s\n%s\n%s\n%s", r.Type, r.Profile, r.Entity.Keyword(), r.Entity.Name))
	return fmt.Sprintf("%X", sum[:16])
}

// Attrs are those of the record's definition.
func (r Record) Attrs() map[string]string {
	return map[string]string{
		"OBJTYPE": string(r.Type), "PROFILE": r.Profile, "ENTTYPE": r.Entity.Keyword(), "ENTITY": r.Entity.Name, "AUTHLIST": r.Rights.String(),
	}
}

// ReadRecord is the reverse of Attrs.
func ReadRecord(d *object.Def) Record {
	rights, _ := ParseRights(strings.Split(d.Text("AUTHLIST"), ",")) // a list that cannot be read allows nothing
	return Record{Type(d.Text("OBJTYPE")), d.Text("PROFILE"), Entity{d.Text("ENTITY"), d.Text("ENTTYPE") == "GROUP"}, rights}
}

// GrantsClass reports whether a definition is a record that lets any object of a type be made.
func GrantsClass(d *object.Def) bool {
	return d.Kind == object.AuthRec && isClass(d.Text("PROFILE")) && ReadRecord(d).Rights&Create != 0
}

// NamesOutsider reports whether a definition is a record for a name that no user or group of keelq's could have, such as a DN.
func NamesOutsider(d *object.Def) bool {
	return d.Kind == object.AuthRec && d.Text("ENTITY") != "" && CheckName(d.Text("ENTITY")) != nil
}

// Command is the MQSC that grants the record's rights.
func (r Record) Command() string {
	return fmt.Sprintf("SET AUTHREC %s AUTHADD(%v)", r.Selector(), r.Rights)
}

// Selector is the part of an MQSC command that identifies the record.
func (r Record) Selector() string {
	text := fmt.Sprintf("OBJTYPE(%s) %s(%s)", r.Type, r.Entity.Keyword(), quote(r.Entity.Name))
	if r.Profile == Self && r.Type == QMgr {
		return text
	}
	return "PROFILE(" + quote(r.Profile) + ") " + text
}

func quote(s string) string { return "'" + strings.ReplaceAll(s, "'", "''") + "'" }
