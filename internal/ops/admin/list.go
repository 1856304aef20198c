package admin

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/status"
)

// List returns the definitions of those kinds that q selects, by name. It takes
// the queue manager's lock for one object at a time, so it holds up no commit.
func (a *Admin) List(kinds []object.Kind, q Query) ([]Object, error) {
	return a.listObjects(q, FieldsOf(kinds...), kinds, func(l *listing, def *object.Def) {
		queue := sync.OnceValue(func() status.Queue {
			q, _ := a.view().Queue(def.ID) // zero if it has just been deleted
			return q
		})
		l.add(Object{Type: def.Kind.String(), Name: a.nameOf(def), Temporary: engine.IsTemporary(def)},
			func(attr string) any { return a.attribute(def, attr, queue) })
	})
}

// matching finds an exact name without looking at the other objects.
func (a *caller) matching(pattern string, kinds ...object.Kind) []*object.Def {
	if strings.HasSuffix(pattern, "*") || slices.Contains(kinds, object.QMgr) {
		return slices.DeleteFunc(a.m.Objects(kinds...), func(d *object.Def) bool { return !MatchName(pattern, a.nameOf(d)) })
	}
	var defs []*object.Def
	for _, kind := range kinds {
		if def := a.lookup(kind, pattern); def != nil && def.Kind == kind {
			defs = append(defs, def)
		}
	}
	return defs
}

func (a *caller) nameOf(def *object.Def) string {
	if def.Kind == object.QMgr {
		return a.Name()
	}
	return def.Name
}

func (a *Admin) attribute(def *object.Def, name string, queue func() status.Queue) any {
	attr := object.Lookup(def.Kind, name)
	if attr == nil || !attr.IsOn(def.Text(def.Kind.SubtypeAttr())) {
		return nil
	}
	if def.Kind == object.QMgr && identity[name] != nil {
		return identity[name](a.Name(), def)
	}
	switch name {
	case "ALTDATE":
		return date(time.UnixMilli(def.Altered))
	case "ALTTIME":
		return clock(time.UnixMilli(def.Altered))
	case "CRDATE":
		return date(time.UnixMilli(def.Created))
	case "CRTIME":
		return clock(time.UnixMilli(def.Created))
	case "CURDEPTH":
		return queue().Depth
	case "IPPROCS":
		return int64(queue().Getters)
	case "OPPROCS":
		return int64(queue().Putters)
	case "NAMCOUNT":
		return int64(len(object.Names(def)))
	case "RESETSEQ":
		return a.Reports().pendingReset(def)
	case "DESTCLAS":
		return destClass(def)
	case "DURABLE":
		return yesNo(!engine.IsTemporary(def))
	case "SUBID":
		return hexID(uint64(def.ID))
	}
	if attr.Type == object.Number {
		if n := def.Int(name); n >= 0 {
			return n
		}
	}
	return attr.Shown(def.Text(name))
}

func date(t time.Time) string  { return format(t, "2006-01-02") }
func clock(t time.Time) string { return format(t, "15.04.05") }

func format(t time.Time, layout string) string {
	if t.IsZero() {
		return ""
	}
	return t.Format(layout)
}

func hexID(id uint64) string { return fmt.Sprintf("%016X", id) }

func yesNo(b bool) string {
	if b {
		return "YES"
	}
	return "NO"
}
