package capacity

import (
	"fmt"
	"strconv"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

// puttingScenes are the heavy operations of producers and administrators.
var puttingScenes = []scene{
	{"Subscribers", 500, manySubscribers},
	{"Topics", 500, manyTopics},
	{"Queues", 5000, manyQueues},
	{"PutTransaction", 10_000, transactionOfPuts}, // both sizes are logged in pieces
	{"GetTransaction", 3000, transactionOfGets},   // both sizes stay below CheckpointRecords
	{"DeepQueue", 50_000, deepQueue},
	{"Connections", 1000, manyConnections},
}

const (
	// repeats is how often a scene measures what is quickly done.
	repeats = 3
	// few is how often it does something among n others.
	few = 300
)

func smallMessage(int) *message.Message { return newMessage(payload[:100], "") }

func numbered(prefix string, i int) string { return prefix + strconv.Itoa(i) }

func (s *stage) define(kind object.Kind, name string, attributes map[string]string) {
	_, err := admin.New(s.Manager).Define(s.Context(), admin.DefineRequest{Kind: kind, Name: name, Attrs: attributes})
	s.Must(err)
}

func (s *stage) delete(kind object.Kind, name string) {
	_, err := admin.New(s.Manager).Delete(s.Context(), admin.DeleteRequest{Kind: kind, Name: name, Purge: true})
	s.Must(err)
}

func manySubscribers(s *stage, n int) {
	for i := range n {
		s.define(object.Sub, numbered("S", i), map[string]string{"TOPICSTR": "news"})
	}
	publish := func(publications int) {
		s.Fill("topic://news", publications, smallMessage)
		s.Checkpoint()
	}
	s.measure("publish", func() {
		for range 5 {
			publish(9)
		}
	})
	// At the larger size these are more copies than CheckpointRecords. They take about three
	// checkpoints to the smaller size's one, and each writes a run for every subscription.
	s.measureUpTo(3*maxGrowth, "burst", func() { publish(45) })
	s.measureUpTo(3*maxGrowth, "stream", func() { publish(300) })
}

// manyTopics has a topic object and a subscription for each topic, so a publication matches one.
func manyTopics(s *stage, n int) {
	define := func(from, to int) {
		for i := from; i < to; i++ {
			s.define(object.Topic, numbered("T", i), map[string]string{"TOPICSTR": numbered("prices/", i), "PUB": "ENABLED"})
			s.define(object.Sub, numbered("S", i), map[string]string{"TOPICSTR": numbered("prices/", i) + "/#"})
		}
	}
	define(0, n-few)
	s.measureAmong("define", func() { define(n-few, n) })
	for range repeats {
		s.measureAmong("publish", func() {
			for i := range few {
				s.Fill(fmt.Sprintf("topic://prices/%d/bid", i), 1, smallMessage)
			}
		})
		s.measureAmong("subscribe", func() {
			for i := range few {
				c, err := s.Session.Subscribe(s.Context(), engine.Subscription{Topic: numbered("prices/", i)}, engine.ConsumerOptions{})
				s.Must(err)
				c.Close()
			}
		})
	}
}

func manyQueues(s *stage, n int) {
	a, all := admin.New(s.Manager), admin.Query{Name: "*"}
	define := func(from, to int) {
		for i := from; i < to; i++ {
			s.define(object.QLocal, numbered("Q", i), nil)
		}
	}
	define(0, n)
	for range repeats {
		for i := range n {
			p := s.producer(numbered("Q", i))
			s.Must(p.Put(s.Context(), smallMessage(i), nil))
			p.Close()
		}
		s.measure("checkpoint", s.Checkpoint)
		s.measure("display", func() {
			_, err := a.List([]object.Kind{object.QLocal}, all)
			s.Must(err)
		})
		s.measure("status", func() {
			_, err := a.Reports().QueueStatus(all)
			s.Must(err)
		})
	}
	for round := range repeats {
		s.measureAmong("define", func() { define(n+round*few, n+(round+1)*few) })
		s.measureAmong("alter", func() {
			for i := range few {
				_, err := a.Alter(s.Context(), admin.AlterRequest{Kind: object.QLocal, Name: numbered("Q", round*few+i), Attrs: map[string]string{"MAXDEPTH": "77"}})
				s.Must(err)
			}
		})
		s.measureAmong("delete", func() {
			for i := range few {
				s.delete(object.QLocal, numbered("Q", round*few+i))
			}
		})
	}
}

// transact measures work that is rolled back, and then the same work committed.
func (s *stage) transact(messages int, work func(*engine.Tx)) {
	s.Define(object.QMgr, "", numbered("MAXUMSGS=", messages))
	measure := func(operation string, end func(*engine.Tx)) {
		s.measure(operation, func() {
			tx := s.Session.Begin()
			work(tx)
			end(tx)
			s.Checkpoint() // or whether one falls within the measure would follow the size
		})
	}
	measure("rollback", (*engine.Tx).Rollback)
	measure("commit", func(tx *engine.Tx) { s.Must(enginetest.Commit(tx)) })
}

func transactionOfPuts(s *stage, n int) {
	p := s.producer("Q")
	for range repeats {
		s.transact(n, func(tx *engine.Tx) {
			for i := range n {
				s.Must(tx.Put(s.Context(), p, smallMessage(i)))
			}
		})
	}
}

func transactionOfGets(s *stage, n int) {
	for range repeats {
		s.Fill("Q", n, smallMessage)
		s.Checkpoint()
		s.transact(n, func(tx *engine.Tx) {
			for _, d := range s.lock("Q", n) {
				s.Must(tx.Ack(d, false))
			}
		})
	}
}

func deepQueue(s *stage, n int) {
	for range repeats {
		s.Fill("Q", n, smallMessage)
		s.measure("clear", func() {
			s.Must(s.Clear(s.Context(), "Q"))
			s.Checkpoint()
		})
		s.Fill("Q", n, smallMessage)
		s.measure("delete", func() {
			s.delete(object.QLocal, "Q")
			s.Checkpoint()
		})
	}
}

// visit connects n clients, each with a temporary queue and topic, and a consumer of both.
func (s *stage) visit(n int) (leave func()) {
	sessions := make([]*engine.Session, n)
	for i := range sessions {
		visitor, err := s.Connect(engine.Client{ClientID: message.NewID()})
		s.Must(err)
		queue, err := visitor.CreateTemporaryQueue()
		s.Must(err)
		_, err = visitor.OpenConsumer(s.Context(), queue, engine.ConsumerOptions{Name: "replies"})
		s.Must(err)
		topic, err := visitor.CreateTemporaryTopic()
		s.Must(err)
		_, err = visitor.Subscribe(s.Context(), engine.Subscription{Topic: topic}, engine.ConsumerOptions{})
		s.Must(err)
		sessions[i] = visitor
	}
	return func() {
		for _, visitor := range sessions {
			visitor.Close()
		}
	}
}

func manyConnections(s *stage, n int) {
	s.visit(n)
	for range repeats {
		s.measureAmong("come-and-go", func() { s.visit(few)() })
		s.measureAmong("alias", func() {
			for range few {
				s.Define(object.QAlias, "A", "TARGET=BYSTANDER")
			}
		})
		s.measure("display", func() { s.Connections() })
	}
}
