package daemon

import (
	"bufio"
	"cmp"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/keelq/keelq"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/testkit"
)

func (s *site) shows(command string, parts ...string) {
	s.t.Helper()
	text := s.mqsc(command).Text
	for _, part := range parts {
		if !strings.Contains(text, part) {
			s.t.Errorf("%s lacks %s:\n%s", command, part, text)
		}
	}
}

func (s *site) awaitInstances(channel string, want int) {
	s.t.Helper()
	testkit.Eventually(s.t, fmt.Sprintf("%s has %d instances", channel, want), func() bool {
		_, n := s.m.Channels().Gate.Summary(s.m.Object(object.Channel, channel))
		return n == want
	})
}

func (s *doorSite) mustDial(k knock) *keelq.QueueManager {
	qm := testkit.Must(s.dial(k))
	s.t.Cleanup(func() { _ = qm.Close() })
	return qm
}

func TestMaxInstIsExactAndFreedHoweverAConnectionEnds(t *testing.T) {
	s, app := door{users: []string{"ada"}, script: []string{svrconn("APP", "MAXINST(4)")}}.open(t), knock{channel: "APP", user: "ada", plain: true}
	admitted := make(chan *keelq.QueueManager, 24)
	var racers sync.WaitGroup
	for range cap(admitted) {
		racers.Go(func() {
			if qm, err := s.dial(app); err == nil {
				t.Cleanup(func() { _ = qm.Close() })
				admitted <- qm
			} else if !errors.Is(err, reason.ChannelNotAvailable) {
				t.Error(err)
			}
		})
	}
	if racers.Wait(); len(admitted) != 4 {
		t.Fatalf("%d were admitted", len(admitted))
	}
	s.awaitEntry("AMQ9489E user ada at 127.0.0.1 on channel APP")
	s.shows("DISPLAY CONN(*) WHERE(CHANNEL EQ APP) ALL", "USERID(ada)", "PROTOCOL(AMQP)")
	if n := strings.Count(s.mqsc("DISPLAY CHSTATUS(APP)").Text, "STATUS(RUNNING)"); n != 4 {
		t.Errorf("CHSTATUS shows %d", n)
	}

	testkit.Must(0, (<-admitted).Close())
	socket := testkit.Must(net.Dial("tcp", s.plainAddress)) // at once: the place is free when Close returns
	testkit.Must(amqp.NewConn(s.ctx, socket, &amqp.ConnOptions{HostName: "APP", SASLType: amqp.SASLTypePlain("ada", password)}))
	s.awaitInstances("APP", 4)
	testkit.Must(0, socket.Close())
	s.awaitInstances("APP", 3)
	s.mqsc(fmt.Sprintf("STOP CONN(%X)", s.m.Channels().Gate.Instances(s.m.Object(object.Channel, "APP"))[0].Connection))
	s.awaitInstances("APP", 2)
	s.mqsc("SET AUTHREC PRINCIPAL('ada') OBJTYPE(QMGR) AUTHRMV(CONNECT)")
	s.awaitInstances("APP", 0)
}

func TestMaxInstCCountsEachAddress(t *testing.T) {
	s := door{script: []string{svrconn("APP", "MAXINSTC(1)")}}.open(t)
	s.mustDial(knock{channel: "APP"})
	testkit.WantReason(t, errorOf(s.dial(knock{channel: "APP"})), reason.ChannelNotAvailable)
	s.awaitEntry("AMQ9490E MAXINSTC(1)")
	testkit.Must(s.m.Connect(engine.Client{Channel: "APP", Address: "127.0.0.2:1"}))
	s.mqsc("STOP CHANNEL(APP) CONNAME('127.0.0.2')")
	s.awaitInstances("APP", 1)
}

func TestOverHTTPAnInstanceIsARequestForMessagesOrTheLeasesOfOneClient(t *testing.T) {
	s := door{script: []string{defaultChannel("MAXINST(1)"), "DEFINE QLOCAL(Q)"}}.open(t)
	post := func(path string) ([]byte, error) { return s.request(knock{}, "POST", "/api/v1/"+path, "") }
	for range 10 {
		testkit.Must(post("queues/Q/messages"))
	}
	var page struct{ Items []struct{ Lease string } }
	testkit.Must(0, json.Unmarshal(testkit.Must(post("queues/Q/leases")), &page))
	first := page.Items[0].Lease
	testkit.Must(0, json.Unmarshal(testkit.Must(post("queues/Q/leases")), &page))
	testkit.WantError(t, errorOf(post("queues/Q/messages")), "503", "MAXINST(1)")
	if metrics := string(testkit.Must(s.request(knock{}, "GET", "/metrics", ""))); !strings.Contains(metrics, `ibmmq_channel_cur_inst{qmgr="QM1",channel="SYSTEM.DEF.AMQP",type="AMQP",connname="",rqmname=""} 1`) {
		t.Error("the metrics do not count the leases")
	}
	testkit.Must(post("leases/" + first + "/ack"))
	testkit.Must(post("leases/" + page.Items[0].Lease + "/release"))
	s.awaitInstances(object.DefaultClientChannel, 0)
}

