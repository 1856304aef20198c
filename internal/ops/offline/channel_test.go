package offline

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	ask "github.com/keelq/keelq/internal/ops/history"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

// relay has the messages m1 and m2 arrive from WEST, and leave for EAST, which confirms only the first.
func (r *rig) relay() {
	ctx := r.Context()
	r.Define(object.QLocal, "EAST", "USAGE=XMITQ")
	r.Define(object.Channel, "IN", "CHLTYPE=RCVR")
	r.Define(object.Channel, "OUT", "CHLTYPE=SVR", "XMITQ=EAST")
	in := r.NewSession("channel IN")
	inlet, tx := testkit.Must(in.AsChannel(r.Object(object.Channel, "IN")).OpenInlet(ctx, "WEST")), in.Begin()
	r.Must(inlet.Begin(ctx, engine.ChannelMark{Start: 1}, false))
	for _, id := range []string{"m1", "m2"} {
		letter := enginetest.Build(message.Fields{ID: id}).AsDeadLetter(message.DeadLetter{Reason: reason.QueueFull, DestQueue: "Q", DestQMgr: "HERE"})
		r.Must(enginetest.PutIn(in, tx, "queue://EAST/Q", &letter))
	}
	r.Must(enginetest.Await(func(done func(error)) error { return inlet.Commit(ctx, tx, 2, done) }))

	outlet := testkit.Must(r.NewSession("channel OUT").AsChannel(r.Object(object.Channel, "OUT")).OpenOutlet(ctx, "EAST", "EAST", func() {}))
	testkit.Must(outlet.Resume(ctx, engine.ChannelPartner{Name: "EAST"}))
	for range 2 {
		d, _, err := outlet.Poll(ctx)
		r.Must(err)
		outlet.Add(d)
	}
	for arrived := range uint64(2) {
		r.Must(enginetest.Await(func(done func(error)) error { return outlet.Record(ctx, arrived, done) }))
	}
}

func positionsOf(m *engine.Manager) []engine.ChannelPosition {
	return slices.Concat(m.Channels().Positions(m.Object(object.Channel, "IN").ID), m.Channels().Positions(m.Object(object.Channel, "OUT").ID))
}

func TestADumpAndATraceShowWhatChannelsDo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, linear)
		r.relay()
		r.Stop()
		_, text := r.dump("", DumpOptions{})
		for _, want := range []string{
			`channel IN: start 1, and messages up to number 2 have arrived from "WEST"`,
			`channel OUT: start 1, and messages up to number 1 have arrived at "EAST"; 1 are in doubt`,
			"send \"EAST\" priority 0, sequence 1\n",
		} {
			if !strings.Contains(text, want) {
				t.Errorf("the dump lacks %q:\n%s", want, text)
			}
		}
		var events []string
		for _, e := range testkit.Must(Trace(t.Context(), r.load(), ask.Query{MessageID: "m1"}, nil)).Events {
			events = append(events, e.Event+" "+e.Partner+", by "+e.Application+"; "+e.DeadLetter)
		}
		r.Same(events, "arrive WEST, by channel IN; 2053 MQRC_Q_FULL, meant for Q at HERE", "send EAST, by channel OUT; ")
	})
}

func TestPositionsOutlastABackupASalvageAndAMigration(t *testing.T) {
	eachLogType(t, func(t *testing.T, s home.Settings) {
		r := newRig(t, s)
		r.relay()
		want := positionsOf(r.Manager)
		r.backUp("/backup")
		r.crash()
		testkit.Must(Restore(t.Context(), r.home("/restored"), "/backup", RestoreOptions{}))
		testkit.Must(Salvage(t.Context(), r.load(), "/salvaged", nil))
		r.Must(r.migrate(map[string]string{"LogPath": "/fast"}))
		for _, dir := range []string{"/restored", "/salvaged", "/home"} {
			m := testkit.Must(engine.Open(t.Context(), testkit.Must(r.home(dir).Load("QM1")).Config()))
			if got := positionsOf(m); len(got) != 2 || got[1].InDoubt != 1 || !slices.Equal(got, want) {
				t.Errorf("%s has %+v, want %+v", dir, got, want)
			}
			r.Must(m.Close(t.Context()))
		}
	})
}
