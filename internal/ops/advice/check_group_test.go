package advice

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit/enginetest"
	"github.com/keelq/keelq/internal/testkit/grouptest"
)

func examine(m *grouptest.Member) Diagnosis {
	return Examine(context.Background(), m.QMgr(), new(m.Status()), nil, Shell{QMgr: "QM1", Home: "/here"})
}

// awaitFinding waits for one of that check whose summary has the text.
func awaitFinding(g *grouptest.Group, m *grouptest.Member, check string, severity Severity, text string) (f Finding) {
	g.Await(check+": "+text, func() bool {
		findings := examine(m).Findings
		i := slices.IndexFunc(findings, func(f Finding) bool {
			return f.Check == check && f.Severity == severity && strings.Contains(f.Summary, text)
		})
		if i >= 0 {
			f = findings[i]
		}
		return i >= 0
	})
	return f
}

// awaitHealth disregards the speed of the simulated disks, which here follows the machine's load.
func awaitHealth(g *grouptest.Group, members ...*grouptest.Member) {
	for _, m := range members {
		g.Await("the health of "+m.Name, func() bool {
			return !slices.ContainsFunc(examine(m).Findings, func(f Finding) bool { return f.Check != "slow-syncs" && f.Check != "log-size" })
		})
	}
}

func clientOf(t *testing.T, m *grouptest.Member) *rig {
	r := &rig{Rig: &enginetest.Rig{TB: t, Manager: m.QMgr(), Disk: m.Disk}}
	var err error
	r.Session, err = r.Connect(engine.Client{Trusted: true})
	r.Must(err)
	return r
}

func TestAnAbsentMemberAndTheLogKeptForIt(t *testing.T) {
	t.Parallel()
	g := grouptest.Found(t, nil)
	awaitHealth(g, g.Members...)
	active, replicas := g.Roles()
	absent := replicas[0]
	absent.Stop()
	f := awaitFinding(g, replicas[1], "members", Warning, "Member "+absent.Name+", at "+absent.Address+", cannot be reached")
	if !strings.Contains(f.Detail, "If one more voter is lost") || f.Fixes[0].Command != "keelq start -m QM1" {
		t.Errorf("it must warn of the margin, and name no home of this host: %+v", f)
	}
	clientOf(t, active).put("Q", 50, 32_000)
	if err := active.QMgr().Recovery().Checkpoint(t.Context()); err != nil {
		t.Fatal(err)
	}
	awaitFinding(g, active, "member-log", Warning, "kept for member "+absent.Name)
	absent.Start()
	awaitHealth(g, g.Members...)
}

func TestAMemberWhoseDiskStallsLags(t *testing.T) {
	t.Parallel()
	g := grouptest.Found(t, nil)
	active, replicas := g.Roles()
	slow, stalled := replicas[0], make(chan struct{})
	release := sync.OnceFunc(func() { close(stalled) })
	defer release()
	slow.Disk.SetHook(func(op simdisk.Op) error {
		if op.Kind == simdisk.OpSync {
			<-stalled
		}
		return nil
	})
	clientOf(t, active).put("Q", 3, 10)
	awaitFinding(g, active, "members", Warning, "Member "+slow.Name+" lags")
	awaitFinding(g, slow, "members", Warning, "Member "+slow.Name+" lags")
	release()
	awaitHealth(g, g.Members...)
}

func TestAFullQueueIsTheActiveMembersFinding(t *testing.T) {
	t.Parallel()
	g := grouptest.Found(t, nil)
	active, replicas := g.Roles()
	r := clientOf(t, active)
	r.mqsc("DEFINE QLOCAL(Q) MAXDEPTH(1)")
	r.put("Q", 1, 10)
	awaitFinding(g, active, "queue-full", Warning, "queue Q")
	g.AwaitWhole()
	awaitHealth(g, replicas...)
}

func TestADamagedCopyIsRepairedFromTheOthers(t *testing.T) {
	t.Parallel()
	g := grouptest.Found(t, func(c *engine.Config) { c.NoAutoRecover = true })
	active, replicas := g.Roles()
	clientOf(t, active).put("Q", 20, 30_000)
	g.Await("the puts to be everywhere", func() bool { return replicas[0].Status().Index == active.Status().Index })
	for m, severity := range map[*grouptest.Member]Severity{active: Critical, replicas[0]: Warning} {
		r := &rig{Rig: &enginetest.Rig{TB: t, Manager: m.QMgr(), Disk: m.Disk}}
		r.Must(r.Recovery().Checkpoint(t.Context()))
		r.removeQueueFiles()
		r.Must(r.Recovery().Checkpoint(t.Context()))
		f := awaitFinding(g, m, "damaged-queue", severity, "queue Q")
		if len(f.Fixes) != 1 || f.Fixes[0].Command != "keelq recover -m QM1 --home /here Q" {
			t.Errorf("it must not advise giving messages up: %+v", f.Fixes)
		}
		awaitFinding(g, replicas[1], "members", Warning, "Member "+m.Name+" has a damaged queue")
		_, err := r.Recovery().Recover(t.Context(), r.Object(object.QLocal, "Q").ID)
		r.Must(err)
		awaitHealth(g, g.Members...)
	}
}

func TestAFullDiskElsewhereIsCriticalWithoutAMajorityThatHasRoom(t *testing.T) {
	t.Parallel()
	g := grouptest.Found(t, nil)
	active, replicas := g.Roles()
	full := replicas[0]
	full.Disk.SetCapacity(full.Disk.Used())
	clientOf(t, active).put("Q", 20, 30_000)
	awaitFinding(g, active, "members", Warning, "The disk of member "+full.Name+" is full")
	awaitFinding(g, full, "disk-space", Critical, "This replica's data and log disk is full")
	replicas[1].Stop()
	awaitFinding(g, active, "members", Critical, "puts are refused")
	g.Await("the refusal", func() bool { return active.QMgr().Status().PutsRefused != nil })
	if d := examine(active); slices.ContainsFunc(d.Findings, func(f Finding) bool { return f.Check == "disk-space" }) {
		t.Errorf("its own disk has room: %+v", d.Findings)
	}
}

func TestAnotherMembersTextCommandsNoTerminal(t *testing.T) {
	d := Examine(t.Context(), nil, &roster.Status{Node: "a", Role: roster.Joining, Waiting: "b says \x1b[2J\nOK"}, nil, Shell{QMgr: "QM1"})
	if d.Status != Warning || strings.ContainsAny(d.Findings[0].Detail, "\x1b\n") {
		t.Errorf("%+v", d)
	}
}
