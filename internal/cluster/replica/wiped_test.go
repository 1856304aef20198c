package replica

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/storage/wal"
	"github.com/keelq/keelq/internal/testkit"
)

func TestAMemberWithAWipedEndOfItsLogCopiesTheQueues(t *testing.T) {
	inGroup(t, func(r *rig) {
		victim := r.replicas()[0]
		r.put("Q", "kept")
		r.level()
		m, _ := r.member(victim).Manager()
		from := m.Status().Log.End
		r.put("Q", "wiped")
		time.Sleep(time.Second)
		end := m.Status().Log.End
		r.crash(victim)
		f, err := r.disks[victim].Open(logDir + "/" + wal.ExtentName(from.Extent()))
		testkit.Check(r, err)
		_, err = f.WriteAt(make([]byte, end-from), from.Offset())
		testkit.Check(r, errors.Join(err, f.Sync(), f.Close()))

		r.start(victim)
		r.eventually("it has joined", func() bool {
			return r.said(victim, "KLQ0517E") == 1 && r.member(victim).Status().Role == roster.Replica
		})
		// The note of the log that was replaced says nothing of the new one.
		r.crash(victim)
		r.start(victim)
		r.expectOn(victim, "Q", "kept", "wiped")
		if n := r.said(victim, "KLQ0517E"); n != 1 {
			r.Errorf("it was called damaged %d times", n)
		}
		r.expectNoStandaloneAdvice(victim, "no valid frame is here")
	})
}

func TestAMemberWithNoManifestIsNotToldToSalvage(t *testing.T) {
	inGroup(t, func(r *rig) {
		victim := r.replicas()[0]
		r.put("Q", "kept")
		r.level()
		testkit.Check(r, r.stop(victim))
		testkit.Check(r, errors.Join(r.disks[victim].Remove(dataDir+"/manifest.1"), r.disks[victim].Remove(dataDir+"/manifest.2")))
		r.start(victim)
		r.expectOn(victim, "Q", "kept")
		r.expectNoStandaloneAdvice(victim, "manifest.1")
	})
}

// What mends a standalone queue manager would make an old copy of a member.
func (r *rig) expectNoStandaloneAdvice(name, finding string) {
	r.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	i := slices.IndexFunc(r.reports[name], func(e errlog.Entry) bool { return e.ID == "KLQ0517E" })
	if i < 0 {
		r.Fatalf("%s was not called damaged", name)
	}
	if text := r.reports[name][i].Text; !strings.Contains(text, finding) || regexp.MustCompile("restore|salvage|put back").MatchString(text) {
		r.Errorf("want %q and no remedy in: %s", finding, text)
	}
}
