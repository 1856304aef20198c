package mqsc

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/admin"
)

// runSupportedPart runs c without what keelq lacks, if that leaves a command which
// means the same. skipped reports that something was left out, and that all of it was
// unsupported. It is decided from the text alone: a command that keelq has, and that
// this queue manager cannot do, has failed.
func runSupportedPart(ctx context.Context, exec Executor, c Command) (r Result, skipped bool, err error) {
	refusal, _ := verify(ctx, c)
	if refusal.Outcome != NotSupported {
		r, err = exec(ctx, c)
		return r, false, err
	}
	s, _ := parseWithLacking(c)
	switch {
	case s == nil || !s.asksForSupported():
		return refusal, true, nil
	case s.sets != object.QMgr:
		// The queue manager's attributes are independent, and it exists either way. Any other
		// object or command would mean something else without a keyword.
		refusal.Text += idFailed + ": This command cannot be skipped, since keelq supports the rest of it; correct it, or remove it.\n"
		return refusal, false, nil
	}
	rest, leftOut := s.withoutUnsupported(c)
	if r, err = exec(ctx, rest); err != nil || r.Outcome != OK {
		return r, false, err
	}
	for _, key := range leftOut {
		warning := key + " is not supported, and was left out"
		if attr := object.Lookup(s.sets, key); attr != nil {
			warning = admin.AboutSecurity + fmt.Sprintf("%s was left out, and this security rule is not in force: %s", key, attr.Help)
		}
		r = r.withWarnings([]string{warning})
	}
	r.Skipped = leftOut
	return r, true, nil
}

func (s *statement) refuses(key string) bool {
	value, given := s.attrs[key]
	return given && object.Lookup(s.sets, key).EffectOf(value) == object.Refused
}

// asksForSupported reports whether to skip all of s would drop something that keelq can do.
func (s *statement) asksForSupported() bool {
	switch {
	case s.shows != nil:
		return false // what a DISPLAY lacks is a condition, without which it would show other rows
	case s.refuses("TRPTYPE"):
		return false
	case s.verb != "ALTER":
		return s.check == nil || s.check(s) == nil
	}
	for key := range s.attrs {
		if !s.refuses(key) {
			return true
		}
	}
	return false
}

// withoutUnsupported puts blanks in their place, so that the rest keeps its positions.
func (s *statement) withoutUnsupported(c Command) (rest Command, leftOut []string) {
	terms, _ := lex(c.Text)
	text := []byte(c.Text)
	for i := 2; i < len(terms); i++ {
		t, end := terms[i], len(text)
		if i+1 < len(terms) {
			end = terms[i+1].at
		}
		if s.refuses(t.key) || slices.Contains(s.lacking, t.key) {
			copy(text[t.at:], strings.Repeat(" ", end-t.at))
			leftOut = append(leftOut, t.key)
		}
	}
	c.Text = string(text)
	return c, leftOut
}
