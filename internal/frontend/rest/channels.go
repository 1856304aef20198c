package rest

import (
	"github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/ops/admin"
)

func listChannels(c *call) error {
	if c.flag("saved") {
		return paged(report(admin.Reports.SavedChannelStatus))(c)
	}
	return paged(report(admin.Reports.ChannelStatus))(c)
}

func startChannel(c *call) error {
	return c.result(c.admin().Channels().StartChannel(c.ctx(), admin.ChannelRequest{Name: c.name()}))
}

func stopChannel(c *call, how channel.Stop) error {
	return c.result(c.admin().Channels().StopChannel(c.ctx(), admin.StopChannelRequest{ChannelRequest: admin.ChannelRequest{Name: c.name()}, Stop: how}))
}

func pingChannel(c *call, request struct {
	Bytes int `json:"bytes"`
}) error {
	took, err := c.admin().Channels().PingChannel(c.ctx(), c.name(), request.Bytes)
	return c.result(map[string]float64{"seconds": took.Seconds()}, err)
}

func resetChannel(c *call, request struct {
	Next int64 `json:"seqnum"`
}) error {
	return c.result(c.admin().Channels().ResetChannel(c.ctx(), c.name(), request.Next))
}
