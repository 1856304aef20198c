package channel

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/keelq/keelq/internal/base/chans"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/channel/transfer"
	"github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/model/object"
)

// Answer serves a connection that has logged in as that client, and has asked for the channel protocol.
func (s *Supervisor) Answer(conn net.Conn, client engine.Client) {
	var greeting transfer.Greeting
	var in *instance
	logged := false
	err := transfer.Answer(s.life.forced, conn, s.m, func(g transfer.Greeting) (context.Context, transfer.End, error) {
		greeting = g
		end, call, err := s.admit(g, conn, client)
		if err == nil {
			in, err = s.beginAnswering(&end, g, conn, &call)
		}
		if f, own := errors.AsType[*fault](err); own {
			logged = f.logged
			return nil, end, &transfer.Fault{ID: f.id, Text: f.text, Action: f.action}
		} else if in == nil {
			return s.life.forced, end, err
		}
		return in.forced, end, nil
	})
	if in != nil {
		defer s.locked(func() { s.remove(in) })
	}
	switch {
	case logged, chans.Closed(s.m.Done()), in == nil && err == nil:
	case in != nil && (err == nil || errors.Is(err, ErrIdle) || in.forced.Err() != nil):
		s.log.ended(greeting.Channel, err)
	default:
		entry := entryOf(greeting.Channel, err)
		entry.Text += fmt.Sprintf(" (called by %s%v)", describeQMgr(greeting.QMgr), client.Subject())
		if in == nil {
			s.log.callers.Record(greeting.Channel+"\n"+greeting.QMgr+"\n"+entry.ID, entry)
			return
		}
		s.locked(func() { in.line.noteError(entry) })
		s.log.failed(greeting.Channel, greeting.QMgr, entry, false)
	}
}

func describeQMgr(name string) string {
	if name == "" {
		return ""
	}
	return "queue manager " + name + ", as "
}

// admit tells a caller nothing of a channel, even whether there is one, unless it may call it.
func (s *Supervisor) admit(g transfer.Greeting, conn net.Conn, client engine.Client) (end transfer.End, call engine.PartnerCall, err error) {
	self, def := s.m.Name(), s.m.Object(object.Channel, g.Channel)
	undefined := def == nil || def.Name == def.ChannelType().Template
	if undefined {
		def = &object.Def{Kind: object.Channel, Name: g.Channel}
	}
	call = s.m.Channels().Gate.AdmitPartner(client, g.QMgr, def)
	switch {
	case call.Address.Refuses(), call.Map.Refuses():
		return end, call, &fault{
			id: "AMQ9777E", text: "a CHLAUTH rule on " + self + " refuses the caller", action: "The error log there names the rule.", logged: true,
		}
	case call.Err != nil:
		return end, call, s.notAdmitted(call.Err)
	case undefined:
		return end, call, &fault{id: "AMQ9519E", text: "it is not defined on " + self, action: "Define it there, under the same name at both ends, or correct CONNAME."}
	}
	settings := channel.ReadSettings(def)
	if err := verifyCaller(conn, settings.TLS); err != nil {
		return end, call, err
	}
	if !settings.Type.Answers {
		return end, call, &fault{
			id: "AMQ9547E", text: fmt.Sprintf("it is a %s on %s, which cannot be called", settings.Type.Name, self),
			action: "Define the end that is called as a RCVR or, if it is to send, as a SVR.",
		}
	}
	return transfer.End{Manager: s.m, Def: def, Client: call.Client, Progress: &transfer.Progress{}}, call, nil
}

func (s *Supervisor) notAdmitted(why error) error {
	return &fault{
		id: "AMQ9777E", text: fmt.Sprintf("%s does not admit the caller: %s", s.m.Name(), reason.Text(why)),
		action: "A caller must log in as the MCAUSER of the channel, or of a rule that maps it, or as a user who may control the channel.",
	}
}

// stillAdmits ends a call whose user has since lost the right to make it.
func (s *Supervisor) stillAdmits(in *instance) error {
	if in.caller == nil {
		return nil
	}
	return s.mayGoOn(in.caller)
}

func (s *Supervisor) mayGoOn(call *engine.PartnerCall) error {
	if err := s.m.Directory().Authorize(call.Caller, call.Need); err != nil {
		return s.notAdmitted(err)
	}
	return nil
}

// beginAnswering completes end with the instance that it is to be. A ping has none.
func (s *Supervisor) beginAnswering(end *transfer.End, g transfer.Greeting, conn net.Conn, call *engine.PartnerCall) (*instance, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.lineOf(end.Def)
	if l.stopped {
		return nil, &fault{id: "AMQ9558E", text: "it is STOPPED on " + s.m.Name(), action: "Use START CHANNEL there."}
	}
	if err := s.mayGoOn(call); err != nil || g.Ping { // again, since review cannot have seen this caller yet
		return nil, err
	}
	status := channel.Status{Progress: channel.Progress{Partner: g.QMgr}, Address: call.Client.Host(), User: end.Client.Subject().User, Peer: subjectOf(conn)}
	in := s.newInstance(l, status)
	if in == nil {
		return nil, &fault{id: "AMQ9524E", text: "queue manager " + s.m.Name() + " is stopping"}
	}
	in.caller, in.progress = call, end.Progress.Snapshot
	end.Quiesce, end.Running = in.quiescing.Done(), func() {
		s.log.note(end.Def.Name, "AMQ9002I", "is starting, called by queue manager "+g.QMgr)
		s.locked(func() { l.lastError = ""; l.replaceWith(in) })
	}
	return in, nil
}

// replaceWith ends the earlier calls of the same partner, which may be dead without knowing it yet.
func (l *line) replaceWith(next *instance) {
	for _, in := range l.instances[:max(slices.Index(l.instances, next), 0)] {
		if in.caller != nil && in.status.Partner == next.status.Partner {
			in.force(errors.New("its partner has connected again"))
		}
	}
}
