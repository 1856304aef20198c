package channel

import (
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/advice"
	"github.com/keelq/keelq/internal/ops/status"
)

const (
	start    = "START CHANNEL(A.B)"
	running  = "STATUS(RUNNING)"
	retrying = "STATUS(RETRYING)"
	stopped  = "STATUS(STOPPED)"
)

func TestStartedAndStoppedSurviveACrash(t *testing.T) {
	inEstate(t, func(_ *estate, a, b *site) {
		a.shows("A.B", noStatus)
		altered := a.Object(object.Channel, "A.B").Altered
		pass(time.Minute)
		a.do("PING CHANNEL(A.B) DATALEN(32768)", start)
		crosses(a, b, "one")
		a.shows("A.B", running, "RQMNAME(B)", "CONNAME(B(1414))", "MSGS(1)", "LSTSEQNO(1)", "INDOUBT(NO)", "XQMSGSA(0)")
		b.shows("A.B", running, "RQMNAME(A)", "MSGS(1)", "LSTSEQNO(1)")
		if a.Object(object.Channel, "A.B").Altered != altered {
			t.Error("START has changed ALTDATE")
		}
		a.fails("DELETE CHANNEL(A.B)", "AMQ8148E")
		a.fails("RESET CHANNEL(A.B)", "AMQ9514E")
		a.do("DEFINE CHANNEL(A.B) CHLTYPE(SDR) CONNAME(B) XMITQ(B) REPLACE", "DEFINE CHANNEL(COPY) LIKE(A.B)", "PING CHANNEL(A.B)", start)
		a.crash()
		a.up()
		crosses(a, b, "two")
		a.shows("COPY", noStatus)

		a.do("STOP CHANNEL(A.B)")
		b.shows("A.B", noStatus)
		b.do("STOP CHANNEL(A.B)")
		for _, s := range []*site{a, b} {
			s.crash()
			s.up()
			s.shows("A.B", stopped)
		}
		a.do(start)
		a.shows("A.B", retrying, "LASTERR(AMQ9558E")
		b.hasLogged("AMQ9558E")
		b.do(start)
		crosses(a, b, "three")
		a.do("STOP CHANNEL(A.B) MODE(FORCE) STATUS(INACTIVE)", "DISPLAY CHSTATUS(A.B) SAVED WHERE(LSTSEQNO EQ 3)", "RESOLVE CHANNEL(A.B) ACTION(COMMIT)")
		a.shows("A.B", noStatus)
		a.do("DELETE CHANNEL(A.B)")
	})
}

func TestAPartnerIsFoundAgainSoonAndRetriesRunOut(t *testing.T) {
	inEstate(t, func(e *estate, a, b *site) {
		a.do("ALTER CHANNEL(A.B) LONGRTY(2)", start)
		b.crash()
		pass(20 * time.Second)
		a.shows("A.B", retrying, "SHORTRTS(10)", "LASTERR(AMQ9202E")
		b.up()
		pass(3 * time.Second)
		crosses(a, b, "one")

		b.down()
		before := e.dialCount()
		pass(10*time.Minute - time.Second)
		a.shows("A.B", retrying, "SHORTRTS(1)", "LONGRTS(2)")
		if dials, entries := e.dialCount()-before, a.logged("AMQ9202E"); dials > 100 || entries > 2 {
			t.Errorf("ten minutes took %d dials and %d entries", dials, entries)
		}
		pass(40 * time.Minute)
		a.shows("A.B", retrying, "SHORTRTS(0)", "LONGRTS(1)")
		pass(2 * time.Second)
		a.shows("A.B", stopped, "LASTERR(AMQ9202E")
		a.hasLogged("KLQ0721E")
		b.up()
		a.down()
		a.up()
		a.shows("A.B", stopped)
		a.do(start)
		crosses(a, b, "two")
	})
}

