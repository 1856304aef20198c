package deadletter

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/base/textfile"
	"github.com/keelq/keelq/internal/model/object"
)

const (
	maxTableBytes = 1 << 20
	maxNumber     = 999_999_999
)

// Fault is a mistake in a table.
type Fault struct {
	Line int    `json:"line"`
	Text string `json:"text"`
}

// Faults are all that a table has, in the order of their lines.
type Faults []Fault

func (f Faults) Error() string {
	text := "the rules table cannot be used, so nothing was done:"
	var lines strings.Builder
	for _, fault := range f {
		fmt.Fprintf(&lines, "\n  line %d: %s", fault.Line, fault.Text)
	}
	return text + lines.String()
}

// ReadText returns a table's text, however an editor has saved it.
func ReadText(r io.Reader) (string, error) {
	text, err := io.ReadAll(io.LimitReader(textfile.WithLF(textfile.NewReader(r)), maxTableBytes+1))
	if len(text) > maxTableBytes {
		return "", reason.OptionsError.Errorf("the rules table has more than %d bytes; check that this is the right file", maxTableBytes)
	}
	return string(text), err
}

// Parse reads a table. Its error is Faults.
func Parse(text string) (*Table, error) {
	p := parser{table: Table{RetryInterval: time.Minute, Wait: Forever}}
	first, last := true, 1
	for e, unfinished := range entries(text) {
		items, fault := e.items()
		if fault != nil {
			p.faults = append(p.faults, *fault)
		}
		if unfinished {
			p.fail(e.first, "the table ends where this entry goes on; remove its last + or -, or add what is missing")
		}
		if first && len(items) > 0 && controlKeywords[items[0].keyword] != nil {
			p.control(items)
		} else {
			p.rule(e.first, items, fault == nil && !unfinished)
		}
		first, last = false, e.first
	}
	if len(p.table.Rules) == 0 && len(p.faults) == 0 {
		p.fail(last, "there is no rule; add at least one, such as ACTION(RETRY)")
	}
	if len(p.faults) > 0 {
		slices.SortStableFunc(p.faults, func(a, b Fault) int { return cmp.Compare(a.Line, b.Line) })
		return nil, p.faults
	}
	return &p.table, nil
}

type parser struct {
	table  Table
	faults Faults
}

func (p *parser) fail(line int, format string, args ...any) {
	p.faults = append(p.faults, Fault{line, fmt.Sprintf(format, args...)})
}

// apply sets each item in the entry, and returns the lines of the keywords that it was given.
func apply[T any](p *parser, into *T, items []item, keywords map[string]func(*T, string) error, misplaced func(keyword string) string) map[string]int {
	given := map[string]int{}
	for _, it := range items {
		switch set := keywords[it.keyword]; {
		case set == nil:
			unknown := "is no keyword here; use one of " + strings.Join(slices.Sorted(maps.Keys(keywords)), ", ")
			p.fail(it.line, "%.40s %s", it.keyword, cmp.Or(misplaced(it.keyword), unknown))
		case given[it.keyword] != 0:
			p.fail(it.line, "%s is given twice; give it once, and begin each entry on a new line", it.keyword)
		default:
			if err := set(into, it.value); err != nil {
				p.fail(it.line, "%s cannot be %.60q: %s", it.keyword, it.value, reason.Text(err))
			}
		}
		given[it.keyword] = it.line
	}
	return given
}

func (p *parser) control(items []item) {
	apply(p, &p.table, items, controlKeywords, func(keyword string) string {
		if ruleKeywords[keyword] == nil {
			return ""
		}
		return "belongs in a rule, and this is the control entry; begin the rule on a new line"
	})
}

// rule looks for what is missing only if the entry could be read whole.
func (p *parser) rule(line int, items []item, whole bool) {
	r := Rule{Line: line, attempts: 1}
	given := apply(p, &r, items, ruleKeywords, func(keyword string) string {
		if controlKeywords[keyword] == nil {
			return ""
		}
		return "belongs in the control entry, which comes first and only once; move it there, and end a line of it with + to go on"
	})
	switch {
	case !whole || len(items) > 0 && ruleKeywords[items[0].keyword] == nil:
	case given["ACTION"] == 0:
		p.fail(line, "this rule has no ACTION; add one, or end the line with + if the rule goes on")
	case r.Action == Forward && given["FWDQ"] == 0:
		p.fail(line, "ACTION(FWD) needs FWDQ; name the queue")
	}
	for _, keyword := range [...]string{"FWDQ", "FWDQM", "HEADER"} {
		if at := given[keyword]; at != 0 && r.Action != "" && r.Action != Forward {
			p.fail(at, "%s is only for ACTION(FWD); leave it out", keyword)
		}
	}
	p.table.Rules = append(p.table.Rules, r)
}

