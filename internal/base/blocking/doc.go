// Package blocking makes the system calls that are known to wait for long.
//
// During any other call Go leaves the processor with the waiting thread, for up to 10 ms. With few
// processors, some syncs at once would then keep every goroutine from running.
package blocking
