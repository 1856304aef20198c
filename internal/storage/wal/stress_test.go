package wal

import (
	"errors"
	"math"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
)

// Readers and the operator work against the writer and the preparer, with no
// order imposed. This is the test that gives the race detector something to see.
func TestEverythingAtOnce(t *testing.T) {
	for _, retention := range []Retention{Circular, Automatic} {
		synctest.Test(t, func(t *testing.T) {
			const records, size = 400, 9000
			cfg := testConfig(simdisk.New(1))
			cfg.ExtentPages, cfg.Primaries, cfg.Retention = 16, 4, retention
			var l *Log
			written, roomChanged := make(chan Pos, records), make(chan struct{}, 1)
			l, cursor := startEmpty(t, cfg, Hooks{
				Durable: func(positions []Pos, resume Cursor) {
					l.Hold(restart, resume.Pos)
					for _, p := range positions {
						written <- p
					}
					wake(roomChanged)
				},
				RoomChanged: func() { wake(roomChanged) },
			})
			check := func(r Record) error {
				if string(r.Payload) != string(payloadOf(r.Index, size)) {
					t.Errorf("record %d has the wrong content", r.Index)
				}
				return nil
			}
			allow := func(err, expected error) {
				if err != nil && !errors.Is(err, expected) {
					t.Error(err)
				}
			}

			var group sync.WaitGroup
			for range 4 {
				group.Go(func() {
					for i := range records / 4 {
						p := <-written
						if r, err := l.ReadAt(p); err == nil {
							allow(check(r), nil)
						} else {
							allow(err, ErrReleased)
						}
						switch i % 12 {
						case 0:
							allow(l.Scan(p, check), ErrReleased)
						case 3:
							allow(l.Grow(), ErrNoSecondaries)
						case 6:
							_, err := l.Reduce(math.MaxInt32, 0)
							allow(err, nil)
						case 9:
							allow(l.Advance(), ErrNoRoom)
						}
						l.Status()
					}
				})
			}
			for index := range uint64(records) {
				for l.Room() < l.Cost(size) {
					<-roomChanged
				}
				l.Append(Header{Index: index}, payloadOf(index, size))
			}
			group.Wait()
			allow(l.Close(), nil)
			if s := l.Status(); s.Records != records || s.Oldest <= cursor.Pos.Extent() {
				t.Errorf("status is %+v", s)
			}
		})
	}
}
