package cli

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func TestOnlyListedCommandsTakeAURL(t *testing.T) {
	a := &app{}
	root, listed := rootCommand(a), 0
	a.remote.asked, a.remote.url = true, "https://localhost"
	var walk func(*cobra.Command)
	walk = func(cmd *cobra.Command) {
		for _, child := range cmd.Commands() {
			walk(child)
		}
		if cmd.HasSubCommands() || cmd.DisableFlagParsing {
			return
		}
		takes := slices.Contains(remoteCommands, strings.TrimPrefix(cmd.CommandPath(), "keelq "))
		if takes {
			listed++
		}
		if err := root.PersistentPreRunE(cmd, nil); errors.As(err, new(usageError)) == takes || cmd.HasParent() && cmd.PersistentPreRunE != nil {
			t.Errorf("%s: %v", cmd.CommandPath(), err)
		}
	}
	if walk(root); listed != len(remoteCommands) {
		t.Errorf("%d of the %d listed commands exist", listed, len(remoteCommands))
	}
	if _, err := a.locate(); !errors.As(err, new(usageError)) {
		t.Errorf("a local queue manager was looked for: %v", err)
	}
}
