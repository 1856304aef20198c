package vfs

import (
	"fmt"
	"math"
	"os/exec"
	"strings"
	"testing"
)

// It can fail only on a filesystem that reserves blocks, as ext4 does.
func TestTheShareInUseIsThatOfDf(t *testing.T) {
	dir := t.TempDir()
	out, err := exec.CommandContext(t.Context(), "df", "-Pk", dir).Output()
	if err != nil {
		t.Skip("there is no df:", err)
	}
	var device string
	var size, used, free float64
	_, row, _ := strings.Cut(string(out), "\n")
	if _, err := fmt.Sscan(row, &device, &size, &used, &free); err != nil {
		t.Fatal(err, row)
	}
	space, err := OS.Space(dir)
	// Others write meanwhile.
	if got, want := 1-float64(space.Free)/float64(space.Total), used/(used+free); err != nil || math.Abs(got-want) > 0.01 {
		t.Errorf("%.0f%% is in use (%v), and df says %.0f%%", 100*got, err, 100*want)
	}
}
