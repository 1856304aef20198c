package daemon

import (
	"context"
	"errors"
	"net/netip"
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/model/object"
)

func TestAListenersHostNameIsLookedUp(t *testing.T) {
	hosts := map[string][]netip.Addr{"both": {netip.IPv6Loopback(), netip.MustParseAddr("::ffff:127.0.0.2")}, "six": {netip.IPv6Loopback()}}
	lookUp := func(_ context.Context, _, host string) ([]netip.Addr, error) {
		if hosts[host] == nil {
			return nil, errors.New("no such host")
		}
		return hosts[host], nil
	}
	listener := &object.Def{Kind: object.Listener, Name: "L"}
	for given, want := range map[string]string{"both": "127.0.0.2", "six": "::1", "": "", "localhost": "localhost", "192.0.2.1": "192.0.2.1"} {
		if def, err := atAddress(listener.With(map[string]string{"IPADDR": given}), lookUp); err != nil || def.Text("IPADDR") != want {
			t.Errorf("%q gives %v, %v", given, def, err)
		}
	}
	if _, err := atAddress(listener.With(map[string]string{"IPADDR": "none"}), lookUp); err == nil || !strings.Contains(err.Error(), "listener L cannot start: no such host") {
		t.Errorf("an unknown name gives %v", err)
	}
}
