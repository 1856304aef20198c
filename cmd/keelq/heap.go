package main

import "os"

// ballast makes the collector wait for that much more garbage. Messages pass through
// a live heap of a few MiB, so it would otherwise run a hundred times a second. The
// ballast is never touched, and so is itself never resident.
var ballast []byte //nolint:unused // its size is its use

const ballastBytes = 16 << 20

// calmCollector yields to an operator's own settings.
func calmCollector() {
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		ballast = make([]byte, ballastBytes)
	}
}
