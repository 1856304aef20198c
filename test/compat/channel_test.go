package compat

import (
	"github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/testkit"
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
