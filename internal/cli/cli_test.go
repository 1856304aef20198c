package cli

import (
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func TestEveryCommandHasAnExample(t *testing.T) {
	var check func(*cobra.Command)
	check = func(cmd *cobra.Command) {
		if !strings.Contains(cmd.Example, cmd.Name()) {
			t.Errorf("%s has no example", cmd.CommandPath())
		}
		for _, child := range cmd.Commands() {
			check(child)
		}
	}
	check(rootCommand(&app{}))
}

func TestMessageRange(t *testing.T) {
	for text, want := range map[string][2]int64{
		"7": {6, 1}, "2..4": {1, 3}, "3#10": {2, 10}, "#5": {0, 5},
		"": {}, "0": {}, "4..2": {}, "#": {}, "1..": {},
	} {
		args := &ibmArgs{values: map[string]string{"-r": text}}
		if skip, count := args.messageRange(); [2]int64{skip, count} != want || (args.err != nil) != (count == 0) {
			t.Errorf("-r %q gives %d, %d, %v; want %v", text, skip, count, args.err, want)
		}
	}
}

// No word of a command line that is accepted may have been dropped.
func FuzzIBMFlags(f *testing.F) {
	f.Add("-lp 3 -ls2 -lla -c text QM1")
	f.Add("--home=dir -lr A -z")
	f.Add("-lcx -")
	command := crtmqmCommand
	f.Fuzz(func(t *testing.T, line string) {
		words := strings.Fields(line)
		args, err := command.parse(words, new(string))
		if err != nil || args.help {
			return
		}
		known := []string{args.qmgr}
		for flag, value := range args.values {
			known = append(known, flag, value, flag+value, flag+"="+value)
		}
		for _, word := range words {
			if !slices.Contains(known, word) {
				t.Errorf("%q of %q was ignored", word, line)
			}
		}
	})
}
