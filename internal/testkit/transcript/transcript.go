// Package transcript runs scenarios that are written as steps, one to a line, each group of
// them followed by "----" and what it must print. The flag -rewrite renews that output.
package transcript

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/testkit"
)

// Step is the line that is being run: a verb, and then names, flags and key=value options.
// An argument that nothing has asked for fails the test.
type Step struct {
	Verb   string
	args   []string
	unread map[string]bool
	out    strings.Builder
}

// Run runs the files in testdata. Each scenario begins with a step "start", which is given to
// that function. It returns the one that runs the others, which it finds in the same Step.
func Run(t *testing.T, start func(*Step) (run func())) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		var s Step
		var run func()
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			s.out.Reset()
			first := d.Cmd
			for _, arg := range d.CmdArgs {
				first += " " + arg.String()
			}
			for line := range strings.Lines(first + "\n" + d.Input) {
				fields := strings.Fields(line)
				s.Verb, s.args, s.unread = fields[0], fields[1:], map[string]bool{}
				for _, arg := range s.args {
					s.unread[arg] = true
				}
				if s.Verb == "start" {
					run = start(&s)
				} else {
					run()
				}
				if len(s.unread) > 0 {
					d.Fatalf(t, "%s does not take %v", s.Verb, s.unread)
				}
			}
			return cmp.Or(s.out.String(), "ok")
		})
	})
}

// Say prints a line.
func (s *Step) Say(format string, args ...any) { fmt.Fprintf(&s.out, format+"\n", args...) }

// Name is the first argument.
func (s *Step) Name() string {
	delete(s.unread, s.args[0])
	return s.args[0]
}

// Names are the arguments that are not options, nor flags that have been asked for.
func (s *Step) Names() (names []string) {
	for _, arg := range s.args {
		if s.unread[arg] && !strings.Contains(arg, "=") {
			delete(s.unread, arg)
			names = append(names, arg)
		}
	}
	return names
}

// Flag reports whether that word is among the arguments.
func (s *Step) Flag(word string) bool {
	delete(s.unread, word)
	return slices.Contains(s.args, word)
}

// Text is an option's value, or empty.
func (s *Step) Text(key string) string {
	for _, arg := range s.args {
		if value, ok := strings.CutPrefix(arg, key+"="); ok {
			delete(s.unread, arg)
			return value
		}
	}
	return ""
}

// Number is an option's value, which may end in K or M for KiB or MiB.
func (s *Step) Number(key string, otherwise int64) int64 {
	text := s.Text(key)
	if text == "" {
		return otherwise
	}
	shift := map[byte]int{'K': 10, 'M': 20}[text[len(text)-1]]
	return testkit.Must(strconv.ParseInt(strings.TrimRight(text, "KM"), 10, 64)) << shift
}

// Attributes are the options whose keys are in upper case, as MQSC's are.
func (s *Step) Attributes() map[string]string {
	attrs := map[string]string{}
	for _, arg := range s.args {
		if key, _, ok := strings.Cut(arg, "="); ok && key == strings.ToUpper(key) {
			attrs[key] = s.Text(key)
		}
	}
	return attrs
}

// Duration parses one, or gives 0 for none.
func Duration(text string) time.Duration { return testkit.Must(time.ParseDuration(cmp.Or(text, "0"))) }

// Refusal is an error's reason code and what happened, without the advice.
func Refusal(err error) string {
	if e, ok := errors.AsType[*reason.Error](err); ok {
		what, _, _ := strings.Cut(e.Cause.Error(), ";")
		return fmt.Sprintf("%d %s", int(e.Code), what)
	}
	return err.Error()
}
