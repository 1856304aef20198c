package home

import (
	"fmt"
	"net"
	"regexp"
	"runtime"
	"strconv"
	"strings"

	"github.com/keelq/keelq/internal/base/human"
	"github.com/keelq/keelq/internal/model/roster"
)

// field converts between a value in qm.ini and a field of Settings.
type field struct {
	allowed string // completes "set it to"
	parse   func(s *Settings, text string) (ok bool)
	format  func(s *Settings) string // "" for the zero value
}

func number(at func(*Settings) *int, least, most int) field {
	return inRange(at, strconv.Atoi, least, most, "a whole number from %d to %d")
}

// byteSize takes KB, MB and so on for powers of 1024, as IBM MQ does.
func byteSize(at func(*Settings) *int64, least, most int64) field {
	return inRange(at, human.ParseBytes, least, most, "a size from %d to %d bytes, such as 64MiB")
}

func inRange[N int | int64](at func(*Settings) *N, parse func(string) (N, error), least, most N, allowed string) field {
	return field{
		allowed: fmt.Sprintf(allowed, least, most),
		parse: func(s *Settings, text string) bool {
			n, err := parse(text)
			*at(s) = n
			return err == nil && least <= n && n <= most
		},
		format: func(s *Settings) string {
			if *at(s) == 0 {
				return ""
			}
			return fmt.Sprint(*at(s))
		},
	}
}

func oneOf(at func(*Settings) *string, words ...string) field {
	last := len(words) - 1
	return field{
		allowed: strings.Join(words[:last], ", ") + " or " + words[last],
		parse: func(s *Settings, text string) bool {
			for _, word := range words {
				if strings.EqualFold(word, text) {
					*at(s) = word
					return true
				}
			}
			return false
		},
		format: func(s *Settings) string { return *at(s) },
	}
}

// yesNo is a field that is true if the key is set to ifTrue, Yes or No. A new file
// says ifFalse otherwise, or leaves the key out if that is empty.
func yesNo(at func(*Settings) *bool, ifTrue, ifFalse string) field {
	return field{
		allowed: "Yes or No",
		parse: func(s *Settings, text string) bool {
			yes := containsFold([]string{"Yes", "Y", "True", "On", "1"}, text)
			*at(s) = yes == (ifTrue == "Yes")
			return yes || containsFold([]string{"No", "N", "False", "Off", "0"}, text)
		},
		format: func(s *Settings) string {
			if *at(s) {
				return ifTrue
			}
			return ifFalse
		},
	}
}

// optional lets an empty value stand for the default.
func optional(f field) field {
	parse := f.parse
	f.parse = func(s *Settings, text string) bool { return text == "" || parse(s, text) }
	return f
}

// errorLogFormat only ever adds JSON: the text is always written, and IBM's
// files have a DiagnosticMessages stanza for each format.
var errorLogFormat = field{
	allowed: "text or json",
	parse: func(s *Settings, text string) bool {
		s.ErrorLogJSON = s.ErrorLogJSON || strings.EqualFold(text, "json")
		return containsFold([]string{"text", "json"}, text)
	},
	format: func(s *Settings) string {
		if s.ErrorLogJSON {
			return "json"
		}
		return ""
	},
}

// verbatim keeps the text as it is written.
func verbatim(at func(*Settings) *string, allowed string, valid func(text string) bool) field {
	return field{
		allowed: allowed,
		parse: func(s *Settings, text string) bool {
			*at(s) = text
			return text == "" || valid(text)
		},
		format: func(s *Settings) string { return *at(s) },
	}
}

// foreignPath matches what this system would take for an oddly named relative
// path: one from Windows, or one that expects a shell to expand it.
var foreignPath = regexp.MustCompile(`^([A-Za-z]:[\\/]|\\\\|[~$])`)

func filePath(at func(*Settings) *string) field {
	return verbatim(at, "a path on this machine, written out in full, or leave it out", func(text string) bool {
		return runtime.GOOS == "windows" || !foreignPath.MatchString(text)
	})
}

func address(at func(*Settings) *string) field {
	return verbatim(at, "host:port with a port from 0 to 65535, such as 127.0.0.1:5672", func(text string) bool {
		_, port, err := net.SplitHostPort(text)
		if err == nil {
			_, err = strconv.ParseUint(port, 10, 16)
		}
		return err == nil && !strings.ContainsAny(text, "/ \t")
	})
}

func memberName(at func(*Settings) *string) field {
	return verbatim(at, "a name of letters, digits, dots, hyphens and underscores", func(text string) bool { return roster.CheckName(text) == nil })
}

func peerList(at func(*Settings) *string) field {
	return verbatim(at, "NAME=HOST:PORT for each member, with commas between", func(text string) bool {
		_, err := ParsePeers(text)
		return err == nil
	})
}

func addressList(at func(*Settings) *string) field {
	return verbatim(at, "HOST:PORT for each address, with commas between", func(text string) bool { return CheckFollow(text) == nil })
}
