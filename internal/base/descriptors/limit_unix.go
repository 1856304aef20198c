//go:build unix

package descriptors

import "syscall"

// processLimit is asked each time, so that prlimit can raise it without a restart.
// Go has already raised the soft limit to the hard one.
func processLimit() int {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return unlimited
	}
	return int(min(limit.Cur, unlimited))
}
