package engine_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

// grant sets the user's record to exactly these rights.
func (r *rig) grant(user string, t auth.Type, profile string, rights auth.Rights) {
	r.Helper()
	record := auth.Record{Type: t, Profile: profile, Entity: auth.Entity{Name: user}, Rights: rights}
	r.Must(r.Manager.Define(context.Background(), object.AuthRec, record.ObjectName(), func(*object.Def) (map[string]string, error) { return record.Attrs(), nil }))
}

// logIn also makes the rig's own session a trusted one.
func (r *rig) logIn(user string) *engine.Session {
	r.Helper()
	r.grant(user, auth.QMgr, auth.Self, auth.Connect)
	r.Define(object.User, user)
	s, err := r.Connect(engine.Client{User: user})
	r.Must(err)
	if !slices.ContainsFunc(r.Connections(), func(c engine.Connection) bool { return c.Trusted }) {
		r.Session, err = r.Connect(engine.Client{Trusted: true})
		r.Must(err)
	}
	return s
}

func TestEachWayInNeedsItsRightForAsLongAsItIsOpen(t *testing.T) {
	ctx := t.Context()
	type opener func(*engine.Session) (use func() error, err error)
	producer := func(p *engine.Producer, err error) (func() error, error) {
		return func() error { return enginetest.Send(p, enginetest.Text("m")) }, err
	}
	consumer := func(c *engine.Consumer, err error) (func() error, error) {
		return func() error { _, _, err := c.Next(); return err }, err
	}
	put := func(name string) opener {
		return func(s *engine.Session) (func() error, error) { return producer(s.OpenProducer(ctx, name)) }
	}
	get := func(name string, o engine.ConsumerOptions) opener {
		return func(s *engine.Session) (func() error, error) { return consumer(s.OpenConsumer(ctx, name, o)) }
	}
	subscribe := func(want engine.Subscription) opener {
		return func(s *engine.Session) (func() error, error) {
			return consumer(s.Subscribe(ctx, want, engine.ConsumerOptions{}))
		}
	}
	type need struct {
		auth.Type
		profile string
		right   auth.Rights
	}
	for name, c := range map[string]struct {
		open  opener
		needs []need
	}{
		"put":            {put("Q"), []need{{auth.Queue, "Q", auth.Put}}},
		"get":            {get("Q", engine.ConsumerOptions{}), []need{{auth.Queue, "Q", auth.Get}}},
		"browse":         {get("Q", engine.ConsumerOptions{Browse: true}), []need{{auth.Queue, "Q", auth.Browse}}},
		"put by alias":   {put("ALIAS"), []need{{auth.Queue, "ALIAS", auth.Put}}},
		"get by alias":   {get("ALIAS", engine.ConsumerOptions{}), []need{{auth.Queue, "ALIAS", auth.Get}}},
		"model":          {get(object.DefaultModelQueue, engine.ConsumerOptions{FromModel: true}), []need{{auth.Queue, object.DefaultModelQueue, auth.Get}}},
		"lasting model":  {get("PERM", engine.ConsumerOptions{FromModel: true}), []need{{auth.Queue, "PERM", auth.Get}}},
		"alias of topic": {put("TO.NEWS"), []need{{auth.Queue, "TO.NEWS", auth.Put}, {auth.Topic, "NEWS", auth.Publish}}},
		"publish": {
			func(s *engine.Session) (func() error, error) { return producer(s.OpenPublisher("news/uk")) },
			[]need{{auth.Topic, "NEWS", auth.Publish}},
		},
		"put in a transaction": {func(s *engine.Session) (func() error, error) {
			p, err := s.OpenProducer(ctx, "Q")
			return func() error { return s.Begin().Put(ctx, p, enginetest.Text("m")) }, err
		}, []need{{auth.Queue, "Q", auth.Put}}},
		"subscribe":           {subscribe(engine.Subscription{Topic: "news/+/x"}), []need{{auth.Topic, "NEWS", auth.Subscribe}}},
		"subscribe durably":   {subscribe(engine.Subscription{Topic: "news", Name: "new", Durable: true}), []need{{auth.Topic, "NEWS", auth.Subscribe}}},
		"wildcard from above": {subscribe(engine.Subscription{Topic: "+/uk"}), []need{{auth.Topic, object.BaseTopic, auth.Subscribe}}},
		"another's subscription": {
			subscribe(engine.Subscription{Topic: "news", Name: "bobs", Durable: true}), []need{{auth.Topic, "NEWS", auth.Subscribe}, {auth.Topic, "NEWS", auth.Resume}},
		},
		"its own fixed subscription": {subscribe(engine.Subscription{Topic: "news", Name: "adas", Durable: true}), []need{{auth.Topic, "NEWS", auth.Subscribe}}},
		"subscription with a queue": {
			subscribe(engine.Subscription{Topic: "news", Name: "toQ", Durable: true}), []need{{auth.Topic, "NEWS", auth.Subscribe}, {auth.Queue, "Q", auth.Get}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.Define(object.QLocal, "Q")
			r.Define(object.QAlias, "ALIAS", "TARGET=Q")
			r.Define(object.QModel, "PERM", "DEFTYPE=PERMDYN")
			r.Define(object.Topic, "NEWS", "TOPICSTR=news")
			r.Define(object.QAlias, "TO.NEWS", "TARGET=NEWS", "TARGTYPE=TOPIC")
			r.Define(object.Sub, "bobs", "TOPICSTR=news", "SUBUSER=bob")
			r.Define(object.Sub, "adas", "TOPICSTR=news", "SUBUSER=ada", "VARUSER=FIXED")
			r.Define(object.Sub, "toQ", "TOPICSTR=news", "DEST=Q")
			s := r.logIn("ada")
			// She has every right on the other queues, and on these objects all but one.
			all, _ := auth.ParseRights([]string{"ALL", "CRT"})
			r.grant("ada", auth.Queue, "**", all)
			allow := func() {
				for _, n := range c.needs {
					r.grant("ada", n.Type, n.profile, all)
				}
			}
			for _, n := range c.needs {
				allow()
				r.grant("ada", n.Type, n.profile, all&^n.right)
				_, err := c.open(s)
				r.WantReason(err, reason.NotAuthorized)
				if fix := (auth.Record{Type: n.Type, Profile: n.profile, Entity: auth.Entity{Name: "ada"}, Rights: n.right}).Command(); !strings.Contains(err.Error(), fix) {
					t.Errorf("%v does not give %s", err, fix)
				}
			}
			allow()
			use, err := c.open(s)
			r.Must(err)
			for _, n := range c.needs {
				r.Must(use())
				r.grant("ada", n.Type, n.profile, all&^n.right)
				r.WantReason(use(), reason.NotAuthorized)
				allow()
			}
		})
	}
}

