package api

import (
	"testing"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/apitest"
)

func TestPutFollowsItsQueuesName(t *testing.T) {
	ctx, qm := t.Context(), apitest.Open(t, t.TempDir(), "DEFINE QLOCAL('q')\nDEFINE QLOCAL('base')")
	f := embedded(t, qm)
	define := func(kind object.Kind, attrs map[string]string) {
		testkit.Check(t, f.engine.Define(ctx, kind, "q", func(*object.Def) (map[string]string, error) { return attrs, nil }))
	}

	f.put("q", "a")
	define(object.QLocal, map[string]string{"PUT": "DISABLED"})
	wantError(t, f.Put(ctx, "q", text("refused")), reason.PutInhibited)
	define(object.QLocal, nil)
	f.put("q", "b")
	f.holds("q", "a", "b")

	testkit.Check(t, f.engine.Delete(ctx, object.QLocal, "q", true))
	f.put("q", "made anew", "c")
	f.holds("q", "made anew", "c")

	testkit.Check(t, f.engine.Delete(ctx, object.QLocal, "q", true))
	define(object.QAlias, map[string]string{"TARGET": "base"})
	f.put("q", "d")
	f.holds("base", "d")
}