func TestAMessageThatIsStuckUsesUpRetries(t *testing.T) {
	inEstate(t, func(e *estate, a, b *site) {
		b.do("DELETE QLOCAL(IN)", "ALTER CHANNEL(A.B) CHLTYPE(RCVR) USEDLQ(NO)")
		a.Put("TO.B", "one")
		a.do(start)
		pass(150 * time.Second)
		if a.shows("A.B", retrying, "SHORTRTS(8)", "LASTERR(AMQ9511E"); e.dialCount() > 100 {
			t.Errorf("it has called %d times", e.dialCount())
		}
		b.do("DEFINE QLOCAL(IN)")
		a.do(start)
		b.Holds("IN", "one")
	})
}

func TestASilentAddressHoldsUpNoOther(t *testing.T) {
	inEstate(t, func(e *estate, a, b *site) {
		e.listen("PAUSED", func(conn net.Conn) { go func() { _, _ = io.Copy(io.Discard, conn) }() })
		b.down()
		a.do("ALTER CHANNEL(A.B) CONNAME('GONE, PAUSED(1), B(2)')", start)
		pass(2 * time.Second)
		b.up()
		crosses(a, b, "one")
		a.shows("A.B", "CONNAME(B(2))")
	})
}

func TestAnAlterIsTriedAtOnce(t *testing.T) {
	inEstate(t, func(_ *estate, a, _ *site) {
		a.do("ALTER CHANNEL(A.B) CONNAME(TYPO) SHORTRTY(0)", start)
		a.fails("PING CHANNEL(A.B)", "AMQ9202E")
		a.shows("A.B", retrying)
		a.do("ALTER CHANNEL(A.B) CONNAME(B)")
		a.shows("A.B", running)
	})
}

func TestAnIdleSenderWakesByItself(t *testing.T) {
	inEstate(t, func(e *estate, a, b *site) {
		a.do("ALTER CHANNEL(A.B) DISCINT(5)", start)
		for _, body := range []string{"one", "two"} {
			before := e.dialCount()
			pass(time.Hour)
			a.shows("A.B", noStatus)
			b.shows("A.B", noStatus)
			a.do("CLEAR QLOCAL(B)") // so it has not got that open
			if crosses(a, b, body); e.dialCount() != before+1 {
				t.Errorf("it has called %d times", e.dialCount()-before)
			}
		}
		a.hasLogged("AMQ9545I")
		pass(time.Hour)
		a.do("DELETE CHANNEL(A.B)")
		a.Put("TO.B", "three")
		pass(time.Second)
		b.Holds("IN")
	})
}

func TestATriggerStartsAChannel(t *testing.T) {
	inEstate(t, func(_ *estate, a, b *site) {
		a.do("ALTER CHANNEL(A.B) DISCINT(5)", "ALTER QLOCAL(B) TRIGGER TRIGTYPE(FIRST) INITQ(SYSTEM.CHANNEL.INITQ) TRIGDATA(A.B)")
		a.Put(object.ChannelInitQueue, "no trigger message")
		crosses(a, b, "one")
		a.Holds(object.DeadLetterQueue, "no trigger message")
		pass(time.Minute)
		a.shows("A.B", noStatus)
		a.do("ALTER QLOCAL(B) TRIGDATA(' ')")
		crosses(a, b, "two")

		a.do("STOP CHANNEL(A.B)")
		a.Put("TO.B", "three")
		a.shows("A.B", stopped, "XQMSGSA(1)")
		a.do("STOP CHANNEL(A.B) STATUS(INACTIVE)")
		a.crash()
		a.up()
		pass(time.Minute)
		b.Same(b.Drain("IN"), "three")

		a.do("DEFINE QLOCAL(OWN)", "ALTER QLOCAL(B) INITQ(OWN)", "START CHINIT INITQ(OWN)")
		crosses(a, b, "four")
		pass(time.Minute)
		a.do("DEFINE QLOCAL(OTHER) USAGE(XMITQ) TRIGGER INITQ(OWN) TRIGDATA(A.B)", "DEFINE QREMOTE(AWAY) RNAME(Q) RQMNAME(OTHER)")
		a.Put("AWAY", "not for A.B")
		a.hasLogged("KLQ0722W")
		a.shows("A.B", noStatus)
	})
}

