package simulation

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/keelq/keelq/internal/base/invariant"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/state"
)

// TestMain never simulates without the invariant checks. A binary that lacks them
// builds one that has them, and lets that run in its place.
func TestMain(m *testing.M) {
	if invariant.Enabled {
		os.Exit(m.Run())
	}
	if err := runWithChecks(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runWithChecks() error {
	dir, err := os.MkdirTemp("", "keelq-simulation")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	binary := filepath.Join(dir, filepath.Base(os.Args[0]))
	args := []string{"test", "-c", "-vet=off", "-tags=invariants", "-o", binary}
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	if mode := testing.CoverMode(); mode != "" {
		args = append(args, "-covermode="+mode, "-coverpkg=github.com/keelq/keelq/internal/...")
	}
	if out, err := exec.Command("go", append(args, "github.com/keelq/keelq/test/simulation")...).CombinedOutput(); err != nil {
		return fmt.Errorf("%sthe simulation could not be built with its checks: %w; to run it away from the source, build it with: go test -c -tags invariants ./test/simulation", out, err)
	}
	checked := exec.Command(binary, os.Args[1:]...)
	checked.Stdout, checked.Stderr = os.Stdout, os.Stderr
	return checked.Run()
}

func TestTheChecksAreOn(t *testing.T) {
	s := state.New()
	s.Apply(&record.Entry{Type: record.Define, Def: &object.Def{ID: 1, Kind: object.QLocal}}, 0)
	s.Object(1).Queue.Depth++
	defer func() {
		if err, _ := recover().(error); !errors.As(err, new(invariant.Violation)) {
			t.Errorf("a cut of a queue with a wrong depth gave %v", err)
		}
	}()
	s.Freeze(nil)
}
