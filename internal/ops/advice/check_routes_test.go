package advice

import (
	"testing"
	"time"
)

func TestRoutesThatLeadNowhereAreNamed(t *testing.T) {
	trial(t, nil, func(r *rig) {
		r.mqsc("DEFINE QREMOTE(REPLY.ALIAS) RNAME(REPLIES)")
		r.mqsc("DEFINE QREMOTE(FAR) RNAME(IN) RQMNAME(QM2)")
		r.finds("route", Warning, "Remote queue FAR")
		r.mqsc("ALTER QREMOTE(FAR) RQMNAME(ME)")
		r.mqsc("DEFINE QREMOTE(ME)")
		r.mqsc("DEFINE QLOCAL(IN) STREAMQ(COPIES) STRMQOS(MUSTDUP)")
		r.finds("route", Critical, "Puts to IN are refused", "COPIES")
		r.mqsc("ALTER QLOCAL(IN) STRMQOS(BESTEF)")
		r.put("IN", 2, 10)
		r.mqsc("DEFINE QLOCAL(COPIES)")
		r.finds("stream-copies", Warning, "queue IN", "2 since the start")
		time.Sleep(uncopiedFor + time.Second)
		r.healthy()
		r.mqsc("ALTER QMGR DEADQ(FAR)")
		r.mqsc("DEFINE QLOCAL(QM2) USAGE(XMITQ)")
		r.mqsc("ALTER QREMOTE(FAR) RQMNAME(QM2)")
		r.finds("route", Warning, "DEADQ")
	})
}