func TestAMessageBeyondMaxMsgLIsNeitherPutNorLost(t *testing.T) {
	s := door{script: []string{defaultChannel("MAXMSGL(100)"), svrconn("WIDE", ""), "DEFINE QLOCAL(Q) BOTHRESH(1)"}}.open(t)
	narrow, wide, large := s.mustDial(knock{}), s.mustDial(knock{channel: "WIDE"}), &keelq.Message{Body: make([]byte, 101)}
	testkit.WantReason(t, narrow.Put(s.ctx, "Q", large), reason.DataLengthError)
	testkit.WantError(t, errorOf(s.request(knock{}, "POST", "/api/v1/queues/Q/messages", strings.Repeat("x", 101))), "413", "2010")
	testkit.Must(0, wide.Put(s.ctx, "Q", large))
	testkit.Must(0, narrow.Put(s.ctx, "Q", &keelq.Message{Body: make([]byte, 100)}))
	for range 2 {
		testkit.WantReason(t, errorOf(narrow.Get(s.ctx, "Q")), reason.DataLengthError)
		testkit.WantError(t, errorOf(s.request(knock{}, "POST", "/api/v1/queues/Q/leases", "")), "413", "stays on its queue")
		testkit.WantError(t, errorOf(s.request(knock{}, "GET", "/api/v1/queues/Q/messages", "")), "413")
	}
	if m := testkit.Must(wide.Get(s.ctx, "Q")); len(m.Body) != 101 || m.BackoutCount != 0 {
		t.Errorf("got %d bytes, backed out %d times", len(m.Body), m.BackoutCount)
	}
	testkit.Must(narrow.Get(s.ctx, "Q"))
	s.shows("DISPLAY CHSTATUS(WIDE) ALL", "MSGS(2)")
	testkit.Must(0, wide.Close())
	if metrics := string(testkit.Must(s.request(knock{}, "GET", "/metrics", ""))); !strings.Contains(metrics, `ibmmq_channel_messages{qmgr="QM1",channel="WIDE",type="SVRCONN",connname="",rqmname=""} 2`) {
		t.Error("the metrics do not count the messages of a connection that has ended")
	}
}

func TestMaxMsgLBoundsEveryPutAndWhatIsBuffered(t *testing.T) {
	s := door{script: []string{defaultChannel("MAXMSGL(100)"), "DEFINE QLOCAL(Q)", "DEFINE SUB(S) TOPICSTR('news') DEST(Q)"}}.open(t)
	qm, large := s.mustDial(knock{}), &keelq.Message{Body: make([]byte, 101)}
	testkit.WantReason(t, qm.Publish(s.ctx, "news", large), reason.DataLengthError)
	tx := testkit.Must(qm.Begin(s.ctx))
	testkit.WantError(t, cmp.Or(tx.Put(s.ctx, "Q", large), tx.Commit(s.ctx)), "too large for channel")
	batch := `{"puts":[{"queue":"Q","message":{"body":"m"}},{"topic":"news","message":{"body":"` + strings.Repeat("x", 101) + `"}}]}`
	testkit.WantReason(t, errorOf(s.request(knock{}, "POST", "/api/v1/batch", batch)), reason.DataLengthError)
	// Its size is not known, since it has not been kept.
	testkit.WantError(t, qm.Put(s.ctx, "Q", &keelq.Message{Body: make([]byte, 2<<20)}), "the message is too large for channel")

	socket := testkit.Must(tls.Dial("tcp", s.Process().HTTP, knock{}.tls()))
	defer socket.Close()
	testkit.Must(fmt.Fprint(socket, "POST /api/v1/queues/Q/messages HTTP/1.1\r\nHost: localhost\r\nKeelq-Csrf: x\r\nExpect: 100-continue\r\nContent-Length: 1000000\r\n\r\n"))
	if line := testkit.Must(bufio.NewReader(socket).ReadString('\n')); !strings.Contains(line, "413") {
		t.Errorf("before the body, the answer is %s", line)
	}
	s.shows("DISPLAY QLOCAL(Q)", "CURDEPTH(0)")
}

