package metrics

import (
	"github.com/keelq/keelq/internal/frontend/channel"
	"github.com/keelq/keelq/internal/model/object"
)

func (r *rig) pageWithChannels() string {
	defer channel.New(r.Manager, channel.Options{}).Close()
	r.Define(object.QLocal, "HQ", "USAGE=XMITQ")
	r.Define(object.QRemote, "AWAY", "RNAME=Q", "RQMNAME=HQ")
	r.Define(object.Channel, "TO.HQ", "CONNAME=hq", "XMITQ=HQ")
	r.put("AWAY", 1)
	return r.scrape()
}
