package status

import (
	"cmp"
	"slices"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/model/object"
)

// ClientChannels has one item for each SVRCONN and AMQP channel that the user may display, by name. It
// leaves out the templates until they are used.
func (v View) ClientChannels() (all []Channel) {
	for _, def := range v.m.Objects(object.Channel) {
		if def.ChannelType().ForClients && v.sees(def) {
			state, instances := v.m.Channels().Gate.Summary(def)
			total := v.m.Channels().Gate.Traffic(def)
			if total.State = state; state == channel.Inactive && total.Messages == 0 && def.Name == def.ChannelType().Template {
				continue
			}
			c := v.describeChannel(def, channel.Status{Progress: total}, engine.ChannelPosition{})
			c.Instances = instances
			all = append(all, c)
		}
	}
	return all
}

// clientInstances is Channel for such a channel. The oldest comes first.
func (v View) clientInstances(def *object.Def) (all []Channel) {
	gate := v.m.Channels().Gate
	instances := gate.Instances(def)
	if instances == nil {
		state, _ := gate.Summary(def)
		instances = []channel.Status{{Progress: channel.Progress{State: state}, User: def.Text("MCAUSER")}}
	}
	slices.SortFunc(instances, func(a, b channel.Status) int { return cmp.Compare(a.Connection, b.Connection) })
	for _, s := range instances {
		all = append(all, v.describeChannel(def, s, engine.ChannelPosition{}))
	}
	return all
}
