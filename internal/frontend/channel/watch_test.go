package channel

import (
	"context"
	"fmt"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/frontend/metrics"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/advice"
	"github.com/keelq/keelq/internal/ops/status"
)

func scrape(s *site, view status.View) string {
	w := httptest.NewRecorder()
	metrics.NewScraper(s.Manager, "test").Serve(w, httptest.NewRequest("GET", "/metrics", nil), view, metrics.Full)
	return w.Body.String()
}

// finds wants the doctor to find just that, the status to have that many problems, and a scrape to have those series.
func (s *site) finds(check string, problems int, series ...string) {
	s.Helper()
	view, checks := status.Of(s.Manager), []string{}
	for _, f := range advice.Diagnose(context.Background(), view).Findings {
		checks = append(checks, f.Check)
	}
	if got := view.Report().Problems; !slices.Equal(checks, strings.Fields(check)) || len(got) != problems {
		s.Fatalf("the doctor finds %q, and the status has %q", checks, got)
	}
	page := scrape(s, view)
	for _, want := range series {
		if !strings.Contains(page, "\n"+want+"\n") {
			s.Fatalf("there is no %s in\n%s", want, page)
		}
	}
}

func TestTheDoctorStatusAndMetricsKnowChannels(t *testing.T) {
	inEstate(t, func(_ *estate, a, b *site) {
		const atRest, connected = `{qmgr="A",channel="A.B",type="SENDER",connname="B",rqmname=""}`, `{qmgr="A",channel="A.B",type="SENDER",connname="B(1414)",rqmname="B"}`
		a.finds("", 0, "ibmmq_channel_status"+atRest+" 0")
		a.Put("TO.B", "one")
		a.finds("transmission-queue", 1, `keelq_queue_unserved_messages{qmgr="A",queue="B"} 1`)
		a.do("STOP CHANNEL(A.B)")
		a.finds("channel", 1, "ibmmq_channel_status"+atRest+" 6", "keelq_channel_waiting_messages"+atRest+" 1")
		b.do("STOP CHANNEL(A.B)")
		a.do(start)
		a.finds("channel", 1, "ibmmq_channel_status"+atRest+" 5")

		blind := status.For(a.Manager, func(d *object.Def) bool { return d.Kind != object.Channel })
		findings := advice.Diagnose(context.Background(), blind).Findings
		if len(findings) != 1 || strings.Contains(fmt.Sprint(findings, blind.Report().Problems, scrape(a, blind)), "A.B") {
			t.Errorf("somebody who may not display the channel is told %v", findings)
		}

		b.do(start)
		a.do(start)
		a.finds("", 0, "ibmmq_channel_status_squash"+connected+" 2", "ibmmq_channel_messages"+connected+" 1")
		if r := status.Of(a.Manager).Report(); r.Connections-r.ChannelConnections != 1 {
			t.Errorf("of %d connections, %d are those of channels", r.Connections, r.ChannelConnections)
		}
		a.do("ALTER QMGR DEADQ(GONE)", "DEFINE QLOCAL(Q) BOQNAME(GONE.TOO)")
		a.finds("missing-queue missing-queue", 2, `keelq_missing_queues{qmgr="A"} 2`)
		b.do("DEFINE QREMOTE(LOST) RNAME(Q) RQMNAME(Z)", "DEFINE QREMOTE(Y) RQMNAME(X)", "DEFINE QREMOTE(ME) RQMNAME(B)", "DEFINE QREMOTE(REPLIES) RNAME(IN) RQMNAME(ME)")
		b.finds("route route", 0)
	})
}
