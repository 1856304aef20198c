package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"

	"github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/ops/status"
)

// printChannels leaves out the least troubled, if there are many.
func printChannels(w io.Writer, channels []status.Channel, all bool) {
	if len(channels) == 0 {
		return
	}
	hidden := len(channels) - maxStatusQueues
	if !all && hidden > 0 {
		rank := func(c status.Channel) int {
			return slices.Index([]channel.State{channel.Stopped, channel.Paused, channel.Retrying}, c.State)
		}
		slices.SortStableFunc(channels, func(a, b status.Channel) int {
			return cmp.Or(cmp.Compare(rank(b), rank(a)), cmp.Compare(b.Waiting, a.Waiting))
		})
		channels = channels[:maxStatusQueues]
	}
	fmt.Fprintln(w)
	t := newTable(w)
	t.row("CHANNEL", "TYPE", "STATE", "PARTNER", "ADDRESS", "WAITING", "MESSAGES")
	for _, c := range channels {
		waiting := "-"
		if c.XmitQ != "" {
			waiting = fmt.Sprint(c.Waiting)
		}
		t.row(c.Name, c.Type, c.State, cmp.Or(c.Partner, "-"), cmp.Or(c.Address, "-"), waiting, c.Messages)
	}
	t.Flush()
	if !all && hidden > 0 {
		fmt.Fprintf(w, "and %d more; see them with --all\n", hidden)
	}
}
