package define

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/record"
)

const (
	// defaultsLevel is the format level that a group must have before it gains objects.
	defaultsLevel = 2
	// defaultsWait is for how long they may hold up a start, and defaultsRetry the pause after a failure.
	defaultsWait, defaultsRetry = 5 * time.Second, 10 * time.Second
)

// AddDefaultsSoon is AddDefaults for a caller that must keep the lock.
func (e *Editor) AddDefaultsSoon(errors errlog.Sink) {
	e.parts.Monitor.After(0, func() { e.AddDefaults(errors) })
}

// AddDefaults defines the SYSTEM objects that the first release lacked, unless their names are
// taken. It leaves the last room on a disk to the work that frees some, and tries again later.
func (e *Editor) AddDefaults(errors errlog.Sink) {
	p := &e.parts
	if p.Pipeline.Refusal() != nil || record.LevelOf(p.State.Members) < defaultsLevel {
		return
	}
	ctx, cancel := context.WithTimeout(p.Monitor.Serving(), defaultsWait)
	defer cancel()
	for _, def := range slices.DeleteFunc(object.AddedDefaults(), e.needsNo) {
		err := e.ExclusivelyUntil(ctx, func() error {
			if err := cmp.Or(p.Monitor.Stopped(), p.Budget.PutsRefused()); err != nil || e.needsNo(def) {
				return err
			}
			return e.Put(nil, def)
		})
		if err != nil && p.Monitor.Stopped() == nil {
			errors.Rarely("defaults", errlog.Entry{
				ID: "KLQ0760W", Text: fmt.Sprintf("%v %s, which this release adds, cannot be defined yet: %v", def.Kind, def.Name, err),
				Explanation: "The queue manager serves without it, and defines it as soon as there is room.",
			})
			p.Monitor.After(defaultsRetry, func() { e.AddDefaults(errors) })
		}
		if err != nil {
			return
		}
	}
}

// needsNo reports whether a default object is there, or is a way in that an operator has deleted.
// The defaults are added in their order, so one that follows it shows that it has been there.
func (e *Editor) needsNo(def *object.Def) bool {
	has := func(kind object.Kind, name string) bool { return e.parts.Catalog.Def(kind, name) != nil }
	return has(def.Kind, def.Name) ||
		def.Name == object.DefaultServerConn && (has(object.Channel, object.DefaultClientChannel) || has(object.ClntConn, object.DefaultClntConn))
}
