package offline

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/testkit"
)

func (r *rig) advance() {
	r.Helper()
	r.Must(r.Manager.Recovery().AdvanceLog(r.Context()))
	synctest.Wait()
}

func (r *rig) wantNothingIn(home string) {
	r.Helper()
	for _, dir := range []string{"/qmgrs/QM1", "/log/QM1", "/archive"} {
		if vfs.Exists(r.Disk, home+dir) {
			r.Fatalf("a failed restore has left %s%s", home, dir)
		}
	}
}

// No time passes here, so only its index tells the clear from the work around it.
func TestRestoreStopsBeforeAClearInABusyMillisecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, archived)
		r.begin("A", 5, 10)()
		b := r.backUp("/backup")
		r.get("A", 2)
		r.begin("A", 3, 10)()
		spanning := r.begin("BIG", 6, 30_000)
		r.get("A", 1)
		before := maps.Clone(r.want)
		testkit.Check(t, r.Clear(t.Context(), "A"))
		spanning()
		r.begin("A", 2, 10)()
		r.get("A", 1)
		r.advance()

		records, _ := r.dump("/archive", DumpOptions{Queue: "A"})
		cleared := records[slices.IndexFunc(records, func(rec *Record) bool { return rec.Type == "clear" })]
		if first, last := records[0], records[len(records)-1]; !first.Time.Equal(last.Time) {
			t.Fatalf("the work took from %v to %v", first.Time, last.Time)
		}
		o := RestoreOptions{RollForward: []string{"/archive"}, Target: Target{BeforeEntry: cleared.Index}}
		got, err := r.restore("/new", o)
		if testkit.Check(t, err); got.Reached.Index != cleared.Index-1 {
			t.Errorf("got %+v", got)
		}
		wantContents(t, r.home("/new"), "QM1", before)

		o.Target.BeforeEntry = b.Index
		_, err = r.restore("/early", o)
		testkit.WantError(t, err, "use an earlier backup")
	})
}

func TestRestoreNeedsProofThatTheLogReachesItsTarget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, archived)
		r.backUp("/backup")
		r.put("A", 3, 10)
		lastWork := time.Now()
		r.advance()
		time.Sleep(time.Second)
		quiet := time.Now()
		time.Sleep(time.Second)
		whole, err := r.restore("/whole", RestoreOptions{RollForward: []string{"/archive"}})
		testkit.Check(t, err)
		next := whole.Reached.Index + 1

		try := func(target Target, reaches bool, dirs ...string) {
			t.Helper()
			_, err := r.restore("/new", RestoreOptions{RollForward: dirs, Target: target})
			if !reaches {
				testkit.WantError(t, err, "goes only as far as "+whole.Reached.String(), "not to "+target.String())
				r.wantNothingIn("/new")
				return
			}
			testkit.Check(t, err)
			wantContents(t, r.home("/new"), "QM1", r.want)
			testkit.Check(t, vfs.RemoveAll(r.Disk, "/new"))
		}
		try(Target{Until: lastWork}, true, "/archive")
		try(Target{Until: quiet}, false, "/archive")
		try(Target{BeforeEntry: next}, true, "/archive")
		try(Target{BeforeEntry: next + 1}, false, "/archive", "/home/log/QM1")
		// The log of the running original is whole up to now.
		try(Target{Until: quiet}, true, "/archive", "/home/log/QM1")
		try(Target{Until: time.Now().Add(time.Hour)}, false, "/archive", "/home/log/QM1")
		// A stopped one's cannot be told from an old copy.
		r.crash()
		try(Target{Until: quiet}, false, "/archive", "/home/log/QM1")
	})
}

func TestRestoreStopsAtAGapOnlyIfToldTo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, archived)
		r.backUp("/backup")
		r.put("A", 2, 10)
		before := maps.Clone(r.want)
		for range 3 {
			r.advance()
			r.put("A", 1, 10)
		}
		testkit.Check(t, r.Disk.Remove("/archive/S0000001.LOG"))
		o := RestoreOptions{RollForward: []string{"/archive"}}
		_, refusal := r.restore("/new", o)
		testkit.WantError(t, refusal, "S0000001.LOG", "missing")
		r.wantNothingIn("/new")

		o.AllowLoss = true
		got, err := r.restore("/allowed", o)
		if testkit.Check(t, err); !strings.Contains(got.Shortfall, "S0000001.LOG") {
			t.Errorf("got %+v", got)
		}
		wantContents(t, r.home("/allowed"), "QM1", before)

		o.AllowLoss, o.Target.BeforeEntry = false, got.Reached.Index+1
		testkit.WantError(t, refusal, "--before-"+o.Target.String())
		_, err = r.restore("/advised", o)
		testkit.Check(t, err)
		wantContents(t, r.home("/advised"), "QM1", before)
	})
}

func TestADamagedBackupIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, circular)
		r.fill()
		r.backUp("/backup")
		path := r.flip("/backup/", r.want["A"][0][:6])
		_, err := r.restore("/new", RestoreOptions{})
		testkit.WantError(t, err, path, "--allow-loss")
		r.wantNothingIn("/new")
	})
}

