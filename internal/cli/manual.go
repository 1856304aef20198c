package cli

import (
	"strings"

	"github.com/spf13/cobra"
)

// FlagsAnnotation lists the flags of a command that parses its own: a line for
// each, with a tab between the flag and its help.
const FlagsAnnotation = "flags"

// Commands gives the tree of commands, for making man pages and completions of it.
func Commands() *cobra.Command { return rootCommand(new(app)) }

func (c *ibmCommand) annotations() map[string]string {
	var lines strings.Builder
	for _, f := range c.flags {
		if f.help != "" {
			lines.WriteString(strings.TrimSpace(f.name+" "+f.value) + "\t" + f.help + "\n")
		}
	}
	return map[string]string{FlagsAnnotation: lines.String()}
}
