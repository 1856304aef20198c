package program

import (
	"cmp"
	"errors"
	"slices"

	"github.com/keelq/keelq/internal/model/object"
)

// Command is a program, and its arguments after that.
type Command struct {
	Args       []string `json:"args"` // empty if there is no program
	Background bool     `json:"background,omitempty"`
}

// OfProcess returns APPLICID's words, the trigger's argument, and ENVRDATA's words.
func OfProcess(process *object.Def, argument string) (_ Command, warnings []string, _ error) {
	before, beforeErr := split("APPLICID", process.Text("APPLICID"))
	after, afterErr := split("ENVRDATA", process.Text("ENVRDATA"))
	if err := cmp.Or(beforeErr, afterErr); err != nil || len(before.list) == 0 {
		return Command{}, nil, err
	} else if before.background && len(after.list) > 0 {
		return Command{}, nil, errors.New("APPLICID ends in &, and ENVRDATA's words follow it; move the & to the end of ENVRDATA")
	}
	c := Command{slices.Concat(before.list, []string{argument}, after.list), before.background || after.background}
	return c, append(before.warnings, after.warnings...), nil
}