func TestVerifyRefusesABackupWithAnothersData(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, circular)
		r.backUp("/earlier")
		r.put("A", 1, 10)
		r.backUp("/backup")
		testkit.Check(t, r.Disk.Rename("/backup/backup.json", "/earlier/backup.json"))
		_, _, err := VerifyBackup(t.Context(), r.Disk, "/earlier", nil)
		testkit.WantError(t, err, "that belongs to this backup")
	})
}

func TestOnlyAReplacementTakesTheOriginalsPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := archived
		s.AMQP, s.AllowPlaintext, s.StartupMQSC = "0.0.0.0:5671", true, "/etc/start.mqsc"
		s.TLSCertFile, s.TLSKeyFile, s.TLSClientCAFile = "/etc/cert", "/etc/key", "/etc/ca"
		r := newRig(t, s)
		r.backUp("/backup")
		try := func(into string, o RestoreOptions, want ...any) *Restored {
			t.Helper()
			result, err := r.restore(into, o)
			testkit.Check(t, err)
			q, err := r.home(into).Load(result.QueueManager)
			testkit.Check(t, err)
			s := q.Settings
			if got := []any{s.AMQP, s.HTTP, s.AllowPlaintext, s.TLSKeyFile, s.StartupMQSC}; !slices.Equal(got, want) {
				t.Errorf("%s: got %v, want %v", into, got, want)
			}
			return result
		}
		got := try("/beside", RestoreOptions{}, anyLocalPort, anyLocalPort, false, "", "")
		want := LeftOut{Ports: []string{"AMQP=0.0.0.0:5671", "HTTP=(the default)", "AllowPlaintext=Yes", "CertFile=/etc/cert", "KeyFile=/etc/key", "ClientCAFile=/etc/ca"}, StartupMQSC: "/etc/start.mqsc"}
		if !reflect.DeepEqual(got.LeftOut, want) {
			t.Errorf("got %+v", got.LeftOut)
		}
		r.put("A", 1, 10)
		r.advance()
		r.Stop()
		try("/replacement", RestoreOptions{}, s.AMQP, "", true, "/etc/key", s.StartupMQSC)
		try("/renamed", RestoreOptions{Name: "QM2"}, anyLocalPort, anyLocalPort, false, "", "")
		try("/ports", RestoreOptions{Name: "QM2", KeepPorts: true}, s.AMQP, "", true, "/etc/key", "")
		try("/script", RestoreOptions{Name: "QM2", KeepStartupMQSC: true}, anyLocalPort, anyLocalPort, false, "", s.StartupMQSC)

		testkit.Check(t, vfs.MkdirAll(r.Disk, "/mounted"))
		testkit.Check(t, r.Disk.Rename("/archive/S0000000.LOG", "/mounted/S0000000.LOG"))
		_, err := r.restore("/x", RestoreOptions{LogArchivePath: "/mounted"})
		testkit.WantError(t, err, "/mounted holds the original's extents")
		_, err = r.restore("/x", RestoreOptions{LogPath: "/archive"})
		testkit.WantError(t, err, "/archive holds the original's log")
		_, err = r.restore("/x", RestoreOptions{LogArchivePath: "/home/log/QM1"})
		testkit.WantError(t, err, "holds the original's extents")
		_, err = r.restore("/home", RestoreOptions{})
		testkit.WantError(t, err, "already exists", "move /home/log/QM1 aside")

		// A copy is never less guarded than its original.
		guarded, err := r.load().With(map[string]string{"RequireClientCert": "Yes"})
		testkit.Check(t, err)
		testkit.Check(t, guarded.Save())
		testkit.Check(t, vfs.RemoveAll(r.Disk, "/backup"))
		r.start()
		r.backUp("/backup")
		try("/guarded", RestoreOptions{Name: "QM2"}, anyLocalPort, anyLocalPort, false, "/etc/key", "")
	})
}

func TestACopyCallsNoneOfTheOriginalsPartners(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, circular)
		r.Define(object.Channel, "OUT", "CONNAME=hq", "XMITQ=HQ", object.ChannelState+"="+object.ChannelStarted)
		r.Define(object.Channel, "IN", "CHLTYPE=RCVR")
		r.backUp("/backup")
		r.Stop()
		for into, c := range map[string]struct{ name, state string }{"/copy": {"QM2", object.ChannelStopped}, "/replacement": {"QM1", object.ChannelStarted}} {
			testkit.Must(r.restore(into, RestoreOptions{Name: c.name}))
			m := testkit.Must(testkit.Must(r.home(into).Load(c.name)).Open(t.Context(), func(*engine.Config) {}))
			if out, in := m.Object(object.Channel, "OUT"), m.Object(object.Channel, "IN"); out.Text(object.ChannelState) != c.state || in.Text(object.ChannelState) != "" {
				t.Errorf("%s has %v and %v", into, out, in)
			}
			testkit.Check(t, m.Close(t.Context()))
		}
	})
}
