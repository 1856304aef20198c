package engine_test

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/storage/wal"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

const notePath = "/data/log.position"

// putSteadily puts n messages, too close together for the log ever to be quiet.
func (r *rig) putSteadily(n int) (bodies []string) {
	r.Helper()
	for i := range n {
		time.Sleep(100 * time.Millisecond)
		bodies = append(bodies, fmt.Sprint(i))
		r.Put("Q", bodies[i])
	}
	return bodies
}

func (r *rig) kill() {
	r.Disk = r.Disk.Kill()
	_ = r.Close(context.Background())
}

// wipeLog zeroes the rest of an extent.
func (r *rig) wipeLog(from wal.Pos) {
	r.Helper()
	log := wal.Config{TwoFiles: r.Config.LogType() == "SYNCPOINT"}
	name := path.Join("/log/active", log.FileName(from.Extent()))
	f, err := r.Disk.Open(name)
	r.Must(err)
	_, err = f.WriteAt(make([]byte, r.fileSize(name)-from.Offset()), from.Offset())
	r.Must(errors.Join(err, f.Sync(), f.Close()))
}

func (r *rig) wantWipeNoticed(from wal.Pos) {
	r.Helper()
	r.wipeLog(from)
	err := r.Open()
	fault, ok := errors.AsType[*wal.DamageError](err)
	if !ok || fault.Offset != from.Offset() || !strings.Contains(err.Error(), notePath) {
		r.Fatalf("the log was wiped from %v, and the start said: %v", from, err)
	}
}

func TestAWipedEndOfTheLogIsDamage(t *testing.T) {
	for _, logType := range []func(*engine.Config){func(*engine.Config) {}, automatic, twoFiles} {
		for _, end := range []func(*rig){(*rig).kill, (*rig).PowerCut} {
			bubble(t, func(r *rig) {
				kept := r.putSteadily(7)
				from := r.Status().Log.End
				r.putSteadily(7)
				end(r)
				r.wantWipeNoticed(from)

				// This is how an operator accepts the loss.
				r.Must(r.Disk.Remove(notePath))
				r.Start()
				r.Crash()
				r.Holds("Q", kept...)
			}, logType)
		}
	}
}

func TestThePositionIsNotedWithNoByteFree(t *testing.T) {
	bubble(t, func(r *rig) {
		bodies := r.putSteadily(15)
		r.Checkpoint()
		r.Disk.SetCapacity(0)
		r.Restart()
		from := r.Status().Log.End
		for _, body := range bodies {
			time.Sleep(100 * time.Millisecond)
			r.Must(enginetest.Ack(r.Session, r.take(r.Session, "Q", body)))
		}
		r.kill()
		r.wantWipeNoticed(from)
	})
}

func TestAStartNotesWhatTheLastRunCouldNot(t *testing.T) {
	bubble(t, func(r *rig) {
		from := r.Status().Log.End
		r.Put("Q", "last")
		r.kill()
		r.Start()
		r.kill()
		r.wantWipeNoticed(from)
	})
}

func TestAnUnusableNoteRaisesNoAlarm(t *testing.T) {
	for name, spoil := range map[string]func(*rig){
		"missing": func(r *rig) { r.Must(r.Disk.Remove(notePath)) },
		"empty":   func(r *rig) { r.Must(vfs.WriteFileAtomic(r.Disk, notePath, nil)) },
		"garbled": func(r *rig) {
			testkit.FlipBit(r.TB, r.Disk, notePath, 38)
			testkit.FlipBit(r.TB, r.Disk, notePath, vfs.PageSize+38)
		},
		"of another log": func(r *rig) {
			other := newRig(r.TB)
			other.churn(1 << 20)
			other.Stop()
			note, err := vfs.ReadFile(other.Disk, notePath)
			r.Must(errors.Join(err, vfs.WriteFileAtomic(r.Disk, notePath, note)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				bodies := r.putSteadily(10)
				r.kill()
				spoil(r)
				r.Start()
				r.Holds("Q", bodies...)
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
		r.Put("Q", "one")
		time.Sleep(time.Second)
		mark := r.Status().Log.End - vfs.PageSize
		r.kill()
		r.wipeLog(mark)
		r.Start()
		r.Holds("Q", "one")
	})
}

func TestCommitsDoNotWaitForTheNote(t *testing.T) {
	bubble(t, func(r *rig) {
		var writes atomic.Int32
		r.Disk.SetHook(func(op simdisk.Op) error {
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
	archived := func(c *engine.Config) { c.LogRetention, c.LogArchivePath = wal.Archive, "/archive" }
	for _, logType := range []func(*engine.Config){func(*engine.Config) {}, archived, twoFiles} {
		bubble(t, func(r *rig) {
			r.Put("Q", "one")
			r.Checkpoint()
			r.Holds("Q", "one")
			time.Sleep(2 * time.Minute)
			r.Disk.SetHook(func(op simdisk.Op) error {
				if op.Kind != simdisk.OpRead {
					t.Errorf("%v of %s", op.Kind, op.Path)
				}
				return nil
			})
			time.Sleep(20 * time.Minute)
			r.Disk.SetHook(nil)
		}, logType)
	}
}
