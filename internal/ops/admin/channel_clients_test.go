package admin

import (
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

func TestAClientChannelStopsAndStartsOnAFullDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := enginetest.New(t)
		a, client := New(r.Manager), engine.Client{Channel: object.DefaultClientChannel}
		request := ChannelRequest{Name: client.Channel}
		testkit.Must(a.Define(t.Context(), DefineRequest{Kind: object.QLocal, Name: "FULL"}))
		r.FillDisk("FULL", strings.Repeat("x", 50_000))
		session := testkit.Must(r.Connect(client))
		testkit.Must(a.Channels().StopChannel(t.Context(), StopChannelRequest{ChannelRequest: request}))
		testkit.WantReason(t, session.Err(), reason.ConnectionBroken)
		testkit.WantReason(t, errorOf(r.Connect(client)), reason.ChannelNotAvailable)
		testkit.Must(a.Channels().StartChannel(t.Context(), request))
		testkit.Must(r.Connect(client))
	})
}

// onePort is a network that calls closed whenever its port has been closed.
type onePort struct {
	engine.Network
	open   atomic.Bool
	closed func()
}

func (p *onePort) StartListener(*object.Def) (engine.ListenerStatus, error) {
	p.open.Store(true)
	return engine.ListenerStatus{}, nil
}

func (p *onePort) StopListener(string) bool {
	defer p.closed()
	return p.open.Swap(false)
}

func TestAStartDuringAStopLeavesThePortAsTheChannelIs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, port, own := enginetest.Prepare(t), &onePort{}, ChannelRequest{Name: "OWN"}
		r.Config.Network = port
		r.Start()
		a := New(r.Manager)
		testkit.Must(a.Define(t.Context(), DefineRequest{Kind: object.Channel, Name: own.Name, Attrs: attrs{"CHLTYPE": "AMQP", "PORT": "5673"}}))
		port.closed = func() {
			go func() { testkit.Must(a.Channels().StartChannel(t.Context(), own)) }()
			synctest.Wait()
		}
		testkit.Must(a.Channels().StopChannel(t.Context(), StopChannelRequest{ChannelRequest: own}))
		synctest.Wait()
		if state := r.Object(object.Channel, own.Name).Text(object.ChannelState); port.open.Load() != (state == object.ChannelStarted) {
			t.Errorf("it is %s, and its port is open: %v", state, port.open.Load())
		}
	})
}
