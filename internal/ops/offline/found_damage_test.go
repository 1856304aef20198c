package offline

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/testkit"
)

// spoil damages a message of A that is in a queue file.
func (r *rig) spoil() {
	r.Helper()
	r.put("A", 3, 100)
	r.put("B", 1, 100)
	r.Checkpoint()
	r.flip("/queues/", "m0002-")
}

// wantDamageKnown requires that it has been repaired, if the log allows.
func (r *rig) wantDamageKnown(s home.Settings) {
	r.Helper()
	damaged := r.Status().DamagedQueues
	if s.LogType == "" && !slices.Equal(damaged, []string{"A"}) {
		r.Fatalf("the damaged queues are %v", damaged)
	} else if s.LogType != "" {
		r.Stop()
		v, err := Verify(context.Background(), r.load(), nil)
		if r.Must(err); len(v.Faults) > 0 {
			r.Fatalf("it is still damaged: %v", v.Faults)
		}
		r.start()
	}
}

func TestDamageThatABackupFindsIsKnownAndRepaired(t *testing.T) {
	eachLogType(t, func(t *testing.T, s home.Settings) {
		r := newRig(t, s)
		r.spoil()
		b, err := BackUp(context.Background(), r.load(), r.Manager, "/backup", nil)
		testkit.Check(t, err)
		if r.wantDamageKnown(s); s.LogType == "" {
			if !slices.Equal(b.Lost, []Loss{{"A", 1}}) || !r.Status().LastBackup.Time.IsZero() {
				t.Errorf("it lacks %v, and counts as %v", b.Lost, r.Status().LastBackup)
			}
			return
		}
		_, err = Restore(context.Background(), r.home("/new"), "/backup", RestoreOptions{})
		testkit.Check(t, err)
		wantContents(t, r.home("/new"), "QM1", r.want)
	})
}

func TestDamageThatIsFoundOfflineIsKnownAtTheStart(t *testing.T) {
	for name, find := range map[string]func(*home.QMgr) error{
		"verify": func(q *home.QMgr) error { _, err := Verify(context.Background(), q, nil); return err },
		"backup": func(q *home.QMgr) error { _, err := BackUpStopped(context.Background(), q, "/backup", nil); return err },
	} {
		t.Run(name, func(t *testing.T) {
			eachLogType(t, func(t *testing.T, s home.Settings) {
				r := newRig(t, s)
				r.spoil()
				r.Stop()
				testkit.Check(t, find(r.load()))
				r.start()
				r.wantDamageKnown(s)
				if r.Stop(); s.LogType != "" && vfs.Exists(r.Disk, r.load().DataDir+"/damage.json") {
					t.Error("the note of the damage has outlasted the repair")
				}
			})
		})
	}
}

func TestKnownDamageOutlastsARestart(t *testing.T) {
	for _, end := range []func(*rig){(*rig).Stop, (*rig).crash} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, circular)
			r.spoil()
			_, err := browse(r.Session, "A")
			testkit.WantError(t, err, "damaged")
			end(r)
			r.start()
			r.wantDamageKnown(circular)

			// Once the file is whole again, the note means nothing.
			r.Stop()
			r.flip("/queues/", "l0002-")
			wantContents(t, r.home("/home"), "QM1", r.want)
		})
	}
}

func TestTheLastBackupIsRemembered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, archived)
		wantLast := func(dir string, at time.Time) {
			t.Helper()
			if got := r.Status().LastBackup; got.Folder != dir || !got.Time.Equal(at) || got.OfEarlierLog {
				t.Fatalf("the last backup is %+v", got)
			}
		}
		r.put("A", 1, 10)
		b, err := BackUp(context.Background(), r.load(), r.Manager, "/first", nil)
		testkit.Check(t, err)
		wantLast("/first", b.Time)
		r.crash()
		r.start()
		wantLast("/first", b.Time)
		r.Stop()
		b, err = BackUpStopped(context.Background(), r.load(), "/second", nil)
		testkit.Check(t, err)
		r.start()
		wantLast("/second", b.Time)
	})
}
