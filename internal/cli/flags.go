package cli

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelq/keelq/internal/ops/messaging"
)

// duration is a flag such as 500ms or 2h. A bare number is seconds.
type duration struct {
	value        *time.Duration
	mayBeForever bool
}

func (d duration) Type() string { return "duration" }

func (d duration) String() string {
	switch *d.value {
	case 0:
		return "0"
	case messaging.Forever:
		return "forever"
	}
	return d.value.String()
}

func (d duration) Set(text string) error {
	if d.mayBeForever && text == "forever" {
		*d.value = messaging.Forever
		return nil
	}
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	value, err := time.ParseDuration(text)
	if err != nil || value < 0 {
		return errors.New("write a time such as 500ms, 30s or 2h")
	}
	*d.value = value
	return nil
}

// number is a flag with a least value. Its variable is 0 until it is given.
type number[N int | int64] struct {
	value *N
	least N
}

func (n number[N]) Type() string   { return "n" }
func (n number[N]) String() string { return strconv.FormatInt(int64(*n.value), 10) }

func (n number[N]) Set(text string) error {
	value, err := strconv.ParseInt(text, 10, 64)
	if err != nil || N(value) < n.least || int64(N(value)) != value {
		return errors.New("write a whole number, " + strconv.FormatInt(int64(n.least), 10) + " or more")
	}
	*n.value = N(value)
	return nil
}

// parseSize reads a number of bytes such as 65536, 512K or 64MiB. Every unit is a
// power of 1024, as IBM's are.
func parseSize(text string) (int64, error) {
	digits := strings.TrimRight(text, "KMGTkmgtiBb ")
	unit := strings.ToUpper(strings.TrimSpace(text[len(digits):]))
	n, err := strconv.ParseInt(digits, 10, 64)
	for i, prefix := range []string{"", "K", "M", "G", "T"} {
		known := unit == prefix || unit == prefix+"B" || i > 0 && unit == prefix+"IB"
		if known && err == nil && n > 0 && n <= math.MaxInt64>>(10*i) {
			return n << (10 * i), nil
		}
	}
	return 0, errors.New("write a size such as 512KiB or 64MiB")
}

// sourceFlags adds the flags that choose among a queue's messages.
func sourceFlags(cmd *cobra.Command, s *messaging.Source) {
	f := cmd.Flags()
	f.VarP(number[int64]{&s.Count, 1}, "count", "n", "at most this many messages")
	f.Var(criterion{&s.MessageID}, "id", "only messages with this message `id`")
	f.Var(criterion{&s.CorrelationID}, "correlation-id", "only messages with this correlation `id`")
	f.Var(criterion{&s.Handle}, "handle", "only the message that browse --handles showed with this `handle`")
	f.Var(criterion{&s.Selector}, "selector", "only messages that match this JMS `selector`")
}

// criterion refuses to be empty, or a script's unset variable would choose every message.
type criterion struct{ value *string }

func (c criterion) Type() string   { return "string" }
func (c criterion) String() string { return *c.value }

func (c criterion) Set(text string) error {
	if strings.TrimSpace(text) == "" {
		return errors.New("it is empty; leave the flag out to choose every message")
	}
	*c.value = text
	return nil
}
