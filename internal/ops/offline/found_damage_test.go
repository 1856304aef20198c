package offline

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/ops/home"
)

// spoil damages a message of A that is in a queue file.
func (r *rig) spoil() {
	r.Helper()
	r.put("A", 3, 100)
	r.put("B", 1, 100)
	r.checkpoint()
	r.flip("/queues/", "m0002-")
}

// wantDamageKnown requires that it has been repaired, if the log allows.
func (r *rig) wantDamageKnown(s home.Settings) {
	r.Helper()
	damaged := r.m.Status().DamagedQueues
	if s.LogType == "" && !slices.Equal(damaged, []string{"A"}) {
		r.Fatalf("the damaged queues are %v", damaged)
	} else if s.LogType != "" {
		r.stop()
		v, err := Verify(context.Background(), r.load(), nil)
		if check(r, err); len(v.Faults) > 0 {
			r.Fatalf("it is still damaged: %v", v.Faults)
		}
		r.start()
	}
}

func TestDamageThatABackupFindsIsKnownAndRepaired(t *testing.T) {
	eachLogType(t, func(t *testing.T, s home.Settings) {
		r := newRig(t, s)
		r.spoil()
		b, err := BackUp(context.Background(), r.load(), r.m, "/backup", nil)
		check(t, err)
		if r.wantDamageKnown(s); s.LogType == "" {
			if !slices.Equal(b.Lost, []Loss{{"A", 1}}) || !r.m.Status().LastBackup.Time.IsZero() {
				t.Errorf("it lacks %v, and counts as %v", b.Lost, r.m.Status().LastBackup)
			}
			return
		}
		_, err = Restore(context.Background(), r.home("/new"), "/backup", RestoreOptions{})
		check(t, err)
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
				r.stop()
				check(t, find(r.load()))
				r.start()
				r.wantDamageKnown(s)
				if r.stop(); s.LogType != "" && exists(r.disk, r.load().DataDir+"/damage.json") {
					t.Error("the note of the damage has outlasted the repair")
				}
			})
		})
	}
}

func TestKnownDamageOutlastsARestart(t *testing.T) {
	for _, end := range []func(*rig){(*rig).stop, (*rig).crash} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, circular)
			r.spoil()
			_, err := browse(t, r.s, "A")
			wantError(t, err, "damaged")
			end(r)
			r.start()
			r.wantDamageKnown(circular)

			// Once the file is whole again, the note means nothing.
			r.stop()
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
			if got := r.m.Status().LastBackup; got.Folder != dir || !got.Time.Equal(at) || got.OfEarlierLog {
				t.Fatalf("the last backup is %+v", got)
			}
		}
		r.put("A", 1, 10)
		b, err := BackUp(context.Background(), r.load(), r.m, "/first", nil)
		check(t, err)
		wantLast("/first", b.Time)
		r.crash()
		r.start()
		wantLast("/first", b.Time)
		r.stop()
		b, err = BackUpStopped(context.Background(), r.load(), "/second", nil)
		check(t, err)
		r.start()
		wantLast("/second", b.Time)
	})
}
