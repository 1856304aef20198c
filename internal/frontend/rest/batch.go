package rest

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/ops/messaging"
	"github.com/keelq/keelq/internal/ops/msgfile"
)

// batch is one transaction.
type batch struct {
	Puts []batchPut `json:"puts"`
	Acks []string   `json:"acks"`
}

type batchPut struct {
	messaging.Destination
	Message json.RawMessage `json:"message"`
	decoded message.Message
}

func runBatch(c *call) error {
	var b batch
	// Base64 and the properties make a message longer.
	if err := c.decode(&b, max(minBatchBody, (c.maxMessageLength()+message.MaxOverhead)*3/2)); err != nil {
		return err
	}
	ids, err := b.check()
	if err != nil {
		return err
	}
	acks, err := c.leases.take(c.client.User, b.Acks...)
	if err != nil {
		return err
	}
	tx, err := c.stage(b.Puts, acks)
	if err != nil {
		c.leases.keep(acks...)
		return err
	}
	for _, l := range acks {
		if err = tx.Ack(l.delivery, true); err != nil {
			break
		}
	}
	if err == nil {
		err = messaging.Commit(tx)
	}
	tx.Rollback()
	c.leases.giveBack(engine.Released, acks...) // those that the commit has not settled
	return c.result(struct {
		IDs        []string `json:"ids"`
		Duplicates int      `json:"duplicates,omitempty"`
	}{ids, tx.Duplicates()}, err)
}

// check decodes the messages, and returns their ids.
func (b *batch) check() ([]string, error) {
	if n := len(b.Puts) + len(b.Acks); n == 0 || n > maxBatch {
		return nil, badRequest("the batch has %d puts and acks; give it 1 to %d", n, maxBatch)
	}
	if len(slices.Compact(slices.Sorted(slices.Values(b.Acks)))) < len(b.Acks) {
		return nil, badRequest("acks names a lease twice; name each once")
	}
	ids := make([]string, len(b.Puts))
	for i := range b.Puts {
		p := &b.Puts[i]
		if (p.Queue == "") == (p.Topic == "") || p.Message == nil {
			return nil, badRequest(`puts[%d] is not complete; give it a "message", and either a "queue" or a "topic"`, i)
		}
		var err error
		if p.decoded, err = msgfile.DecodeJSON(p.Message); err != nil {
			return nil, badRequest("puts[%d]: %w", i, err)
		}
		p.decoded.PutTime = 0 // which is the queue manager's to say
		ids[i] = p.decoded.ID()
	}
	return ids, nil
}

// stage begins the transaction with its puts. They come before the acks, so that a
// refused put leaves every lease as it was.
func (c *call) stage(puts []batchPut, acks []*lease) (_ *engine.Tx, err error) {
	var session *engine.Session
	if len(acks) > 0 {
		if h := acks[0].holder; h.key.login != c.client.Login.User || !h.outside.Equal(c.client.Login.Outside) {
			err = c.checkMayPut(puts)
		}
		session = acks[0].holder.session
	} else {
		session, err = c.session()
	}
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(acks, func(l *lease) bool { return l.holder.session != session }) {
		return nil, refuse(http.StatusConflict, "these leases were taken from different hosts, or while the user had different groups, so one transaction cannot hold them; send separate batches")
	}
	tx := session.Begin()
	for i := range puts {
		id := message.IDKey(puts[i].decoded.ID())
		if j := slices.IndexFunc(acks, func(l *lease) bool { return l.messageID == id }); j >= 0 {
			puts[i].decoded.Receipt = acks[j].receipt
		}
		if err := c.stagePut(session, tx, &puts[i]); err != nil {
			tx.Rollback()
			return nil, fmt.Errorf("puts[%d] was refused, so nothing was done: %w", i, err)
		}
	}
	return tx, nil
}

// checkMayPut is for puts that will go through a session that an earlier login opened, perhaps with more rights.
func (c *call) checkMayPut(puts []batchPut) error {
	for i := range puts {
		own, err := c.session()
		if err != nil {
			return err
		}
		producer, err := messaging.Client{Manager: c.manager, Session: own}.Producer(c.ctx(), puts[i].Destination)
		if err != nil {
			return fmt.Errorf("puts[%d] was refused, so nothing was done: %w", i, err)
		}
		producer.Close()
	}
	return nil
}

func (c *call) stagePut(session *engine.Session, tx *engine.Tx, p *batchPut) error {
	producer, err := messaging.Client{Manager: c.manager, Session: session}.Producer(c.ctx(), p.Destination)
	if err != nil {
		return err
	}
	defer producer.Close()
	ctx, cancel := context.WithTimeout(c.ctx(), putTimeout)
	defer cancel()
	// The session may be shared by all the leases of a host, and have got what others resend.
	p.decoded.Receipt = cmp.Or(p.decoded.Receipt, c.leases.receipt(c.client, &p.decoded), message.Resent)
	return tx.Put(ctx, producer, &p.decoded)
}
