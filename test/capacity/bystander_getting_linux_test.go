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
	{"Expiry", 20_000, expiringMessages},
	{"Watched", 5000, watchedQueues},
}

// searchTimeout ends a search that makes no progress.
const searchTimeout = 25 * time.Second

func with(f message.Fields) func(int) *message.Message {
	f.Body = payload[:100]
	return func(int) *message.Message { return enginetest.Build(f) }
}

func expiringIn(life time.Duration) func(int) *message.Message {
	return func(i int) *message.Message {
		m := smallMessage(i)
		m.Expiry = time.Now().Add(life).UnixMilli()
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
	gets := n / 200
	for range repeats {
		s.Fill("Q", gets, func(i int) *message.Message { return with(message.Fields{GroupID: numbered("G", i)})(i) })
		s.measure("get", func() {
			for range gets {
				s.Must(enginetest.Ack(s.Session, s.receive(engine.ConsumerOptions{})))
			}
		})
	}
}

// manyConsumers wait on one queue, each for its own reply.
func manyConsumers(s *stage, n int) {
	s.Define(object.QMgr, "", numbered("MAXHANDS=", 2*n))
	consumers := make([]*engine.Consumer, n)
	for range repeats {
		s.measure("open", func() {
			for i := range consumers {
				consumers[i] = s.consumer("Q", engine.ConsumerOptions{CorrelationID: numbered("R", i)})
				_, _, err := consumers[i].Next()
				s.Must(err)
			}
		})
		s.measure("put", func() { s.Fill("Q", 10*n, smallMessage) })
		greedy := s.NewSession("greedy")
		_, _, err := enginetest.Consume(testkit.Must(greedy.OpenConsumer(s.Context(), "Q", engine.ConsumerOptions{})))
		s.Must(err)
		s.measure("lose", func() {
			greedy.Close()
			s.Checkpoint()
		})
		s.measure("close", func() {
			for _, c := range consumers {
				c.Close()
			}
		})
		s.Must(s.Clear(s.Context(), "Q"))
	}
}

// trickle has messages expire one after another, so that each takes a sweep.
func (s *stage) trickle(messages, staying int) {
	s.measure("sweep", func() {
		for range messages {
			s.Fill("Q", 1, expiringIn(5*time.Millisecond))
			s.awaitDepth(staying)
		}
	})
}

func expiringMessages(s *stage, n int) {
	s.Fill("Q", n, func(i int) *message.Message {
		m := expiringIn(time.Hour)(i)
		m.Persistence = message.NonPersistent // which stay in the tail
		return m
	})
	s.trickle(n/2000, n)
	for range repeats {
		s.measure("expire", func() {
			s.Fill("Q", n, expiringIn(200*time.Millisecond))
			s.awaitDepth(n)
			s.Checkpoint()
		})
	}
}

// watchedQueues each have a message that expires much later.
func watchedQueues(s *stage, n int) {
	for i := range n {
		p := s.producer(numbered("Q", i))
		s.Must(p.Put(s.Context(), expiringIn(time.Hour)(i), nil))
		p.Close()
	}
	s.Checkpoint()
	s.trickle(n/500, 0)
	scraper, request := metrics.NewScraper(s.Manager, ""), httptest.NewRequest("GET", "/metrics", nil)
	request.Header.Set("Accept-Encoding", "gzip")
	for range repeats {
		s.measure("scrape", func() { scraper.Serve(httptest.NewRecorder(), request, status.Of(s.Manager), metrics.Full) })
	}
}
