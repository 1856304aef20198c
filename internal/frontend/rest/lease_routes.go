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

func (c *call) leasePeriod() time.Duration {
	return c.duration("lease", defaultLease, time.Millisecond, maxLease)
}

// leased is a message that is about to be handed out.
type leased struct {
	*lease
	message message.Message
}

func getLeases(c *call) error {
	source, raw := c.chosen(), c.query.Get("format") == "raw"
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
	a, err := leaseResponse(got, raw)
	if err != nil {
		c.leases.giveBack(engine.Released, page...)
		return err
	}
	c.leases.keep(page...)
	if c.ctx().Err() != nil || c.send(http.StatusOK, a) != nil {
		// The client has gone, so others need not wait for the leases to expire.
		for _, l := range got {
			if list, err := c.leases.take(c.client.User, l.id); err == nil {
				c.leases.giveBack(engine.Released, list...)
			}
		}
	}
	return nil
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

func leaseResponse(got []leased, raw bool) (response, error) {
	if l := got[0]; raw {
		a, err := rawResponse(&l.message, l.delivery.Backouts)
		a.header.Set("Keelq-Lease", l.id)
		return a, err
	}
	var page browsePage
	for _, l := range got {
		item, err := describe(&l.message, l.delivery, math.MaxInt)
		if err != nil {
			return response{}, err
		}
		item.Lease, item.Expires = l.id, l.expires.UTC()
		page.Items = append(page.Items, item)
	}
	return jsonResponse(page)
}

// withLease takes the lease in the path for serve, which must keep or end it.
func withLease(serve func(*call, *lease) error) func(*call) error {
	return func(c *call) error {
		list, err := c.leases.take(c.client.User, c.r.PathValue("id"))
		if err != nil {
			return err
		}
		return serve(c, list[0])
	}
}

func acknowledge(c *call, l *lease) error {
	err := messaging.Remove(l.holder.session, l.delivery)
	c.leases.end(l)
	return c.done(err)
}

func release(c *call, l *lease) error {
	outcomes := map[string]engine.Outcome{"released": engine.Released, "failed": engine.Failed, "rejected": engine.Rejected}
	l.holder.session.Explain([]*engine.Delivery{l.delivery}, c.query.Get("words"))
	c.leases.giveBack(outcomes[cmp.Or(c.query.Get("outcome"), "released")], l)
	return c.done(nil)
}

func extend(c *call) error {
	period := c.leasePeriod()
	if c.malformed != nil {
		return c.malformed
	}
	return withLease(func(c *call, l *lease) error {
		expires := time.Now().Add(period)
		l.expires = expires
		c.leases.keep(l)
		return c.json(http.StatusOK, map[string]time.Time{"expires": expires.UTC()})
	})(c)
}
