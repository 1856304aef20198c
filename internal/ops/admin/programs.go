package admin

import (
	"fmt"
	"slices"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/model/program"
)

// programNeed is for a right on a process or a service. To define one is to choose a program
// that runs as somebody else, which no authority record can allow.
func programNeed(right auth.Rights, d *object.Def) auth.Need {
	if right == auth.Create || right == auth.Change {
		return auth.Need{Admin: fmt.Sprintf("define or alter a %v, which names a program to run", d.Kind)}
	}
	return auth.Need{AnyOf: right, Type: auth.Type(d.Kind.String()), Name: d.Name}
}

// triggerNeeds are for a change in what a queue's trigger messages say, or where they go.
// Switching them on and off needs no more than the right to alter the queue.
func triggerNeeds(def *object.Def, changed func(attr string) bool) (needs []auth.Need) {
	if !slices.ContainsFunc([]string{"INITQ", "PROCESS", "TRIGDATA", "USAGE"}, changed) {
		return nil
	}
	if name := def.Text("INITQ"); name != "" {
		needs = append(needs, auth.OnQueue(auth.Put|auth.Change, name))
	}
	if name := def.Text("PROCESS"); name != "" {
		needs = append(needs, auth.Need{AnyOf: auth.Change, Type: auth.Process, Name: name})
	}
	return needs
}

// checkProgram refuses a process or a service that only a shell could run.
func checkProgram(def *object.Def, change *Change) (err error) {
	var warnings []string
	if def.Kind == object.Service {
		warnings, err = program.CheckService(def)
	} else if object.IsProgram(def) {
		_, warnings, err = program.OfProcess(def, "")
	}
	if err != nil {
		return reason.OptionsError.Errorf("%w", err)
	}
	change.Warnings = append(change.Warnings, warnings...)
	return nil
}
