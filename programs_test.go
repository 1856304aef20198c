package keelq_test

import (
	"os"
	"os/exec"
	"testing"

	"github.com/keelq/keelq/internal/frontend/amqp/server"
)

func TestExamplePrograms(t *testing.T) {
	t.Parallel()
	qm, listener := open(t, t.TempDir(), ""), listen(t)
	serve(t, qm.Engine(), listener, server.Options{})
	for name, want := range map[string]string{
		"request-reply": "hello -> HELLO\n",
		"worker":        "invoice for order 1\ninvoice for order 2\ninvoice for order 3\n",
	} {
		program := exec.CommandContext(t.Context(), "go", "run", "./examples/go/"+name)
		program.Env, program.Stderr = append(os.Environ(), "KEELQ_URL=amqp://"+listener.Addr().String()), t.Output()
		if got, err := program.Output(); err != nil || string(got) != want {
			t.Errorf("%s printed %q and ended with %v", name, got, err)
		}
	}
	f := fixture{qm, t, qm.Engine()}
	f.holds("ORDERS")
	f.holds("INVOICES", "invoice for order 1", "invoice for order 2", "invoice for order 3")
}
