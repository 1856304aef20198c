package transfer

import (
	"encoding/binary"
	"io"
	"math"
	"time"

	"github.com/keelq/keelq/internal/base/wire"
	"github.com/keelq/keelq/internal/frontend/amqp/frame"
	"github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
)

// version is that of the protocol. A hello gives the oldest that its end can speak.
const version = 1

// Greeting is what a partner says of itself.
type Greeting struct {
	Channel, Type, QMgr string
	// Ping means that it wants only an answer.
	Ping bool
}

// hello is the first frame of each end. A later version may add to its end.
//
//	| oldest version | newest | channel | queue manager | type | sends 1 | ping 1 | batch size | largest message | heartbeat | time |
type hello struct {
	Greeting
	oldest, newest uint64
	sends          bool
	batchSize      int
	maxBody        int64
	heartbeat      time.Duration
	now            time.Time
}

func helloOf(end *End, s *channel.Settings) hello {
	h := hello{
		Greeting: Greeting{Channel: s.Name, Type: s.Type.Name, QMgr: end.Manager.Name()}, oldest: version, newest: version,
		sends: s.Type.Sends, batchSize: s.BatchSize, maxBody: s.MaxMessageBytes, heartbeat: s.Heartbeat, now: time.Now(),
	}
	if h.maxBody == 0 {
		h.maxBody = end.Manager.Object(object.QMgr, "").Int("MAXMSGL")
	}
	return h
}

func (h *hello) append(b []byte) []byte {
	b = wire.AppendUvarints(b, h.oldest, h.newest)
	b = wire.AppendBytes(wire.AppendBytes(wire.AppendBytes(b, h.Channel), h.QMgr), h.Type)
	b = wire.AppendBool(wire.AppendBool(b, h.sends), h.Ping)
	return binary.AppendVarint(wire.AppendUvarints(b, uint64(h.batchSize), uint64(h.maxBody), uint64(h.heartbeat/time.Second)), h.now.UnixMilli())
}

func (l *link) readHello(self string) (h hello, _ error) {
	payload, err := l.expect(kindHello)
	if err != nil {
		return h, err
	}
	r := wire.NewReader(payload)
	h.oldest, h.newest, h.Channel, h.QMgr = r.Uvarint(), r.Uvarint(), r.Text(), r.Text()
	if r.Err() != nil || object.CheckName(h.Channel) != nil || object.CheckName(h.QMgr) != nil {
		return hello{}, garbled("a greeting that cannot be read")
	} else if h.oldest > version {
		return h, refusal(idNegotiation, "Upgrade keelq on "+self+".", "queue manager %s is too new for %s: it needs version %d of the channel protocol, and %[2]s has %[4]d", h.QMgr, self, h.oldest, version)
	}
	number := func() int64 { return int64(min(r.Uvarint(), math.MaxInt32)) }
	h.Type, h.sends, h.Ping = r.Text(), r.Bool(), r.Bool()
	h.batchSize, h.maxBody, h.heartbeat, h.now = int(number()), number(), time.Duration(number())*time.Second, time.UnixMilli(r.Varint())
	if r.Err() != nil || h.batchSize == 0 || object.CheckName(h.Type) != nil {
		return h, garbled("a greeting that cannot be read")
	}
	return h, nil
}

// knock asks for the channel protocol, and sends nothing more until that has been granted.
func (l *link) knock() error {
	_, _ = l.out.Write(frame.HeaderChannel[:])
	var answer frame.ProtocolHeader
	if err := l.out.Flush(); err != nil {
		return err
	} else if _, err := io.ReadFull(l.in, answer[:]); err != nil {
		return err
	}
	f := lost(idNegotiation, "the partner does not speak keelq's channel protocol: it answered %q", answer[:])
	switch answer {
	case frame.HeaderChannel:
		return nil
	case frame.HeaderSASL:
		f.Text, f.Action = "the partner wants a login", "Give the channel a USERID and a PASSWORD."
	case frame.HeaderTLS:
		f.Text, f.Action = "the partner wants TLS", "Give the channel SSLCIPH(ANY_TLS12_OR_HIGHER)."
	default:
		f.Action = "Make CONNAME name the AMQP port of a keelq that has channels. Another broker takes a bridge, and IBM MQ's own protocol is not spoken."
	}
	return f
}

// terms are what the ends have agreed.
type terms struct {
	partner   string
	batchSize int
	maxBody   int64
	heartbeat time.Duration
	// skew is how far this clock is ahead of the partner's, in milliseconds, or 0 if that may be only the network's delay.
	skew int64
}

const leastSkew = 2 * time.Second

// agree is given a time before the partner has read its clock.
func agree(s *channel.Settings, own, theirs *hello, before time.Time) (t terms, _ error) {
	switch {
	case theirs.Channel != own.Channel:
		return t, garbled("the greeting of channel %s", theirs.Channel)
	case theirs.QMgr == own.QMgr:
		return t, refusal(idNegotiation, "Check CONNAME. Each queue manager of an estate needs a name of its own.", "both ends are on a queue manager named %s", own.QMgr)
	case s.Partner != "" && s.Partner != theirs.QMgr:
		return t, refusal(idNegotiation, "Check the caller's CONNAME, or alter QMNAME on "+own.QMgr+".", "its QMNAME on %s is %s, and the partner is queue manager %s", own.QMgr, s.Partner, theirs.QMgr)
	case own.sends == theirs.sends:
		return t, refusal(idWrongType, "Define one end as SDR or SVR, and the other as RCVR or RQSTR.", "it is a %s on %s and a %s on %s, which do not make a pair", own.Type, own.QMgr, theirs.Type, theirs.QMgr)
	}
	t = terms{partner: theirs.QMgr, batchSize: min(own.batchSize, theirs.batchSize), maxBody: min(own.maxBody, theirs.maxBody), heartbeat: max(own.heartbeat, theirs.heartbeat)}
	if least, most := before.Sub(theirs.now), time.Since(theirs.now); least > leastSkew || most < -leastSkew {
		t.skew = most.Milliseconds()
	}
	return t, nil
}

// adopt sets the link's limits.
func (l *link) adopt(t terms) {
	if t.heartbeat > 0 {
		l.beat = min(t.heartbeat, maxBeat)
	}
	l.limit = uint32(t.maxBody) + 2*message.MaxOverhead
}
