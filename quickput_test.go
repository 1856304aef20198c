package keelq_test

import (
	"testing"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/object"
)

func TestPutFollowsItsQueuesName(t *testing.T) {
	ctx, qm := t.Context(), open(t, t.TempDir(), "DEFINE QLOCAL('q')\nDEFINE QLOCAL('base')")
	f := fixture{qm, t, qm.Engine()}
	define := func(kind object.Kind, attrs map[string]string) {
		check(t, f.engine.Define(ctx, kind, "q", func(*object.Def) (map[string]string, error) { return attrs, nil }))
	}

	f.put("q", "a")
	define(object.QLocal, map[string]string{"PUT": "DISABLED"})
	wantError(t, f.Put(ctx, "q", text("refused")), reason.PutInhibited)
	define(object.QLocal, nil)
	f.put("q", "b")
	f.holds("q", "a", "b")

	check(t, f.engine.Delete(ctx, object.QLocal, "q", true))
	f.put("q", "made anew", "c")
	f.holds("q", "made anew", "c")

	check(t, f.engine.Delete(ctx, object.QLocal, "q", true))
	define(object.QAlias, map[string]string{"TARGET": "base"})
	f.put("q", "d")
	f.holds("base", "d")
}
