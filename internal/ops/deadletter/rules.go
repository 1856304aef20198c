// Package deadletter is the dead-letter handler: it reads IBM's rules tables, and applies
// one to the letters of a queue.
package deadletter

import (
	"slices"
	"strings"
	"time"
)

// Table is a rules table.
type Table struct {
	// InputQueue and InputQMgr are empty for the defaults.
	InputQueue, InputQMgr string
	RetryInterval         time.Duration
	// Wait is how long to wait for another letter when nothing is left to do, or Forever.
	Wait  time.Duration
	Rules []Rule
}

// Forever is WAIT(YES).
const Forever time.Duration = -1

// Action is what a rule does with a letter.
type Action string

// IBM's actions.
const (
	Discard Action = "DISCARD"
	Ignore  Action = "IGNORE"
	Retry   Action = "RETRY"
	Forward Action = "FWD"
)

// Rule is a pattern and an action.
type Rule struct {
	Line   int
	Action Action

	tests    []func(*letter) bool
	minCount uint32

	forwardQueue, forwardQMgr string // each a name, or one of the variables
	dropHeader                bool
	asUser                    bool // PUTAUT(CTX)
	attempts                  int32
}

// The variables of FWDQ and FWDQM.
const (
	destQueue  = "&DESTQ"
	destQMgr   = "&DESTQM"
	replyQueue = "&REPLYQ"
	replyQMgr  = "&REPLYQM"
)

func (r *Rule) matches(l *letter) bool {
	return l.Count >= r.minCount && !slices.ContainsFunc(r.tests, func(test func(*letter) bool) bool { return !test(l) })
}

// matchesWild reports whether text fits a pattern in which ? is any character and * any number
// of them. As in IBM's padded fields, blanks at the end do not count.
func matchesWild(pattern []rune, text string) bool {
	runes := []rune(strings.TrimRight(text, " "))
	p, t, star, resume := 0, 0, -1, 0
	for t < len(runes) {
		switch {
		case p < len(pattern) && pattern[p] == '*':
			star, resume, p = p, t, p+1
		case p < len(pattern) && (pattern[p] == '?' || pattern[p] == runes[t]):
			p, t = p+1, t+1
		case star >= 0:
			resume++
			p, t = star+1, resume
		default:
			return false
		}
	}
	return strings.Trim(string(pattern[p:]), "* ") == ""
}
