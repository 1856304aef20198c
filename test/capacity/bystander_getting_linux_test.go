package capacity

import (
	"context"
	"net/http/httptest"
	"sync"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/metrics"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/model/selector"
	"github.com/keelq/keelq/internal/ops/status"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

// gettingScenes are the heavy operations of consumers, sweeps and monitoring.
var gettingScenes = []scene{
	{"Search", 40_000, deepSearch},
	{"Groups", 20_000, groupBacklog},
	{"Consumers", 1000, manyConsumers},
	{"Expiry", 10_000, expiringMessages},
	{"Watched", 5000, watchedQueues},
}

// searchTimeout ends a search that makes no progress.
const searchTimeout = 25 * time.Second

func with(f message.Fields) func(int) *message.Message {
	f.Body = payload[:100]
	return func(int) *message.Message { return enginetest.Build(f) }
}

func expiringIn(life time.Duration, persistence message.Persistence) func(int) *message.Message {
	return func(i int) *message.Message {
		m := smallMessage(i)
		m.Expiry, m.Persistence = time.Now().Add(life).UnixMilli(), persistence
		return m
	}
}

// receive uses a new consumer, as each of REST's gets does.
func (s *stage) receive(o engine.ConsumerOptions) *engine.Delivery {
	ctx, cancel := context.WithTimeout(s.Context(), searchTimeout)
	defer cancel()
	c := s.consumer("Q", o)
	defer c.Close()
	defer context.AfterFunc(ctx, c.Close)()
	d, _, err := c.Receive(ctx)
	s.Must(err)
	return d
}

func (s *stage) awaitDepth(depth int) {
	waitFor(s.TB, "messages to expire", func() bool { return s.Queue("Q").Depth == int64(depth) })
}

// deepSearch wants the last message, while another client releases the first ten times a second.
func deepSearch(s *stage, n int) {
	s.Fill("Q", n, smallMessage)
	s.Fill("Q", 1, with(message.Fields{Subject: "wanted", CorrelationID: "wanted"}))
	s.Checkpoint()
	ctx, stop := context.WithCancel(s.Context())
	var releaser sync.WaitGroup
	defer releaser.Wait()
	defer stop()
	releaser.Go(func() {
		for other := s.NewSession("releaser"); ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			if d, _, _ := enginetest.Next(other, "Q", engine.ConsumerOptions{}); d != nil {
				other.Return([]*engine.Delivery{d}, engine.Released)
			}
		}
	})
	find := func(o engine.ConsumerOptions) { s.Session.Return([]*engine.Delivery{s.receive(o)}, engine.Released) }
	for range repeats {
		s.measure("selector", func() {
			find(engine.ConsumerOptions{Selector: testkit.Must(selector.Parse("JMSType = 'wanted'"))})
		})
		s.measure("id", func() { find(engine.ConsumerOptions{CorrelationID: "wanted"}) })
		s.measure("browse", s.browse)
	}
}

func (s *stage) browse() {
	c := s.consumer("Q", engine.ConsumerOptions{Browse: true})
	defer c.Close()
	for {
		d, _, err := c.Next()
		if s.Must(err); d == nil {
			return
		}
	}
}

// groupBacklog gets messages of other groups from behind one whose consumer has stalled.
func groupBacklog(s *stage, n int) {
	s.Fill("Q", n, with(message.Fields{GroupID: "stalled"}))
	s.Checkpoint()
	_, _, err := s.consumer("Q", engine.ConsumerOptions{}).Next()
	s.Must(err)
	for range repeats {
		s.Fill("Q", few, func(i int) *message.Message { return with(message.Fields{GroupID: numbered("G", i)})(i) })
		s.measureAmong("get", func() {
			for range few {
				s.Must(enginetest.Ack(s.Session, s.receive(engine.ConsumerOptions{})))
			}
		})
	}
}

// awaitReplies opens consumers that each wait for an id of their own.
func (s *stage) awaitReplies(prefix string, n int) (consumers []*engine.Consumer) {
	for i := range n {
		c := s.consumer("Q", engine.ConsumerOptions{CorrelationID: numbered(prefix, i)})
		_, _, err := c.Next()
		s.Must(err)
		consumers = append(consumers, c)
	}
	return consumers
}

// manyConsumers ends with the loss of a connection that has ten deliveries for each of them.
func manyConsumers(s *stage, n int) {
	s.Define(object.QMgr, "", numbered("MAXHANDS=", 2*n))
	s.awaitReplies("waiting", n)
	for range repeats {
		s.measureAmong("come-and-go", func() {
			for _, c := range s.awaitReplies("visiting", few) {
				c.Close()
			}
		})
		s.measureAmong("put", func() { s.Fill("Q", 10*few, smallMessage) })
		s.Fill("Q", 10*(n-few), smallMessage)
		greedy := s.NewSession("greedy")
		_, _, err := enginetest.Consume(testkit.Must(greedy.OpenConsumer(s.Context(), "Q", engine.ConsumerOptions{})))
		s.Must(err)
		s.measure("lose", func() {
			greedy.Close()
			s.Checkpoint()
		})
		s.Must(enginetest.Ack(s.Session, s.lock("Q", 10*n)...))
	}
}

// trickle has messages expire one after another, so that each takes a sweep.
func (s *stage) trickle(staying int) {
	s.measureAmong("sweep", func() {
		for range few / 10 {
			s.Fill("Q", 1, expiringIn(5*time.Millisecond, message.NonPersistent))
			s.awaitDepth(staying)
		}
	})
}

func expiringMessages(s *stage, n int) {
	s.Fill("Q", n, expiringIn(time.Hour, message.NonPersistent)) // which stay in the tail
	s.trickle(n)
	for range repeats {
		s.measure("expire", func() {
			s.Fill("Q", n, expiringIn(200*time.Millisecond, message.Persistent))
			s.awaitDepth(n)
			s.Checkpoint()
		})
	}
}

// watchedQueues each have a message that expires much later.
func watchedQueues(s *stage, n int) {
	for i := range n {
		p := s.producer(numbered("Q", i))
		s.Must(p.Put(s.Context(), expiringIn(time.Hour, message.Persistent)(i), nil))
		p.Close()
	}
	s.Checkpoint()
	s.trickle(0)
	scraper, request := metrics.NewScraper(s.Manager, ""), httptest.NewRequest("GET", "/metrics", nil)
	request.Header.Set("Accept-Encoding", "gzip")
	for range repeats {
		s.measure("scrape", func() { scraper.Serve(httptest.NewRecorder(), request, status.Of(s.Manager), metrics.Full) })
	}
}