func TestMakingAQueueOnFirstUseNeedsCreate(t *testing.T) {
	r := newRig(t)
	s := r.logIn("ada")
	for _, rights := range []auth.Rights{auth.Put, auth.Create} {
		r.grant("ada", auth.Queue, "NEW", rights)
		if r.WantReason(enginetest.Put(s, "NEW", enginetest.Text("m")), reason.NotAuthorized); r.Object(object.QLocal, "NEW") != nil {
			t.Fatalf("%v alone made the queue", rights)
		}
	}
	r.grant("ada", auth.Queue, "NEW", auth.Put|auth.Create)
	r.Must(enginetest.Put(s, "NEW", enginetest.Text("m")))
}

func TestTemporaryQueuesTakeAnyonesReplies(t *testing.T) {
	r := newRig(t)
	ada, bob := r.logIn("ada"), r.logIn("bob")
	_, err := ada.CreateTemporaryQueue()
	r.WantReason(err, reason.NotAuthorized)
	r.grant("ada", auth.Queue, object.DefaultModelQueue, auth.Get)
	name, err := ada.CreateTemporaryQueue()
	r.Must(err)
	r.Must(enginetest.Put(bob, name, enginetest.Text("reply")))
	for _, o := range []engine.ConsumerOptions{{}, {Browse: true}} {
		_, _, err = enginetest.Next(bob, name, o)
		r.WantReason(err, reason.NotAuthorized)
	}
	r.take(ada, name, "reply")
}

func TestAFixedSubscriptionIsNotResumedByAnotherUser(t *testing.T) {
	r := newRig(t)
	bob := r.logIn("bob")
	r.grant("bob", auth.Topic, "**", auth.Subscribe|auth.Resume)
	r.Define(object.Sub, "any", "TOPICSTR=a", "SUBUSER=ada")
	r.Define(object.Sub, "fixed", "TOPICSTR=a", "SUBUSER=ada", "VARUSER=FIXED")
	_, err := bob.Subscribe(t.Context(), engine.Subscription{Topic: "a", Name: "any", Durable: true}, engine.ConsumerOptions{})
	r.Must(err)
	_, err = bob.Subscribe(t.Context(), engine.Subscription{Topic: "a", Name: "fixed", Durable: true}, engine.ConsumerOptions{})
	r.WantReason(err, reason.NotAuthorized)
}

func TestAnotherUsersSubscriptionCannotBeReplacedOrDeleted(t *testing.T) {
	r := newRig(t)
	ada, bob := r.logIn("ada"), r.logIn("bob")
	r.grant("ada", auth.Topic, "**", auth.Subscribe)
	r.grant("bob", auth.Topic, "**", auth.Subscribe)
	c, err := ada.Subscribe(t.Context(), engine.Subscription{Topic: "a", Name: "s", Durable: true}, engine.ConsumerOptions{})
	r.Must(err)
	c.Close()
	_, err = bob.Subscribe(t.Context(), engine.Subscription{Topic: "b", Name: "s", Durable: true}, engine.ConsumerOptions{})
	r.WantReason(err, reason.NotAuthorized)
	r.WantReason(bob.Unsubscribe(t.Context(), "", "s"), reason.NotAuthorized)
	r.Must(ada.Unsubscribe(t.Context(), "", "s"))
}

func TestRevokingReachesThoseWhoWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.Define(object.QLocal, "Q")
		r.Define(object.QLocal, "FULL", "MAXDEPTH=0", "FULLWAIT=60000")
		s := r.logIn("ada")
		r.grant("ada", auth.Queue, "**", auth.Get|auth.Put)
		c, err := s.OpenConsumer(t.Context(), "Q", engine.ConsumerOptions{})
		r.Must(err)
		ended := make(chan error)
		go func() { _, _, err := c.Receive(t.Context()); ended <- err }()
		go func() { ended <- enginetest.Put(s, "FULL", enginetest.Text("m")) }()
		synctest.Wait()
		started := time.Now()
		r.grant("ada", auth.Queue, "**", 0)
		r.WantReason(<-ended, reason.NotAuthorized)
		r.WantReason(<-ended, reason.NotAuthorized)
		if synctest.Wait(); time.Since(started) > time.Second || len(r.ErrorLog.Find("AMQ8077W")) != 3 { // with the rig's anonymous session
			t.Errorf("after %v: %v", time.Since(started), r.ErrorLog.Find("AMQ8077W"))
		}
	})
}

func TestConnectionsEndWithTheRightToConnect(t *testing.T) {
	r := newRig(t)
	anonymous := r.Session
	unproved, err := r.Connect(engine.Client{User: "ada"})
	r.Must(err)
	ada, bob := r.logIn("ada"), r.logIn("bob")
	r.WantReason(anonymous.Err(), reason.NotAuthorized)
	r.WantReason(unproved.Err(), reason.NotAuthorized)
	for _, client := range []engine.Client{{}, {User: "eve"}, {User: "ada", Claimed: true}} {
		_, err := r.Connect(client)
		r.WantReason(err, reason.NotAuthorized)
	}

	r.Put("Q", "held")
	r.grant("bob", auth.Queue, "Q", auth.Get)
	r.take(bob, "Q", "held")
	r.grant("bob", auth.QMgr, auth.Self, 0)
	r.WantReason(bob.Err(), reason.NotAuthorized)
	r.Holds("Q", "held")

	r.Must(r.Delete(t.Context(), object.User, "bob", false))
	r.Must(ada.Err())
	r.Must(r.Delete(t.Context(), object.User, "ada", false))
	r.WantReason(ada.Err(), reason.NotAuthorized)
	r.Must(r.Session.Err())
	_, err = r.Connect(engine.Client{Address: "192.0.2.1:1"})
	r.WantReason(err, reason.NotAuthorized)
}

// BenchmarkRights takes turns between a trusted session and a user among a
// thousand records, on the cheapest work there is: non-persistent messages in memory.
func BenchmarkRights(b *testing.B) {
	r := newRig(b)
	r.Define(object.QLocal, "APP.Q")
	sessions := [2]*engine.Session{1: r.logIn("ada")}
	sessions[0] = r.Session
	r.grant("ada", auth.Queue, "APP.**", auth.Put|auth.Get)
	for i := range 1000 {
		r.grant(fmt.Sprint("user", i%100), auth.Queue, fmt.Sprintf("APP%d.**", i), auth.Put)
	}
	msg := enginetest.Text("m", volatile)
	// Only opening looks at the records.
	for _, perOpening := range []int{100, 1} {
		b.Run(fmt.Sprint(perOpening, "-per-opening"), func(b *testing.B) {
			var spent [2][]time.Duration
			for turn := 0; b.Loop(); turn++ {
				for _, i := range [...]int{turn % 2, 1 - turn%2} {
					started := time.Now()
					putAndGet(b, sessions[i], msg, perOpening)
					spent[i] = append(spent[i], time.Since(started))
				}
			}
			median := func(all []time.Duration) float64 { slices.Sort(all); return float64(all[len(all)/2]) }
			b.ReportMetric(median(spent[1])/median(spent[0]), "x-trusted")
			b.ReportMetric(median(spent[1])-median(spent[0]), "extra-ns")
		})
	}
}

func putAndGet(b *testing.B, s *engine.Session, msg *message.Message, n int) {
	p, putErr := s.OpenProducer(b.Context(), "APP.Q")
	c, err := s.OpenConsumer(b.Context(), "APP.Q", engine.ConsumerOptions{})
	if putErr != nil || err != nil {
		b.Fatal(putErr, err)
	}
	defer p.Close()
	defer c.Close()
	for range n {
		putErr := p.Put(b.Context(), msg, nil)
		d, _, err := c.Next()
		if d == nil {
			b.Fatal(putErr, err)
		}
		s.Ack([]*engine.Delivery{d}, nil)
	}
}
