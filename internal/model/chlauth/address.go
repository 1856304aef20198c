package chlauth

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// addresses is a pattern of IP addresses: a span for each of 4 or 8 parts. With no parts it is *.
type addresses []span

type span struct{ low, high uint16 }

// parts is an address in the form that patterns match. One that is not known has none.
type parts []uint16

func partsOf(a netip.Addr) (p parts) {
	bytes := a.Unmap().AsSlice()
	p = make(parts, 0, 8)
	for i, b := range bytes {
		if len(bytes) == 16 && i%2 == 1 {
			p[i/2] = p[i/2]<<8 | uint16(b)
		} else {
			p = append(p, uint16(b))
		}
	}
	return p
}

// AddressOf reads HOST or HOST:PORT. Anything else is an address that only * matches.
func AddressOf(text string) netip.Addr {
	if withPort, err := netip.ParseAddrPort(text); err == nil {
		return withPort.Addr()
	}
	address, _ := netip.ParseAddr(text)
	return address
}

func (a addresses) matches(p parts) bool {
	if len(a) != len(p) {
		return len(a) == 0
	}
	for i := len(a) - 1; i >= 0; i-- { // the patterns of one site differ at the end
		if p[i] < a[i].low || p[i] > a[i].high {
			return false
		}
	}
	return true
}

// compare puts the more specific first: from the left, the narrower span. * comes last.
func (a addresses) compare(b addresses) int {
	return cmp.Or(
		cmp.Compare(len(b), len(a)),
		slices.CompareFunc(a, b, func(s, t span) int { return cmp.Compare(s.high-s.low, t.high-t.low) }),
		slices.CompareFunc(a, b, func(s, t span) int { return cmp.Compare(s.low, t.low) }),
	)
}

func parseAddresses(text string) (a addresses, err error) {
	switch {
	case text == "*":
		return nil, nil
	case strings.Contains(text, "/"):
		err = errors.New("a prefix length is not understood; write a range, as in 10.1.16-31.*")
	case strings.Contains(text, "%"):
		err = errors.New("rules ignore the zone of an address; leave it out")
	case strings.Contains(text, ":"):
		a, err = parseIPv6(text)
	case strings.Trim(text, "0123456789.*- ") != "":
		err = errors.New("keelq does not look up host names, so the rule would never apply; give the IP addresses, as in 10.1.2.*")
	default:
		a, err = parseParts(strings.Split(text, "."), 4)
	}
	if err != nil {
		return nil, fmt.Errorf("%.80q is not a pattern of IP addresses: %w", text, err)
	}
	return a, nil
}

// parseParts lets the last part, or else the only asterisk, stand for the parts that are missing.
func parseParts(texts []string, count int) (addresses, error) {
	base, bits := 10, 8
	if count == 8 {
		base, bits = 16, 16
	}
	last := len(texts) - 1
	if star := slices.Index(texts, "*"); len(texts) < count && star >= 0 {
		if texts[last] == "*" {
			star = last
		}
		if !slices.Contains(texts[star+1:], "*") {
			texts = slices.Insert(texts, star, slices.Repeat([]string{"*"}, count-len(texts))...)
		}
	}
	if len(texts) != count {
		return nil, fmt.Errorf("give %d parts, or fewer and end with *", count)
	}
	a := make(addresses, count)
	for i, text := range texts {
		if text == "*" {
			a[i].high = 1<<bits - 1
			continue
		}
		from, to, isRange := strings.Cut(text, "-")
		if !isRange {
			to = from
		}
		low, badLow := strconv.ParseUint(from, base, bits)
		high, badHigh := strconv.ParseUint(to, base, bits)
		if badLow != nil || badHigh != nil || low > high {
			return nil, fmt.Errorf("in place of %.20q give a number up to %s, a rising range such as 1-20, or *", text, strconv.FormatUint(1<<bits-1, base))
		}
		a[i] = span{uint16(low), uint16(high)}
	}
	return a, nil
}

// mappedPrefix starts an IPv4 address that is written as one of IPv6.
var mappedPrefix = addresses{5: {0xffff, 0xffff}}

// parseIPv6 returns a pattern of mapped addresses as one of IPv4, since callers are matched so.
func parseIPv6(text string) (addresses, error) {
	if end := strings.LastIndex(text, ":"); strings.Contains(text[end:], ".") {
		if a, err := parseGroups(text[:end] + ":0:0"); err != nil || !slices.Equal(a[:6], mappedPrefix) {
			return nil, errors.New("only ::ffff: can come before an IPv4 address; give no port")
		}
		return parseParts(strings.Split(text[end+1:], "."), 4)
	}
	a, err := parseGroups(text)
	if err != nil || !slices.Equal(a[:6], mappedPrefix) {
		return a, err
	}
	var v4 addresses
	for _, s := range a[6:] {
		first, second := span{s.low >> 8, s.high >> 8}, span{s.low & 0xff, s.high & 0xff}
		if first.low != first.high && second != (span{0, 0xff}) {
			return nil, errors.New("write this range of IPv4 addresses with dots, as in 10.1.16-31.*")
		}
		v4 = append(v4, first, second)
	}
	return v4, nil
}

func parseGroups(text string) (addresses, error) {
	before, after, shortened := strings.Cut(text, "::")
	if !shortened {
		return parseParts(strings.Split(text, ":"), 8)
	}
	if strings.HasSuffix(text, "*") {
		return nil, errors.New("with both :: and a final * it could mean several things; write out the zeros")
	}
	split := func(s string) []string {
		if s == "" {
			return nil
		}
		return strings.Split(s, ":")
	}
	head, tail := split(before), split(after)
	return parseParts(slices.Concat(head, slices.Repeat([]string{"0"}, max(1, 8-len(head)-len(tail))), tail), 8)
}
