package cli

import (
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/keelq/keelq/internal/base/human"
	"github.com/keelq/keelq/internal/daemon"
	"github.com/keelq/keelq/internal/ops/messaging"
)

// parsed is a flag whose text is checked as it is read. kind is what help calls its value.
type parsed[T any] struct {
	value *T
	kind  string
	parse func(string) (T, error)
}

func (p parsed[T]) Type() string { return p.kind }

// String is empty for a flag that has no default.
func (p parsed[T]) String() string {
	if reflect.ValueOf(*p.value).IsZero() {
		return ""
	}
	return fmt.Sprint(*p.value)
}

func (p parsed[T]) Set(text string) (err error) {
	*p.value, err = p.parse(text)
	return err
}

// number is a flag with a least value. Its variable is 0 until it is given.
func number[N int | int64](value *N, least N) pflag.Value {
	return parsed[N]{value, "n", func(text string) (N, error) {
		n, err := strconv.ParseInt(text, 10, 64)
		if err != nil || N(n) < least || int64(N(n)) != n {
			return 0, fmt.Errorf("write a whole number, %d or more", least)
		}
		return N(n), nil
	}}
}

// duration is a flag such as 500ms or 2h. A bare number is seconds.
func duration(value *time.Duration) pflag.Value {
	return parsed[time.Duration]{value, "duration", parseDuration}
}

func durationOrForever(value *time.Duration) pflag.Value {
	return parsed[time.Duration]{value, "duration", func(text string) (time.Duration, error) {
		if text == "forever" {
			return messaging.Forever, nil
		}
		return parseDuration(text)
	}}
}

func parseDuration(text string) (time.Duration, error) {
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 {
		return 0, errors.New("write a time such as 500ms, 30s or 2h")
	}
	return d, nil
}

// bound is one end of a range. Its variable is nil until it is given.
func bound(value **uint64, parse func(string) (uint64, error)) pflag.Value {
	return parsed[*uint64]{value, "n", func(text string) (*uint64, error) {
		n, err := parse(text)
		return &n, err
	}}
}

// checked is a flag whose text is kept as it is, if it passes.
func checked(value *string, kind string, check func(string) error) pflag.Value {
	return parsed[string]{value, kind, func(text string) (string, error) { return text, check(text) }}
}

// criterion refuses to be empty, or a script's unset variable would choose every message.
func criterion(value *string) pflag.Value {
	return checked(value, "string", func(text string) error {
		if strings.TrimSpace(text) == "" {
			return errors.New("it is empty; leave the flag out to choose every message")
		}
		return nil
	})
}

func address(value *string) pflag.Value {
	return parsed[string]{value, "address", func(text string) (string, error) {
		a, err := daemon.ParseAddress(text)
		return a.String(), err
	}}
}

// absolutePath is a flag that keeps its meaning in a process with another folder.
func absolutePath(value *string) pflag.Value {
	return parsed[string]{value, "file", func(path string) (string, error) {
		err := absolute(&path)
		return path, err
	}}
}

// instant is a flag for a time. Without a zone, it is in this machine's.
func instant(value *time.Time) pflag.Value {
	return parsed[time.Time]{value, "time", func(text string) (time.Time, error) {
		for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04"} {
			if t, err := time.ParseInLocation(layout, strings.Replace(text, " ", "T", 1), time.Local); err == nil {
				return t, nil
			}
		}
		return time.Time{}, errors.New("write a time such as '2030-01-31 09:00:00' (local) or 2030-01-31T09:00:00.250Z")
	}}
}

func byteSize(value *int64) pflag.Value { return parsed[int64]{value, "size", human.ParseBytes} }

// sourceFlags adds the flags that choose among a queue's messages.
func sourceFlags(cmd *cobra.Command, s *messaging.Source) {
	f := cmd.Flags()
	f.VarP(number(&s.Count, 1), "count", "n", "at most this many messages")
	f.Var(criterion(&s.MessageID), "id", "only messages with this message `id`")
	f.Var(criterion(&s.CorrelationID), "correlation-id", "only messages with this correlation `id`")
	f.Var(criterion(&s.Handle), "handle", "only the message that browse --handles showed with this `handle`")
	f.Var(criterion(&s.Selector), "selector", "only messages that match this JMS `selector`")
}
