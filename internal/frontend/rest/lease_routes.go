package rest

import (
	"cmp"
	"math"
	"net/http"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/ops/messaging"
)

func leaseRoutes() []Route {
	return []Route{
		{Method: "POST", Pattern: "/api/v1/queues/{name}/leases", parameters: chooseParameters + "wait lease limit format", serve: getLeases},
		{Method: "POST", Pattern: "/api/v1/leases/{id}/ack", serve: acknowledge},
		{Method: "POST", Pattern: "/api/v1/leases/{id}/release", parameters: "outcome", serve: release},
		{Method: "POST", Pattern: "/api/v1/leases/{id}/extend", parameters: "lease", serve: extend},
		{Method: "POST", Pattern: "/api/v1/batch", serve: runBatch},
	}
}

func (c *call) leasePeriod() time.Duration {
	return c.duration("lease", defaultLease, time.Millisecond, maxLease)
}

// leased is a message that is about to be handed out.
type leased struct {
	*lease
	message message.Message
}

func getLeases(c *call) error {
	source, raw := c.chosen(), c.choice("format", "json", "raw") == "raw"
	wait, period, limit := c.duration("wait", 0, 0, maxWait), c.leasePeriod(), int(c.number("limit", 1, 1, maxPage))
	if raw && limit > 1 {
		c.reject("format=raw gives one message; leave limit out")
	}
	if c.malformed != nil {
		return c.malformed
	}
	h, err := c.leases.hold(c.manager, c.client)
	if err != nil {
		return err
	}
	defer c.leases.letGo(h)
	got, err := c.collect(h, source, wait, period, limit)
	if len(got) == 0 {
		if err != nil || raw {
			return c.done(err)
		}
		return c.json(http.StatusOK, browsePage{Items: []delivered{}})
	}
	page := make([]*lease, len(got))
	for i, l := range got {
		page[i], l.page, l.expires = l.lease, page, got[len(got)-1].expires
	}
	send, err := c.leaseAnswer(got, raw)
	if err != nil {
		c.leases.giveBack(engine.Released, page...)
	} else {
		c.leases.keep(page...)
	}
	if err == nil && (c.ctx().Err() != nil || send() != nil) {
		// The client has gone, so others need not wait for the leases to expire.
		for _, l := range got {
			if list, err := c.leases.take(c.client.User, l.id); err == nil {
				c.leases.giveBack(engine.Released, list...)
			}
		}
	}
	return err
}

// collect waits only for the first message. An error after that ends the page; the
// next request will meet it again.
func (c *call) collect(h *holder, source messaging.Source, wait, period time.Duration, limit int) (got []leased, err error) {
	from, err := messaging.Client{Manager: c.manager, Session: h.session}.Open(c.ctx(), source, engine.ConsumerOptions{Apart: true})
	if err != nil {
		return nil, err
	}
	defer from.Close()
	d, m, err := c.receive(from, wait)
	for size := 0; d != nil; d, m, err = from.Take(c.ctx(), 0) {
		l, err := c.leases.grant(h, d, &m, period)
		if err != nil {
			h.session.Return([]*engine.Delivery{d}, engine.Released)
			return got, err
		}
		if got, size = append(got, leased{l, m}), size+len(m.Content); len(got) == limit || size > maxPageBytes {
			break
		}
	}
	return got, err
}

// leaseAnswer encodes the answer, and returns the function that sends it.
func (c *call) leaseAnswer(got []leased, raw bool) (send func() error, err error) {
	if l := got[0]; raw {
		answer, err := rawAnswerOf(&l.message, l.delivery.Backouts)
		answer.header["Keelq-Lease"] = l.id
		return func() error { return answer.send(c) }, err
	}
	var page browsePage
	for _, l := range got {
		item, err := describe(&l.message, l.delivery.Backouts, math.MaxInt)
		if err != nil {
			return nil, err
		}
		item.Lease, item.Expires = l.id, l.expires.UTC()
		page.Items = append(page.Items, item)
	}
	body, err := encode(page)
	return func() error { return c.send(http.StatusOK, "application/json", body) }, err
}

func (c *call) takeLease() (*lease, error) {
	if c.malformed != nil {
		return nil, c.malformed
	}
	list, err := c.leases.take(c.client.User, c.r.PathValue("id"))
	if err != nil {
		return nil, err
	}
	return list[0], nil
}

func acknowledge(c *call) error {
	l, err := c.takeLease()
	if err != nil {
		return err
	}
	err = messaging.Remove(l.holder.session, l.delivery)
	c.leases.end(l)
	return c.done(err)
}

func release(c *call) error {
	outcomes := map[string]engine.Outcome{"released": engine.Released, "failed": engine.Failed, "rejected": engine.Rejected}
	outcome := outcomes[cmp.Or(c.choice("outcome", "released", "failed", "rejected"), "released")]
	l, err := c.takeLease()
	if err == nil {
		c.leases.giveBack(outcome, l)
	}
	return c.done(err)
}

func extend(c *call) error {
	period := c.leasePeriod()
	l, err := c.takeLease()
	if err != nil {
		return err
	}
	expires := time.Now().Add(period)
	l.expires = expires
	c.leases.keep(l)
	return c.json(http.StatusOK, map[string]time.Time{"expires": expires.UTC()})
}