var controlKeywords = map[string]func(*Table, string) error{
	"INPUTQ":  func(t *Table, v string) error { return setName(&t.InputQueue, v) },
	"INPUTQM": func(t *Table, v string) error { return setName(&t.InputQMgr, v) },
	"RETRYINT": func(t *Table, v string) error {
		n, err := number(v, 0)
		t.RetryInterval = time.Duration(n) * time.Second
		return err
	},
	"WAIT": func(t *Table, v string) error {
		switch n, err := number(v, 0); {
		case strings.EqualFold(v, "YES"):
		case strings.EqualFold(v, "NO") || err == nil:
			t.Wait = time.Duration(n) * time.Second
		default:
			return fmt.Errorf("give YES, NO, or seconds up to %d", maxNumber)
		}
		return nil
	},
}

var ruleKeywords = map[string]func(*Rule, string) error{
	"APPLIDAT": textPattern(func(l *letter) string { return l.described("AID") }),
	"APPLNAME": textPattern((*letter).applicationName),
	"APPLTYPE": numberPattern(applicationTypes, func(l *letter) int { return l.describedNumber("PAT", 0) }),
	"DESTQ":    textPattern(func(l *letter) string { return l.destination.Name }),
	"DESTQM":   textPattern(func(l *letter) string { return cmp.Or(l.DestQMgr, l.here) }),
	"FEEDBACK": numberPattern(reasons, func(l *letter) int { return l.describedNumber("FDB", 0) }),
	"FORMAT":   formatPattern,
	"MSGTYPE":  numberPattern(messageTypes, (*letter).messageType),
	"PERSIST":  numberPattern(persistences, (*letter).persistence),
	"REASON":   numberPattern(reasons, func(l *letter) int { return int(l.Reason) }),
	"REPLYQ":   textPattern(func(l *letter) string { return l.replyTo().Name }),
	"REPLYQM":  textPattern(func(l *letter) string { return l.replyTo().QMgr }),
	"USERID":   textPattern((*letter).user),
	"MINCOUNT": func(r *Rule, v string) error {
		n, err := number(v, 1)
		r.minCount = uint32(n)
		return err
	},

	"ACTION": func(r *Rule, v string) error {
		word, err := oneOf(v, string(Discard), string(Ignore), string(Retry), string(Forward))
		r.Action = Action(word)
		return err
	},
	"FWDQ": func(r *Rule, v string) error {
		if v == "" {
			return fmt.Errorf("give a queue's name, %s or %s", destQueue, replyQueue)
		}
		return setName(&r.forwardQueue, v, destQueue, replyQueue)
	},
	"FWDQM": func(r *Rule, v string) error { return setName(&r.forwardQMgr, v, destQMgr, replyQMgr) },
	"HEADER": func(r *Rule, v string) error {
		word, err := oneOf(v, "YES", "NO")
		r.dropHeader = word == "NO"
		return err
	},
	"PUTAUT": func(r *Rule, v string) error {
		word, err := oneOf(v, "DEF", "CTX")
		r.asUser = word == "CTX"
		return err
	},
	"RETRY": func(r *Rule, v string) error {
		n, err := number(v, 1)
		r.attempts = int32(n)
		return err
	},
}

// setName takes a name, a blank or one of the variables.
func setName(into *string, v string, variables ...string) (err error) {
	switch {
	case v == "":
	case v[0] == '&' && variables != nil:
		v, err = oneOf(v, variables...)
	case strings.ContainsAny(v, "*?"):
		err = errors.New("only a pattern takes * and ?; give one name")
	default:
		err = object.CheckName(v)
	}
	*into = v
	return err
}

func oneOf(v string, words ...string) (string, error) {
	if v = strings.ToUpper(v); slices.Contains(words, v) {
		return v, nil
	}
	return "", fmt.Errorf("give %s", strings.Join(words, " or "))
}

func number(v string, least int) (int, error) {
	n, err := strconv.Atoi(v)
	if err != nil || n < least || n > maxNumber {
		return 0, fmt.Errorf("give a whole number from %d to %d", least, maxNumber)
	}
	return n, nil
}

func textPattern(field func(*letter) string) func(*Rule, string) error {
	return func(r *Rule, v string) error {
		if pattern := []rune(v); v != "*" {
			r.tests = append(r.tests, func(l *letter) bool { return matchesWild(pattern, field(l)) })
		}
		return nil
	}
}

func formatPattern(r *Rule, v string) error {
	if strings.HasPrefix(v, "MQFMT_") {
		name, known := formats[v]
		if !known {
			return errors.New("that name is not known; give the format itself, such as MQSTR")
		}
		v = name
	}
	return textPattern((*letter).format)(r, v)
}

func numberPattern(names symbols, field func(*letter) int) func(*Rule, string) error {
	return func(r *Rule, v string) error {
		if v == "*" {
			return nil
		}
		want, known := names.value(strings.ToUpper(v))
		if !known {
			return fmt.Errorf("give a number, a name such as %s, or * alone", names.example)
		}
		r.tests = append(r.tests, func(l *letter) bool { return field(l) == want })
		return nil
	}
}
