package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keelq/keelq/internal/frontend/control"
)

func describeCompletion(root *cobra.Command) {
	cmd, _, _ := root.Find([]string{"completion"})
	cmd.Short = "Print a script that completes commands, flags and names in a shell"
	cmd.Example = "  source <(keelq completion bash)"
	for _, shell := range cmd.Commands() {
		shell.Example = "  keelq completion " + shell.Name() + " > keelq." + shell.Name()
	}
}

// A completion that fails offers nothing: there is nowhere to show why.

func (a *app) completeQMgrs(_ *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
	var names []string
	if h, err := a.home(); err == nil {
		names, _ = h.List()
	}
	return startingWith(prefix, names)
}

func (a *app) completeQueues(_ *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
	a.remote.neverAsk = true
	names, _ := call(context.Background(), a, control.QueueNames, control.None{})
	return startingWith(prefix, names)
}

func startingWith(prefix string, names []string) ([]string, cobra.ShellCompDirective) {
	return slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, prefix) }), cobra.ShellCompDirectiveNoFileComp
}

// upTo completes the first n arguments only.
func upTo(n int, complete cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(args) >= n {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return complete(cmd, args, prefix)
	}
}

func completeFlag(cmd *cobra.Command, flag string, words ...string) {
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp))
}
