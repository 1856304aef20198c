package admin

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keelq/keelq/internal/base/chans"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/model/object"
)

// startForClients lifts STOPPED, and opens the port of an AMQP channel that has its own.
func (a Channels) startForClients(ctx context.Context, def *object.Def) (change Change, err error) {
	state, opened, door := "", false, a.watchDoor()
	if def.Text("CHLTYPE") == object.AMQP {
		state = object.ChannelStarted
	}
	if listener := channel.Listener(def); listener != nil {
		network, err := a.network()
		if err != nil {
			return change, err
		}
		status, err := network.StartListener(listener)
		if opened = err == nil; !opened && !errors.Is(err, reason.ObjectInUse) {
			return change, err
		}
		if status.Confined != "" {
			change.Warnings = append(change.Warnings, fmt.Sprintf("port %d is open, but %s", status.Port, status.Confined))
		}
	}
	if err := a.m.Supervision().Remember(ctx, def, state); err != nil {
		if opened {
			a.closePort(def)
		}
		return Change{}, err
	}
	a.m.Channels().Gate.SetHalted(def, false)
	a.Record(describe("START", object.Channel, def.Name, nil))
	return door(change), nil
}

func (a Channels) closePort(def *object.Def) {
	if network := a.m.Network(); network != nil {
		network.StopListener(channel.ListenerName(def.Name))
	}
}

// clientStopTime is how long STOP waits for clients to finish, so that the next command finds them gone.
const clientStopTime = time.Second

// shut has a channel's instances end, even if that cannot be logged, as on a full disk.
func (a Channels) shut(ctx context.Context, def *object.Def, how channel.Stop) (ended []<-chan struct{}, _ error) {
	gate := a.m.Channels().Gate
	// INACTIVE is for clients to connect again, so it leaves them their port.
	if how.Chooses() || how.Inactive && channel.Listener(def) != nil && def.Text(object.ChannelState) == object.ChannelStarted {
		return gate.Stop(def, how), nil
	}
	gate.SetHalted(def, !how.Inactive)
	a.closePort(def)
	ended, state := gate.Stop(def, how), object.ChannelStopped
	if how.Inactive {
		state = ""
	}
	if err := a.m.Supervision().Remember(ctx, def, state); err != nil {
		return nil, fmt.Errorf("channel %s stops, but a restart may not remember that, so stop it again: %w", def.Name, err)
	}
	gate.SetHalted(def, false) // the definition says it now
	return ended, nil
}

func (a Channels) stopForClients(ctx context.Context, def *object.Def, how channel.Stop) (asked, left int, err error) {
	var ended []<-chan struct{}
	err = a.m.Supervision().InTurn(ctx, func() (err error) {
		ended, err = a.shut(ctx, def, how)
		return err
	})
	if err != nil {
		return 0, 0, err
	}
	ctx, cancel := context.WithTimeout(ctx, clientStopTime)
	defer cancel()
	for _, done := range ended {
		select {
		case <-done:
		case <-ctx.Done():
		}
		if !chans.Closed(done) {
			left++
		}
	}
	return len(ended), left, nil
}

// clientChannelWarnings are for a SVRCONN or an AMQP channel that has been given those attributes.
func (a Channels) clientChannelWarnings(old, def *object.Def, given map[string]string) (warnings []string) {
	directory := a.m.Directory()
	switch user := def.Text("MCAUSER"); {
	case directory.MeansAdministrator(user) && (given["MCAUSER"] != "" || user != old.Text("MCAUSER")):
		warnings = append(warnings, AboutSecurity+keepsOwnRights(user))
	case given["MCAUSER"] != "":
		warnings = a.mcaUserWarnings(user)
	}
	if given["SSLPEER"] != "" && def.Text("SSLCIPH") == "" {
		warnings = append(warnings, AboutSecurity+"IBM MQ ignores an SSLPEER without SSLCIPH, but here it admits only clients that have TLS and such a certificate")
	}
	if given["DISCINT"] != "" && given["DISCINT"] != "0" {
		warnings = append(warnings, "DISCINT is stored but has no effect: a client that is idle stays connected")
	}
	if old.ID == 0 {
		return warnings
	}
	if _, n := a.m.Channels().Gate.Summary(old); n > 0 {
		warnings = append(warnings, "the clients that are connected keep the old settings; STOP CHANNEL with STATUS(INACTIVE) has them connect again")
	}
	if old.Text("PORT") != def.Text("PORT") && old.Text(object.ChannelState) == object.ChannelStarted {
		warnings = append(warnings, "it keeps its old PORT until STOP CHANNEL and START CHANNEL")
	}
	return warnings
}