func TestLeasesAreSettledOnAChannelThatIsFullOrStopping(t *testing.T) {
	s := door{script: []string{defaultChannel("MAXINST(1)"), "DEFINE QLOCAL(Q)", "DEFINE QLOCAL(DONE)"}}.open(t)
	post := func(path, body string) ([]byte, error) { return s.request(knock{}, "POST", "/api/v1/"+path, body) }
	for range 4 {
		testkit.Must(post("queues/Q/messages", ""))
	}
	var page struct{ Items []struct{ Lease string } }
	testkit.Must(0, json.Unmarshal(testkit.Must(post("queues/Q/leases?limit=4", "")), &page))
	const puts = `{"puts":[{"queue":"DONE","message":{"body":"m"}}]`
	testkit.Check(t, errorOf(post("batch", puts+`,"acks":["`+page.Items[0].Lease+`"]}`)))

	s.shows("STOP CHANNEL(SYSTEM.DEF.AMQP)", "still STOPPING")
	testkit.WantReason(t, errorOf(post("queues/Q/leases", "")), reason.ChannelNotAvailable)
	testkit.WantReason(t, errorOf(post("batch", puts+"}")), reason.ChannelNotAvailable)
	testkit.Must(post("leases/"+page.Items[1].Lease+"/extend", ""))
	testkit.Must(post("leases/"+page.Items[1].Lease+"/ack", ""))
	testkit.Must(post("batch", puts+`,"acks":["`+page.Items[2].Lease+`"]}`))
	testkit.Must(post("leases/"+page.Items[3].Lease+"/release", ""))
	s.shows("DISPLAY CHSTATUS(SYSTEM.DEF.AMQP)", "STATUS(STOPPED)")
	s.shows("DISPLAY QLOCAL(Q)", "CURDEPTH(1)")
	s.shows("DISPLAY QLOCAL(DONE)", "CURDEPTH(2)")
}

func TestRemovingAUserNamedMQMMakesNoAdministrator(t *testing.T) {
	s := door{users: []string{"ada", "mqm"}, script: []string{"SET CHLAUTH(*) TYPE(USERMAP) CLNTUSER('ada') MCAUSER('mqm')"}}.open(t)
	session := testkit.Must(s.m.Connect(engine.Client{Channel: object.DefaultClientChannel}.LoggedIn(auth.Identity{User: "ada", Proof: auth.ByPassword})))
	testkit.Must(s.owner.Security().RemoveUser(s.ctx, "mqm"))
	testkit.WantReason(t, session.Err(), reason.NotAuthorized)
}

func TestStopLetsWorkFinishUnlessItIsForced(t *testing.T) {
	s, app := door{script: []string{svrconn("APP", ""), "DEFINE QLOCAL(Q)"}}.open(t), knock{channel: "APP"}
	begin := func() *keelq.Tx {
		tx := testkit.Must(s.mustDial(app).Begin(s.ctx))
		testkit.Must(tx.Get(s.ctx, "Q"))
		return tx
	}
	for range 2 {
		testkit.Must(0, s.mustDial(app).Put(s.ctx, "Q", &keelq.Message{}))
	}
	finishing, forced := begin(), begin()
	s.shows("STOP CHANNEL(APP)", "still STOPPING")
	s.awaitInstances("APP", 2)
	s.shows("DISPLAY CHSTATUS(APP)", "STATUS(STOPPING)")
	testkit.WantReason(t, errorOf(s.dial(app)), reason.ChannelNotAvailable)
	testkit.Must(0, finishing.Put(s.ctx, "DONE", &keelq.Message{}))
	testkit.Must(0, finishing.Commit(s.ctx))
	s.awaitInstances("APP", 1)
	s.mqsc("STOP CHANNEL(APP) MODE(FORCE)")
	if forced.Commit(s.ctx) == nil {
		t.Error("a transaction has outlived FORCE")
	}
	s.shows("DISPLAY CHSTATUS(APP)", "STATUS(STOPPED)")
	s.shows("DISPLAY QLOCAL(Q)", "CURDEPTH(1)")
	s.shows("DISPLAY QLOCAL(DONE)", "CURDEPTH(1)")
}

func TestStopEndsAWaitingRequestAndTheGoClientWaitsForStart(t *testing.T) {
	s := door{script: []string{"DEFINE QLOCAL(Q)"}}.open(t)
	qm, overHTTP, got := s.mustDial(knock{}), make(chan error), make(chan error)
	go func() { overHTTP <- errorOf(s.request(knock{}, "POST", "/api/v1/queues/Q/leases?wait=1m", "")) }()
	go func() { got <- errorOf(qm.Get(s.ctx, "Q", keelq.Wait(time.Minute))) }()
	s.awaitInstances(object.DefaultClientChannel, 2)
	s.shows("STOP CHANNEL(SYSTEM.DEF.AMQP)", "the console", "START CHANNEL('SYSTEM.DEF.AMQP')")
	testkit.WantError(t, <-overHTTP, "503", "2202")
	s.awaitEntry("KLQ0801E STOPPED")
	s.mqsc("START CHANNEL(SYSTEM.DEF.AMQP)")
	s.put(testkit.Must(s.m.Connect(engine.Client{Trusted: true})), "Q")
	testkit.Must(0, <-got)
}

