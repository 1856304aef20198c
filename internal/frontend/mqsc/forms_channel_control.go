package mqsc

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/admin"
)

func numberOption(name string, low, high int64, help string) *object.Attr {
	return &object.Attr{Name: name, Type: object.Number, Min: low, Max: high, Help: help}
}

func connNameOption(help string) *object.Attr {
	return &object.Attr{Name: "CONNAME", Type: object.String, Max: 264, Help: help}
}

// number is 0 for an option that was not given.
func (s *statement) number(option string) int64 {
	n, _ := strconv.ParseInt(s.given[option], 10, 64) // the parser has checked it
	return n
}

func channelCommandForms() []*form {
	ignoreState := keywordOption("IGNSTATE", "NO YES", "YES succeeds quietly if there is nothing to do")
	return []*form{
		{
			verb: "START", object: "CHANNEL", name: exactName, help: "Has a channel call its partner, or lets a stopped one be called", options: admin.Fields{ignoreState},
			run: func(ctx context.Context, a *admin.Admin, s *statement) (Result, error) {
				change, err := a.Channels().StartChannel(ctx, admin.ChannelRequest{Name: s.objectName, IgnoreState: s.given["IGNSTATE"] == "YES"})
				return changed("AMQ8018I", "Start of the channel accepted", change, err)
			},
		},
		{
			verb: "STOP", object: "CHANNEL", name: exactName, help: "Ends a channel, and keeps it from starting",
			options: admin.Fields{
				keywordOption("MODE", "QUIESCE FORCE TERMINATE", "QUIESCE finishes the batches under way; the others hang up"),
				keywordOption("STATUS", "STOPPED INACTIVE", "INACTIVE lets it be called or triggered without a START"),
				connNameOption("Stops only the instances whose partner has this address"), nameOption("QMNAME", "Stops only those whose partner has this name"), ignoreState,
			},
			check: func(s *statement) error { _, err := stopRequest(s); return err },
			run: func(ctx context.Context, a *admin.Admin, s *statement) (Result, error) {
				request, err := stopRequest(s)
				var change admin.Change
				if err == nil {
					change, err = a.Channels().StopChannel(ctx, request)
				}
				return changed("AMQ8019I", "Stop of the channel accepted", change, err)
			},
		},
		{
			verb: "PING", object: "CHANNEL", name: exactName, help: "Checks that the partner accepts the channel, and moves no message",
			options: admin.Fields{numberOption("DATALEN", admin.MinPingBytes, admin.MaxPingBytes, "Bytes to send, and to get back")},
			run: func(ctx context.Context, a *admin.Admin, s *statement) (Result, error) {
				took, err := a.Channels().PingChannel(ctx, s.objectName, int(s.number("DATALEN")))
				return done("AMQ8020I", fmt.Sprintf("Ping of the channel complete, in %v", took.Round(10*time.Microsecond)), err)
			},
		},
		{
			verb: "RESET", object: "CHANNEL", name: exactName, help: "Lets a channel go on although one end was restored or made anew",
			options: admin.Fields{numberOption("SEQNUM", 1, admin.MaxSequenceNumber, "The number of the next message; 1 if left out")},
			run: func(ctx context.Context, a *admin.Admin, s *statement) (Result, error) {
				change, err := a.Channels().ResetChannel(ctx, s.objectName, s.number("SEQNUM"))
				return changed("AMQ8023I", "Channel reset", change, err)
			},
		},
		{
			verb: "RESOLVE", object: "CHANNEL", name: exactName, help: "Is never needed, and says what to do instead",
			options: admin.Fields{keywordOption("ACTION", "COMMIT BACKOUT", "Accepted; doubt clears by itself")},
			run: func(_ context.Context, a *admin.Admin, s *statement) (Result, error) {
				return done("AMQ8025I", "The channel is not in doubt, and never needs RESOLVE: doubt clears by itself when the ends connect. "+
					"If it does not start, DISPLAY CHSTATUS says why", a.Channels().ResolveChannel(s.objectName))
			},
		},
		{
			verb: "START", object: "CHINIT", help: "Has the trigger messages of another queue start channels",
			options: admin.Fields{nameOption("INITQ", "The queue; "+object.ChannelInitQueue+" is served without this command"), ignoreState},
			run: func(_ context.Context, a *admin.Admin, s *statement) (Result, error) {
				return done("AMQ8024I", "Channel initiator started", a.Channels().StartInitiator(s.given["INITQ"]))
			},
		},
	}
}

func stopRequest(s *statement) (admin.StopChannelRequest, error) {
	how := channel.Stop{
		Force: s.given["MODE"] == "FORCE" || s.given["MODE"] == "TERMINATE", Inactive: s.given["STATUS"] == "INACTIVE",
		Address: s.given["CONNAME"], Partner: s.given["QMNAME"],
	}
	if how.Chooses() && s.given["STATUS"] == "STOPPED" {
		return admin.StopChannelRequest{}, reason.OptionsError.Errorf("only a whole channel can be STOPPED; leave out CONNAME and QMNAME, or STATUS")
	}
	return admin.StopChannelRequest{ChannelRequest: admin.ChannelRequest{Name: s.objectName, IgnoreState: s.given["IGNSTATE"] == "YES"}, Stop: how}, nil
}

func channelStatusForm() *form {
	return &form{
		verb: "DISPLAY", object: "CHSTATUS", name: genericName, help: "Shows the channels that are not inactive, or what each has saved",
		options: admin.Fields{
			flagOption("CURRENT", "Shows the channels that are not inactive, as is the default"), flagOption("SAVED", "Shows the position with each partner"),
			channelTypeOption("CHLTYPE"), connNameOption("Shows only the instances whose partner has this address"), nameOption("XMITQ", "Shows only the channels of this queue"),
		},
		shows:    admin.ChannelStatusFields,
		groups:   map[string][]string{"MONITOR": strings.Fields("COMPRATE COMPTIME EXITTIME MONCHL NETTIME XBATCHSZ XQMSGSA XQTIME")},
		lacksAll: lackingChannel,
		run: view{
			id: "AMQ8417I", title: "Channel status details", noneID: "AMQ8420I", nameKey: "CHANNEL", untyped: true, alwaysBrief: true,
			always: strings.Fields("CHLTYPE CONNAME RQMNAME STATUS SUBSTATE XMITQ"), brief: []string{"LASTERR"},
			list: ofChannelType(listChannelStatus),
		}.run,
	}
}

func listChannelStatus(a *admin.Admin, s *statement, q admin.Query) ([]admin.Object, error) {
	list := admin.Reports.ChannelStatus
	if s.given["SAVED"] == "YES" && s.given["CURRENT"] == "YES" {
		return nil, reason.OptionsError.Errorf("give CURRENT or SAVED, and not both")
	} else if s.given["SAVED"] == "YES" {
		list = admin.Reports.SavedChannelStatus
	}
	rows, err := list(a.Reports(), q)
	return slices.DeleteFunc(rows, func(o admin.Object) bool {
		address, queue := s.given["CONNAME"], s.given["XMITQ"]
		return address != "" && !channel.IsAt(fmt.Sprint(o.Attrs["CONNAME"]), address) || queue != "" && o.Attrs["XMITQ"] != queue
	}), err
}
