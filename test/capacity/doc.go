// Package capacity has no code of its own. Its benchmarks and its soak test show,
// on the real disk and at the default configuration, that depth costs only disk,
// also when a group of three changes its active member, and that no client slows another.
// They read /proc, so they run on Linux. Each benchmark is one whole trial:
//
//	go test ./test/capacity -run '^$' -bench . -benchtime 1x -timeout 30m
//	go test ./test/capacity -run Soak -soak 10m -timeout 20m -v
//
// The benchmarks need 12 GiB free in TMPDIR, or 3 GiB with -short, which leaves
// out the depths above a million.
package capacity
