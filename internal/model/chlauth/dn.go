package chlauth

import (
	"cmp"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strings"
)

// DN is a pattern of distinguished names, as SSLPEER and SSLCERTI give it. It is sorted by field.
type DN []condition

type condition struct {
	field int // in fields
	value glob
}

type field struct {
	name string
	oid  asn1.ObjectIdentifier
}

// fields are those that a DN can name, in IBM MQ's order of precedence.
var fields = [...]field{
	{"SERIALNUMBER", nil},
	{"MAIL", []int{1, 2, 840, 113549, 1, 9, 1}},
	{"UID", []int{0, 9, 2342, 19200300, 100, 1, 1}},
	{"CN", []int{2, 5, 4, 3}},
	{"T", []int{2, 5, 4, 12}},
	{"OU", []int{2, 5, 4, 11}},
	{"DC", []int{0, 9, 2342, 19200300, 100, 1, 25}},
	{"O", []int{2, 5, 4, 10}},
	{"STREET", []int{2, 5, 4, 9}},
	{"L", []int{2, 5, 4, 7}},
	{"ST", []int{2, 5, 4, 8}},
	{"PC", []int{2, 5, 4, 17}},
	{"C", []int{2, 5, 4, 6}},
	{"UNSTRUCTUREDNAME", []int{1, 2, 840, 113549, 1, 9, 2}},
	{"UNSTRUCTUREDADDRESS", []int{1, 2, 840, 113549, 1, 9, 8}},
	{"DNQ", []int{2, 5, 4, 46}},
}

// serialNumber is the field that holds the certificate's own number, in hex.
const serialNumber = 0

var fieldSynonyms = map[string]string{"S": "ST", "SP": "ST", "E": "MAIL", "USERID": "UID", "POSTALCODE": "PC"}

var (
	dnField   = regexp.MustCompile(`^\s*(\w+)\s*=\s*(?:"([^"]*)"|((?:\\.|[^,;"\\])+?))\s*(?:[,;]|$)`)
	character = regexp.MustCompile(`\\?.`)
)

// ParseDN returns nil for no text, and with its error a DN that matches nothing.
func ParseDN(keyword, text string) (dn DN, err error) {
	for text != "" {
		match := dnField.FindStringSubmatch(text)
		if match == nil {
			return DN{}, fmt.Errorf("%s is not a distinguished name; write it as in %[1]s('CN=hq*,O=Example')", keyword)
		}
		name := strings.ToUpper(match[1])
		name = cmp.Or(fieldSynonyms[name], name)
		c := condition{field: slices.IndexFunc(fields[:], func(f field) bool { return f.name == name })}
		if c.field < 0 {
			return DN{}, fmt.Errorf("%s has no field %.40s; use CN, OU, O, L, ST, C, DC or SERIALNUMBER", keyword, name)
		}
		value := strings.ToLower(match[2] + match[3])
		if c.field == serialNumber {
			value = strings.TrimLeft(strings.ReplaceAll(value, ":", ""), "0")
		}
		c.value = parseValue(value)
		dn, text = append(dn, c), text[len(match[0]):]
	}
	slices.SortStableFunc(dn, func(a, b condition) int { return cmp.Compare(a.field, b.field) })
	return dn, nil
}

// parseValue takes a character after a backslash as itself.
func parseValue(text string) glob {
	g := glob{""}
	for _, c := range character.FindAllString(text, -1) {
		if c == "*" {
			g = append(g, "")
		} else {
			g[len(g)-1] += cmp.Or(strings.TrimPrefix(c, `\`), c)
		}
	}
	return g
}

// Matches reports whether the certificate's subject has a value for each pattern, in any letter case.
func (dn DN) Matches(cert *x509.Certificate) bool { return dn.matches(subjectOf(cert)) }

// Imagine returns a certificate that has those names, which may be empty, and nothing else.
func Imagine(subject, issuer string) (*x509.Certificate, error) {
	cert := &x509.Certificate{}
	for keyword, name := range map[string]*pkix.Name{"SSLPEER": &cert.Subject, "SSLCERTI": &cert.Issuer} {
		dn, err := ParseDN(keyword, map[string]string{"SSLPEER": subject, "SSLCERTI": issuer}[keyword])
		if err != nil {
			return nil, err
		}
		for _, c := range dn {
			switch {
			case len(c.value) > 1:
				return nil, fmt.Errorf(`%s must be a certificate's own name, not a pattern; write \* for an asterisk`, keyword)
			case c.field != serialNumber:
				name.Names = append(name.Names, pkix.AttributeTypeAndValue{Type: fields[c.field].oid, Value: c.value[0]})
			case keyword == "SSLPEER":
				cert.SerialNumber, _ = new(big.Int).SetString(c.value[0], 16)
			}
		}
		name.ExtraNames = name.Names // which String prints
	}
	return cert, nil
}

// values are those of a distinguished name, by field and in lower case.
type values [len(fields)][]string

func valuesOf(name pkix.Name) *values {
	var v values
	for _, part := range name.Names {
		if i := slices.IndexFunc(fields[:], func(f field) bool { return f.oid.Equal(part.Type) }); i >= 0 {
			v[i] = append(v[i], strings.ToLower(fmt.Sprint(part.Value)))
		}
	}
	return &v
}

func subjectOf(cert *x509.Certificate) *values {
	v := valuesOf(cert.Subject)
	if cert.SerialNumber != nil {
		v[serialNumber] = []string{strings.TrimLeft(cert.SerialNumber.Text(16), "0")}
	}
	return v
}

func (dn DN) matches(v *values) bool {
	for _, c := range dn {
		if !slices.ContainsFunc(v[c.field], c.value.matches) {
			return false
		}
	}
	return len(dn) > 0
}

// compare puts the more specific first. Field by field, that is the one with more values, then
// with fewer asterisks, then with more text.
func (dn DN) compare(other DN) int {
	for i, f := range fields {
		a, b := dn.valuesAt(i), other.valuesAt(i)
		if f.name == "DC" { // the largest unit is written last
			slices.Reverse(a)
			slices.Reverse(b)
		}
		if order := cmp.Or(cmp.Compare(len(b), len(a)), slices.CompareFunc(a, b, compareValues)); order != 0 {
			return order
		}
	}
	return slices.CompareFunc(dn, other, func(a, b condition) int { return a.value.compare(b.value) })
}

func (dn DN) valuesAt(field int) (patterns []glob) {
	for _, c := range dn {
		if c.field == field {
			patterns = append(patterns, c.value)
		}
	}
	return patterns
}

func compareValues(a, b glob) int {
	m, n := len(strings.Join(a, "")), len(strings.Join(b, ""))
	return cmp.Or(firstIf(m > 0, n > 0), cmp.Compare(len(a), len(b)), cmp.Compare(n, m))
}
