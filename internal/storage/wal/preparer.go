package wal

import "time"

// retryDelay is the pause after a failure to make or free an extent.
const retryDelay = time.Second

// prepare is the goroutine that keeps the window filled with ready extents, and
// disposes of those that nothing needs.
func (l *Log) prepare() {
	defer close(l.preparerDone)
	for {
		l.closeInactiveReaders()
		f := l.takeFolder()
		worked, err := f.tend()
		f.leave()

		l.mu.Lock()
		if err != nil {
			l.stalled, l.extentError, l.roomChanged = true, err, true
			l.stalledDespiteFree = l.oldestIsFree()
		} else if !worked {
			l.stalled = false
		}
		notify := l.roomChanged && l.failure == nil
		l.roomChanged = false
		l.mu.Unlock()
		if notify {
			wake(l.wakeWriter)
			if l.hooks.RoomChanged != nil && !l.stopping() {
				l.hooks.RoomChanged()
			}
		}

		var retry <-chan time.Time
		if err != nil {
			retry = time.After(retryDelay)
		} else if worked {
			continue
		}
		select {
		case <-l.stop:
			return
		case <-l.wakePreparer:
		case <-retry:
		}
	}
}

func (l *Log) stopping() bool {
	select {
	case <-l.stop:
		return true
	default:
		return false
	}
}
