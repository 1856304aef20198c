package engine

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/storage/wal"
)

const notePath = "/data/log.position"

// putSteadily puts n messages, too close together for the log ever to be quiet.
func (r *rig) putSteadily(n int) (bodies []string) {
	r.Helper()
	for i := range n {
		time.Sleep(100 * time.Millisecond)
		bodies = append(bodies, fmt.Sprint(i))
		r.put("Q", bodies[i])
	}
	return bodies
}

func (r *rig) kill() {
	r.disk = r.disk.Kill()
	_ = r.Close(context.Background())
}

// wipeLog zeroes the rest of an extent.
func (r *rig) wipeLog(from wal.Pos) {
	r.Helper()
	f, err := r.disk.Open(path.Join("/log/active", r.extentName(from.Extent())))
	r.must(err)
	_, err = f.WriteAt(make([]byte, r.cfg.extentSize()-from.Offset()), from.Offset())
	r.must(errors.Join(err, f.Sync(), f.Close()))
}

func (r *rig) wantWipeNoticed(from wal.Pos) {
	r.Helper()
	r.wipeLog(from)
	err := r.open()
	fault, ok := errors.AsType[*wal.DamageError](err)
	if !ok || fault.Offset != from.Offset() || !strings.Contains(err.Error(), notePath) {
		r.Fatalf("the log was wiped from %v, and the start said: %v", from, err)
	}
}

func TestAWipedEndOfTheLogIsDamage(t *testing.T) {
	for _, logType := range []func(*Config){func(*Config) {}, automatic, twoFiles} {
		for _, end := range []func(*rig){(*rig).kill, (*rig).powerCut} {
			bubble(t, func(r *rig) {
				kept := r.putSteadily(7)
				from := r.Status().Log.End
				r.putSteadily(7)
				end(r)
				r.wantWipeNoticed(from)

				// This is how an operator accepts the loss.
				r.must(r.disk.Remove(notePath))
				r.start()
				r.crash()
				r.expect("Q", kept...)
			}, logType)
		}
	}
}

func TestThePositionIsNotedWithNoByteFree(t *testing.T) {
	bubble(t, func(r *rig) {
		bodies := r.putSteadily(15)
		r.checkpoint()
		r.disk.SetCapacity(0)
		r.restart()
		from := r.Status().Log.End
		for _, body := range bodies {
			time.Sleep(100 * time.Millisecond)
			r.must(ack(r.s, r.take(r.s, "Q", body)))
		}
		r.kill()
		r.wantWipeNoticed(from)
	})
}

func TestAStartNotesWhatTheLastRunCouldNot(t *testing.T) {
	bubble(t, func(r *rig) {
		from := r.Status().Log.End
		r.put("Q", "last")
		r.kill()
		r.start()
		r.kill()
		r.wantWipeNoticed(from)
	})
}

func TestAnUnusableNoteRaisesNoAlarm(t *testing.T) {
	for name, spoil := range map[string]func(*rig){
		"missing": func(r *rig) { r.must(r.disk.Remove(notePath)) },
		"empty":   func(r *rig) { r.must(vfs.WriteFileAtomic(r.disk, notePath, nil)) },
		"garbled": func(r *rig) { r.flip(notePath, 38); r.flip(notePath, vfs.PageSize+38) },
		"of another log": func(r *rig) {
			other := newRig(r.TB)
			other.churn(1 << 20)
			other.stop()
			note, err := vfs.ReadFile(other.disk, notePath)
			r.must(errors.Join(err, vfs.WriteFileAtomic(r.disk, notePath, note)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				bodies := r.putSteadily(10)
				r.kill()
				spoil(r)
				r.start()
				r.expect("Q", bodies...)
				from := r.Status().Log.End
				r.putSteadily(10)
				r.kill()
				r.wantWipeNoticed(from)
			})
		})
	}
}

func TestLosingOnlyTheLastMarkIsNoDamage(t *testing.T) {
	bubble(t, func(r *rig) {
		r.put("Q", "one")
		time.Sleep(time.Second)
		mark := r.Status().Log.End - vfs.PageSize
		r.kill()
		r.wipeLog(mark)
		r.start()
		r.expect("Q", "one")
	})
}

func TestCommitsDoNotWaitForTheNote(t *testing.T) {
	bubble(t, func(r *rig) {
		var writes atomic.Int32
		r.disk.SetHook(func(op simdisk.Op) error {
			if op.Path == notePath && op.Kind == simdisk.OpWrite {
				writes.Add(1)
				time.Sleep(time.Minute)
			}
			return nil
		})
		began := time.Now()
		if r.putSteadily(20); time.Since(began) != 2*time.Second || writes.Load() != 1 {
			t.Errorf("the puts took %v, beside %d notes", time.Since(began), writes.Load())
		}
	})
}

func TestAnIdleQueueManagerWritesNothing(t *testing.T) {
	archived := func(c *Config) { c.LogRetention, c.LogArchivePath = wal.Archive, "/archive" }
	for _, logType := range []func(*Config){func(*Config) {}, archived, twoFiles} {
		bubble(t, func(r *rig) {
			r.put("Q", "one")
			r.checkpoint()
			r.expect("Q", "one")
			time.Sleep(2 * time.Minute)
			r.disk.SetHook(func(op simdisk.Op) error {
				if op.Kind != simdisk.OpRead {
					t.Errorf("%v of %s", op.Kind, op.Path)
				}
				return nil
			})
			time.Sleep(20 * time.Minute)
			r.disk.SetHook(nil)
		}, logType)
	}
}
