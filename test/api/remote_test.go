package api

import (
	"testing"

	"github.com/keelq/keelq"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/apitest"
)

func TestAMessageThatLeavesNamesItsReplyQueueManager(t *testing.T) {
	qm := apitest.Open(t, t.TempDir(), "DEFINE QLOCAL('EU/HQ') USAGE(XMITQ)")
	request := &keelq.Message{ReplyTo: "REPLIES"}
	if qmgr, queue := request.ReplyQueue(); qmgr != "" || queue != "REPLIES" {
		t.Errorf("before it leaves, replies go to %q on %q", queue, qmgr)
	}
	testkit.Check(t, qm.Put(t.Context(), keelq.QueueAt("EU/HQ", "ORDERS"), request))
	if qmgr, queue := testkit.Must(qm.Get(t.Context(), "EU/HQ")).ReplyQueue(); qmgr != "QM1" || queue != "REPLIES" {
		t.Errorf("replies go to %q on %q", queue, qmgr)
	}
}
