// Package advice turns a queue manager's statistics into what to do: how large to
// make its log, and what is wrong with it.
package advice

import (
	"fmt"
	"regexp"
	"strings"
)

// Shell writes the commands of advice, for a POSIX shell.
type Shell struct {
	QMgr string
	Home string // if commands would not find it by themselves
}

// Keelq is a command that names the queue manager; verb may be of two words.
func (s Shell) Keelq(verb string, args ...string) string {
	words := []string{"keelq", verb, "-m", quote(s.QMgr)}
	if s.Home != "" {
		words = append(words, "--home", quote(s.Home))
	}
	for _, arg := range args {
		words = append(words, quote(arg))
	}
	return strings.Join(words, " ")
}

func (s Shell) mqsc(format string, args ...any) string {
	command := fmt.Sprintf(format, args...)
	if strings.Contains(command, `\`) { // which some shells' echo would interpret
		return `printf '%s\n' ` + quote(command) + " | " + s.Keelq("mqsc")
	}
	return "echo " + quote(command) + " | " + s.Keelq("mqsc")
}

// whileStopped runs commands between a stop and a start.
func (s Shell) whileStopped(command string) string {
	return s.Keelq("stop") + " && " + command + " && " + s.Keelq("start")
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// quote keeps a name from being anything but one word.
func quote(word string) string {
	switch {
	case plainWord.MatchString(word):
		return word
	case !strings.ContainsAny(word, "\"$`\\!"):
		return `"` + word + `"`
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

func mqscName(name string) string { return "'" + strings.ReplaceAll(name, "'", "''") + "'" }
