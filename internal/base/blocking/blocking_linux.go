package blocking

import (
	"syscall"
	_ "unsafe" // for go:linkname
)

// The runtime keeps these two for packages like this one; see go.dev/issue/67401.

//go:linkname entersyscallblock runtime.entersyscallblock
func entersyscallblock()

//go:linkname exitsyscall runtime.exitsyscall
func exitsyscall()

// Call makes a system call, and first leaves the processor to other goroutines.
//
//go:uintptrescapes
func Call(trap, a1, a2 uintptr) error {
	if errno := call(trap, a1, a2); errno != 0 {
		return errno
	}
	return nil
}

// call must not grow the stack or be instrumented, since it runs without a processor.
//
//go:nosplit
//go:norace
func call(trap, a1, a2 uintptr) syscall.Errno {
	entersyscallblock()
	_, _, errno := syscall.RawSyscall6(trap, a1, a2, 0, 0, 0, 0)
	exitsyscall()
	return errno
}