func TestATriggerOfDepthStartsAChannelEachTime(t *testing.T) {
	inEstate(t, func(_ *estate, a, b *site) {
		a.do("ALTER CHANNEL(A.B) DISCINT(5)", "ALTER QLOCAL(B) TRIGGER TRIGTYPE(DEPTH) TRIGDPTH(2) INITQ(SYSTEM.CHANNEL.INITQ)")
		for range 2 {
			a.Put("TO.B", "one")
			pass(time.Minute)
			b.Holds("IN")
			a.Put("TO.B", "two")
			pass(time.Minute)
			b.Same(b.Drain("IN"), "one", "two")
		}
	})
}

func TestAPartnersOrderlyStopIsNotAbnormal(t *testing.T) {
	inEstate(t, func(_ *estate, a, b *site) {
		a.do("DEFINE QLOCAL(C) USAGE(XMITQ)", "DEFINE CHANNEL(FETCH) CHLTYPE(SVR) XMITQ(C)", start)
		b.do("DEFINE CHANNEL(FETCH) CHLTYPE(RQSTR) CONNAME(A)", "START CHANNEL(FETCH)")
		b.do("STOP CHANNEL(FETCH)", "STOP CHANNEL(A.B)")
		pass(5 * time.Second)
		b.do(start)
		pass(2 * time.Minute)
		b.down()
		pass(5 * time.Second)
		b.up()
		pass(2 * time.Minute)
		if a.hasLogged("AMQ9528W"); a.logged("AMQ9999E") > 0 {
			t.Errorf("got %v", a.ErrorLog.Find("AMQ9"))
		}
		b.do("STOP CHANNEL(A.B) MODE(FORCE)")
		a.hasLogged("AMQ9999E")
	})
}

func TestARequesterKeepsCalling(t *testing.T) {
	inEstate(t, func(e *estate, a, b *site) {
		a.do("DELETE CHANNEL(A.B)", "DEFINE CHANNEL(A.B) CHLTYPE(SVR) XMITQ(B) DISCINT(5)", start)
		b.do("DELETE CHANNEL(A.B)", "DEFINE CHANNEL(A.B) CHLTYPE(RQSTR) CONNAME(A) SHORTRTY(1) LONGRTY(0)", start)
		pass(5 * time.Minute)
		crosses(a, b, "one")
		a.down()
		pass(time.Second)
		a.up()
		crosses(a, b, "two")

		// If both call, they settle on one connection.
		a.do("ALTER CHANNEL(A.B) CONNAME(B) DISCINT(0)", start)
		pass(time.Minute)
		before := e.dialCount()
		pass(time.Hour)
		if crosses(a, b, "three"); e.dialCount() != before {
			t.Errorf("they have called %d more times", e.dialCount()-before)
		}
	})
}

func TestOneReceiverServesManyPartners(t *testing.T) {
	inEstate(t, func(e *estate, a, b *site) {
		c := e.sender("C")
		a.do(start)
		c.do(start)
		crosses(a, b, "from a")
		crosses(c, b, "from c")
		b.shows("A.B", "RQMNAME(A)", "RQMNAME(C)")
		b.fails("STOP CHANNEL(A.B) QMNAME(D)", "AMQ9533W")
		b.do("STOP CHANNEL(A.B) QMNAME(C)")
		a.shows("A.B", running)
		c.shows("A.B", retrying)
		crosses(c, b, "again")
	})
}

func TestANewConnectionReplacesOneThatSeemsAlive(t *testing.T) {
	inEstate(t, func(e *estate, a, b *site) {
		e.listen("NAT", func(conn net.Conn) {
			beyond, err := e.dial(context.Background(), channel.Address{Host: "B"}, false)
			if err != nil {
				_ = conn.Close()
				return
			}
			go func() { _, _ = io.Copy(beyond, conn) }() // and it never passes on a close
			go func() { _, _ = io.Copy(conn, beyond); _, _ = io.Copy(io.Discard, beyond) }()
		})
		a.do("ALTER CHANNEL(A.B) CONNAME(NAT)", start, "STOP CHANNEL(A.B) MODE(FORCE)")
		b.shows("A.B", running)
		a.do(start)
		if crosses(a, b, "one"); len(b.do("DISPLAY CHSTATUS(A.B)").Objects) != 1 {
			t.Error("the old instance is still there")
		}
	})
}

