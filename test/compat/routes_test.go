package compat

import (
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

// stream leaves one copy on a transmission queue, and in the log another that is dropped with its original.
func (c *client) stream() {
	for _, r := range []admin.DefineRequest{
		{Kind: object.QLocal, Name: "AUDIT.QM", Attrs: map[string]string{"USAGE": "XMITQ"}},
		{Kind: object.QRemote, Name: "AUDIT.REMOTE", Attrs: map[string]string{"RNAME": "COPIES", "RQMNAME": "AUDIT.QM"}},
		{Kind: object.QLocal, Name: "STREAMED", Attrs: map[string]string{"STREAMQ": "AUDIT.REMOTE", "STRMQOS": "MUSTDUP", "DUPWINDOW": "60"}},
	} {
		testkit.Must(admin.New(c.Manager).Define(c.Context(), r))
	}
	tx := c.session.Begin()
	for range 2 {
		testkit.Check(c.T, enginetest.PutIn(c.session, tx, "STREAMED", enginetest.Build(message.Fields{ID: "streamed", ReplyTo: "REPLIES"})))
	}
	c.commit(tx)
}

func (c *client) verifyStream() {
	consumer := testkit.Must(c.session.OpenConsumer(c.Context(), "AUDIT.QM", engine.ConsumerOptions{Browse: true}))
	_, m, err := consumer.Next()
	testkit.Check(c.T, err)
	if to, _ := m.Transmission(); to != (message.Transmission{Queue: "COPIES", QMgr: "AUDIT.QM"}) || m.ID() != "streamed" {
		c.Errorf("the copy %q has the header %+v", m.ID(), to)
	}
	if second, _, err := consumer.Next(); second != nil || err != nil {
		c.Errorf("the copy of the resend is there: %v", err)
	}
}
