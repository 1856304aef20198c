package object

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Type is the form of an attribute's value.
type Type uint8

// The types of attribute.
const (
	String  Type = iota // up to Max characters
	Name                // an object's name, or empty
	Number              // Min to Max, or one of Keywords
	Keyword             // one of Keywords
	Flag                // YES or NO, which MQSC writes bare: SHARE or NOSHARE
)

// Effect is what setting an attribute does.
type Effect uint8

// The effects of an attribute.
const (
	Acts     Effect = iota
	Kept            // stored and shown; nothing that applications rely on is missing
	Warned          // stored and shown, but IBM MQ would behave differently
	ReadOnly        // reported by the queue manager
	Refused         // a rule that is not enforced, and must not seem to be
)

// Attr is a row of the table of attributes. Rows are shared: never change one.
type Attr struct {
	Name     string
	Kinds    []Kind
	Type     Type
	Min, Max int64
	Keywords []string
	Default  string
	// Help says what the attribute does or, if Warned or Refused, what is missing.
	Help   string
	Effect Effect
	// Harmless lists the values, besides Default, that are neither warned about
	// nor refused.
	Harmless []string
	// Own marks an attribute that IBM MQ lacks on these kinds.
	Own bool
	// List lets MQSC give several values, which are stored with commas between them.
	List bool
	// Secret values are shown as Hidden.
	Secret bool
	// Subtypes are the values of CHLTYPE or AUTHTYPE that have it, if not all do.
	Subtypes []string
	// KeptOn are further types that have it, and only store it.
	KeptOn []string
	// Aims marks what decides where, and how safely, an object's password is sent.
	Aims bool
	// Guards marks one whose warning bears on security.
	Guards bool
}

// Hidden stands for a secret that is set.
const Hidden = "********"

// IsOn reports whether an object of the attribute's kinds has it, given its CHLTYPE or AUTHTYPE if it has one.
func (a *Attr) IsOn(subtype string) bool {
	return a.Subtypes == nil || slices.Contains(a.Subtypes, subtype) || slices.Contains(a.KeptOn, subtype)
}

// Shown is a value as it may be shown.
func (a *Attr) Shown(value string) string {
	if a.Secret && value != "" {
		return Hidden
	}
	return value
}

// Lookup returns a kind's attribute, or nil if it has none of that name.
func Lookup(kind Kind, name string) *Attr { return byName[kind][name] }

// Attrs lists a kind's attributes by name.
func Attrs(kind Kind) []*Attr { return slices.Clone(byKind[kind]) }

// Parse checks a value and returns the spelling in which it is stored.
func (a *Attr) Parse(value string) (string, error) {
	switch a.Type {
	case String:
		if n := utf8.RuneCountInString(value); int64(n) > a.Max {
			return "", fmt.Errorf("%s has %d characters; give at most %d", a.Name, n, a.Max)
		}
		return value, nil
	case Name:
		if value != "" && CheckName(value) != nil {
			return "", fmt.Errorf("%s cannot be %.40q; give up to %d bytes of printable UTF-8", a.Name, value, MaxNameBytes)
		}
		return value, nil
	case Number:
		if n, err := strconv.ParseInt(value, 10, 64); err == nil && a.Min <= n && n <= a.Max {
			return strconv.FormatInt(n, 10), nil
		}
	case Keyword, Flag:
	}
	if word := strings.ToUpper(value); slices.Contains(a.Keywords, word) {
		return word, nil
	}
	return "", fmt.Errorf("%s cannot be %.40q; give %s", a.Name, value, a.Range())
}

// Range describes the values that Parse accepts.
func (a *Attr) Range() string {
	choices := a.Keywords
	switch a.Type {
	case String:
		return fmt.Sprintf("up to %d characters", a.Max)
	case Name:
		return "a name"
	case Number:
		choices = append([]string{fmt.Sprintf("%d to %d", a.Min, a.Max)}, choices...)
	case Keyword, Flag:
	}
	last := len(choices) - 1
	if last == 0 {
		return choices[0]
	}
	return strings.Join(choices[:last], ", ") + " or " + choices[last]
}

// EffectOf is the effect of one parsed value. Asking for what keelq does anyway
// is neither warned about nor refused.
func (a *Attr) EffectOf(value string) Effect {
	if (a.Effect == Warned || a.Effect == Refused) && (value == a.Default || slices.Contains(a.Harmless, value)) {
		return Kept
	}
	return a.Effect
}
