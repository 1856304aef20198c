package engine_test

import (
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/storage/wal"
	"github.com/keelq/keelq/internal/testkit"
)

var extentName = regexp.MustCompile(`S\d{7}\.LOG`)

// cleanLog does as log-cleaning scripts do: it deletes every extent before the newest that the error log has ever named.
func (r *rig) cleanLog() (deleted int) {
	synctest.Wait()
	newest := func(id string) (name string) {
		for _, e := range r.ErrorLog.Find(id) {
			name = max(name, extentName.FindString(e.Text))
		}
		return name
	}
	keep := min(newest("AMQ7467"), newest("AMQ7468"))
	for _, path := range testkit.Files(r.Disk, "/log/active") {
		if name := extentName.FindString(path); name != "" && name < keep {
			r.Must(r.Disk.Remove("/log/active/" + name))
			deleted++
		}
	}
	return deleted
}

func TestACleanedLogStillRestartsAndRecovers(t *testing.T) {
	for name, management := range map[string]func(*engine.Config){"manual": manual, "automatic": automatic} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				r.churn(1 << 20)
				r.Put("Q", "imaged")
				r.imageAll()
				r.churn(1 << 20)
				r.Put("Q", "logged")
				r.Checkpoint()
				if deleted := r.cleanLog(); name == "manual" && deleted == 0 {
					t.Fatal("nothing could be deleted")
				}
				r.Crash()
				r.destroy("Q")
				r.Must(r.recover("Q"))
				r.Holds("Q", "imaged", "logged")
			}, management, noAutoRecover)
		})
	}
}

func TestCleaningSparesWhatAStandbyOrAMemberLacks(t *testing.T) {
	for _, kind := range []wal.HolderKind{wal.Standby, wal.Replica} {
		bubble(t, func(r *rig) {
			log, holder := r.Sites().Log(), wal.Holder{Kind: kind, Name: "other"}
			log.Hold(holder, log.End().Pos)
			r.churn(1 << 20)
			r.imageAll()
			if deleted := r.cleanLog(); deleted > 0 || r.Status().MediaExtent != "S0000000.LOG" {
				t.Errorf("%d extents were deleted under a %v", deleted, kind)
			}
			log.Release(holder)
			if r.imageAll(); r.cleanLog() == 0 {
				t.Error("nothing could be deleted afterwards")
			}
		}, manual)
	}
}

func TestCleaningSparesWhatIsNotArchived(t *testing.T) {
	bubble(t, func(r *rig) {
		r.churn(1 << 20)
		r.imageAll()
		if deleted := r.cleanLog(); deleted > 0 {
			t.Errorf("%d extents were deleted before they were archived", deleted)
		}
		if s := r.Status(); s.MediaExtent <= s.ArchiveExtent {
			t.Errorf("MEDIALOG is %s, so a script that archives what is before it would never reach %s", s.MediaExtent, s.ArchiveExtent)
		}
	}, archivedIn(""))
}

func TestTheOldestExtentsAreNamedAgain(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Put("Q", "a")
		for what, do := range map[string]func(){"an image": r.imageAll, "a later checkpoint": func() { time.Sleep(time.Hour); r.Checkpoint() }} {
			synctest.Wait()
			before := len(r.ErrorLog.Find("AMQ7467"))
			do()
			synctest.Wait()
			if said := r.ErrorLog.Find("AMQ7467"); len(said) == before || !strings.HasSuffix(said[before].Text, " is S0000000.LOG.") {
				t.Errorf("after %s: %v", what, said)
			}
		}
	}, manual)
}