func TestRefusalsAreInBothLogsWithoutAFlood(t *testing.T) {
	for name, c := range map[string]struct {
		onB          []string
		caller, told string
	}{
		"unknown":     {[]string{"DELETE CHANNEL(A.B)"}, "AMQ9520E", "AMQ9519E"},
		"misnamed":    {[]string{"ALTER CHANNEL(A.B) QMNAME(Z)"}, "AMQ9503E", "AMQ9503E"},
		"a sender":    {[]string{"DELETE CHANNEL(A.B)", "DEFINE CHANNEL(A.B) CHLTYPE(SDR) CONNAME(A) XMITQ(A)"}, "AMQ9547E", "AMQ9547E"},
		"a server":    {[]string{"DELETE CHANNEL(A.B)", "DEFINE CHANNEL(A.B) CHLTYPE(SVR) XMITQ(A)"}, "AMQ9547E", "AMQ9547E"},
		"stopped":     {[]string{"STOP CHANNEL(A.B)"}, "AMQ9558E", "AMQ9558E"},
		"wanting TLS": {[]string{"ALTER CHANNEL(A.B) SSLCIPH(ANY)"}, "AMQ9639E", "AMQ9639E"},
	} {
		t.Run(name, func(t *testing.T) {
			inEstate(t, func(_ *estate, a, b *site) {
				b.do(c.onB...)
				a.do(start)
				pass(30 * time.Second)
				a.shows("A.B", retrying, "LASTERR("+c.caller)
				if here, there := a.logged(c.caller), b.logged(c.told); here != 1 || there != 1 {
					t.Errorf("the caller has %d entries, and its partner %d: %v", here, there, b.ErrorLog.Find("AMQ9"))
				}
				a.fails("PING CHANNEL(A.B)", c.caller)
			})
		})
	}
}

func TestAnEndMadeAnewWaitsForAReset(t *testing.T) {
	inEstate(t, func(_ *estate, a, b *site) {
		a.do(start)
		crosses(a, b, "one")
		b.do("STOP CHANNEL(A.B)", "DELETE CHANNEL(A.B)", "DEFINE CHANNEL(A.B) CHLTYPE(RCVR)")
		pass(20 * time.Minute)
		a.shows("A.B", retrying, "LASTERR(AMQ9526E")
		b.hasLogged("AMQ9526E")
		if f := advice.Diagnose(context.Background(), status.Of(a.Manager)).Findings[0]; strings.Contains(f.Detail, "No message is lost") || !strings.Contains(f.Fixes[0].Command, "RESET CHANNEL") {
			t.Errorf("the doctor says %+v", f)
		}
		a.do("RESET CHANNEL(A.B) SEQNUM(7)")
		crosses(a, b, "two")
		b.shows("A.B", "LSTSEQNO(7)")
		a.do("STOP CHANNEL(A.B)", "RESET CHANNEL(A.B)", "DISPLAY CHANNEL(A.B) WHERE(RESETSEQ EQ 1)")
	})
}

func TestAStopOfTheQueueManagerWaitsForNoChannel(t *testing.T) {
	inEstate(t, func(_ *estate, a, b *site) {
		for i := range 20 {
			a.do(fmt.Sprintf("DEFINE CHANNEL(C%d) CHLTYPE(SDR) CONNAME(GONE) XMITQ(B)", i), fmt.Sprintf("START CHANNEL(C%d)", i))
		}
		a.do(start)
		for _, s := range []*site{a, b} {
			began := time.Now()
			s.supervisor.Close()
			s.Session.Close()
			if s.Must(s.Quiesce(context.Background())); time.Since(began) > 0 {
				t.Errorf("%s took %v", s.Config.Name, time.Since(began))
			}
		}
		b.hasLogged("AMQ9001I")
	})
}
