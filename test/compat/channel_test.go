package compat

import (
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

// defineChannel stores one that is stopped, so that nothing which opens the fixture calls anyone.
func (c *client) defineChannel() {
	testkit.Check(c.T, c.Define(c.Context(), object.Channel, "FETCH", func(*object.Def) (map[string]string, error) {
		return map[string]string{"CHLTYPE": object.Requester, "CONNAME": "127.0.0.1(1)", "USERID": "app", "PASSWORD": password, object.ChannelState: object.ChannelStopped}, nil
	}))
}

func (c *client) verifyChannel() {
	def := c.Object(object.Channel, "FETCH")
	if def == nil {
		c.Fatal("channel FETCH is missing")
	}
	if s := channel.ReadSettings(def); s.Type.Name != object.Requester || s.Password != password || s.BatchSize != 50 || def.Text(object.ChannelState) != object.ChannelStopped {
		c.Errorf("the channel differs: %+v", def.Public())
	}
}

var arrived = engine.ChannelMark{Start: 3, Token: 5, Number: 41}

// receive gives FETCH a position, for the manifest.
func (c *client) receive() {
	s := testkit.Must(c.Connect(engine.Client{Trusted: true}))
	defer s.Close()
	inlet := testkit.Must(s.AsChannel(c.Object(object.Channel, "FETCH")).OpenInlet(c.Context(), "BRANCH"))
	testkit.Check(c.T, inlet.Begin(c.Context(), arrived, false))
}

// send leaves the copy that stream has made in doubt, for the log.
func (c *client) send() {
	testkit.Check(c.T, c.Define(c.Context(), object.Channel, "SERVE", func(*object.Def) (map[string]string, error) {
		return map[string]string{"CHLTYPE": object.Server, "XMITQ": "AUDIT.QM"}, nil
	}))
	s := testkit.Must(c.Connect(engine.Client{Trusted: true}))
	defer s.Close()
	outlet := testkit.Must(s.AsChannel(c.Object(object.Channel, "SERVE")).OpenOutlet(c.Context(), "AUDIT.QM", "AUDIT.QM", nil))
	testkit.Must(outlet.Resume(c.Context(), engine.ChannelPartner{Name: "AUDIT.QM"}))
	d, _, err := outlet.Poll(c.Context())
	testkit.Check(c.T, err)
	outlet.Add(d)
	testkit.Check(c.T, enginetest.Await(func(done func(error)) error { return outlet.Record(c.Context(), 0, done) }))
}

func (c *client) verifyPositions() {
	received, sent := c.Channels().Positions(c.Object(object.Channel, "FETCH").ID), c.Channels().Positions(c.Object(object.Channel, "SERVE").ID)
	if len(received) != 1 || received[0].Partner != "BRANCH" || received[0].Arrived != arrived || len(sent) != 1 || sent[0].Queue != "AUDIT.QM" || sent[0].InDoubt != 1 {
		c.Errorf("the positions are %+v and %+v", received, sent)
	}
}
