package api

import (
	"os"
	"os/exec"
	"testing"

	"github.com/keelq/keelq/internal/testkit/apitest"
	"github.com/keelq/keelq/internal/testkit/repo"
)

func TestExamplePrograms(t *testing.T) {
	t.Parallel()
	qm := apitest.Open(t, t.TempDir(), "")
	url := apitest.Serve(t, qm)
	for name, want := range map[string]string{
		"request-reply": "hello -> HELLO\n",
		"worker":        "invoice for order 1\ninvoice for order 2\ninvoice for order 3\n",
	} {
		program := exec.CommandContext(t.Context(), "go", "run", repo.Path("examples/go/"+name))
		program.Env, program.Stderr = append(os.Environ(), "KEELQ_URL="+url), t.Output()
		if got, err := program.Output(); err != nil || string(got) != want {
			t.Errorf("%s printed %q and ended with %v", name, got, err)
		}
	}
	f := embedded(t, qm)
	f.holds("ORDERS")
	f.holds("INVOICES", "invoice for order 1", "invoice for order 2", "invoice for order 3")
}
