package vfs

import (
	"errors"
	"testing"

	"golang.org/x/sys/unix"
)

func TestWriteBackTellsAFailedWriteFromAForbiddenCall(t *testing.T) {
	for _, fault := range []error{unix.EPERM, unix.EOPNOTSUPP, unix.ENOSYS} {
		syncs := 0
		sync := func() error { syncs++; return nil }
		if err := writeBack(sync, func(int) error { return fault }); err != nil || syncs != 1 {
			t.Errorf("a call that always gives %v: got %v after %d syncs, want one sync", fault, err, syncs)
		}
		untold := fault // the kernel reports it once, to a call that waits
		err := writeBack(sync, func(flags int) (err error) {
			if flags&unix.SYNC_FILE_RANGE_WAIT_BEFORE != 0 {
				err, untold = untold, nil
			}
			return err
		})
		if !errors.Is(err, fault) {
			t.Errorf("a write that failed with %v: got %v", fault, err)
		}
	}
}
