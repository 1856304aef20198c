package daemon

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/object"
)

const lookUpTimeout = 3 * time.Second

// atAddress returns the listener with an address in place of a host name. As in IBM MQ, that is IPv4 if there is a choice.
func atAddress(def *object.Def, lookUp func(ctx context.Context, network, host string) ([]netip.Addr, error)) (*object.Def, error) {
	if !object.NamesHost(def) {
		return def, nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), lookUpTimeout)
	defer cancel()
	found, err := lookUp(ctx, "ip", def.Text("IPADDR"))
	if err != nil {
		return nil, reason.ResourceProblem.Errorf("listener %s cannot start: %w; give its IPADDR a name or an address of this machine", def.Name, err)
	}
	first := max(slices.IndexFunc(found, func(ip netip.Addr) bool { return ip.Unmap().Is4() }), 0)
	return def.With(map[string]string{"IPADDR": found[first].Unmap().String()}), nil
}