func TestAnAssignedUserOwnsWhatItMakesAndEndsWithItsLogin(t *testing.T) {
	s := door{users: []string{"ada", "bob"}, script: withApp("SET CHLAUTH(*) TYPE(ADDRESSMAP) ADDRESS(*) MCAUSER('app')",
		"SET AUTHREC PRINCIPAL('app') PROFILE(SYSTEM.DEFAULT.MODEL.QUEUE) OBJTYPE(QUEUE) AUTHADD(GET)",
		"SET AUTHREC PRINCIPAL('app') PROFILE(SYSTEM.BASE.TOPIC) OBJTYPE(TOPIC) AUTHADD(SUB)")}.open(t)
	ada, bob := s.mustDial(knock{user: "ada"}), s.mustDial(knock{user: "bob"})
	testkit.Must(ada.CreateTemporaryQueue(s.ctx))
	testkit.Must(bob.Subscribe(s.ctx, "news", &keelq.SubscribeOptions{Durable: "S"}))
	s.shows("DISPLAY SUB(S)", "SUBUSER(app)")
	s.shows("DISPLAY CONN(*) WHERE(CLNTUSER EQ 'bob') ALL", "USERID(app)")
	testkit.Must(0, bob.Put(s.ctx, "APP.Q", &keelq.Message{}))
	testkit.Must(s.request(knock{user: "ada"}, "POST", "/api/v1/queues/APP.Q/leases", ""))
	s.awaitInstances(object.DefaultClientChannel, 3)

	testkit.Must(s.owner.Security().RemoveUser(s.ctx, "ada"))
	s.awaitInstances(object.DefaultClientChannel, 1)
	testkit.Must(bob.Get(s.ctx, "APP.Q"))
	s.mqsc("SET AUTHREC PRINCIPAL('app') OBJTYPE(QMGR) AUTHRMV(CONNECT)")
	s.awaitInstances(object.DefaultClientChannel, 0)
}

func TestOnlyKeelqsOwnClientInsistsOnItsChannel(t *testing.T) {
	s := door{script: []string{"DEFINE CHANNEL(PARTNER) CHLTYPE(RCVR)"}}.open(t)
	for _, name := range []string{"TYPO", "PARTNER", "line\nbreak"} {
		testkit.WantReason(t, errorOf(s.dial(knock{channel: name})), reason.UnknownChannel)
		conn, _, err := s.dialAMQP(knock{channel: name})
		testkit.Check(t, err)
		testkit.Must(s.newest(knock{}))
		s.shows("DISPLAY CONN(*) VHOST", "VHOST("+name[:4])
		testkit.Must(0, conn.Close())
	}
	s.awaitEntry(`AMQ9519E on channel "line\nbreak"`)
}

func TestAChannelsStateAndItsPortSurviveATakeover(t *testing.T) {
	g, address := newTrio(t), testkit.FreeAddress(t)
	a, _, _ := g.form(nil)
	_, port, _ := net.SplitHostPort(address)
	testkit.Eventually(t, "the group has its format level", func() bool { return a.m.Object(object.Channel, object.DefaultClientChannel) != nil })
	a.mqsc("STOP CHANNEL(SYSTEM.DEF.AMQP)", "DEFINE CHANNEL(OWN) CHLTYPE(AMQP) PORT("+port+")")
	a.shows("START CHANNEL(OWN)", "only this machine can reach it")
	b := g.handOver("b")
	testkit.WantReason(t, b.goClient(nil, nil), reason.ChannelNotAvailable)
	testkit.Eventually(t, "the port is open", func() bool { return len(b.network.Listeners()) == 1 })
	defer testkit.Must(keelq.Dial(b.ctx, "amqp://"+address, nil)).Close()
	b.awaitInstances("OWN", 1)
	if b.mqsc("STOP CHANNEL(OWN) STATUS(INACTIVE)"); len(b.network.Listeners()) != 1 {
		t.Error("its clients cannot connect again")
	}
	b.mqsc("STOP CHANNEL(OWN)")
	if b.awaitInstances("OWN", 0); len(b.network.Listeners()) != 0 {
		t.Error("the port stays open")
	}
}
