package channel

import (
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/frontend/metrics"
	"github.com/keelq/keelq/internal/ops/status"
)

func TestAChannelsMetricsAppearOnceTheyAreMeasured(t *testing.T) {
	inEstate(t, func(_ *estate, a, b *site) {
		has := func(s *site, name string) bool {
			page := httptest.NewRecorder()
			metrics.NewScraper(s.Manager, "").Serve(page, httptest.NewRequest("GET", "/metrics", nil), status.Of(s.Manager), metrics.None)
			return strings.Contains(page.Body.String(), "\nibmmq_channel_"+name+"{")
		}
		for _, name := range []string{"nettime_short", "batchsz_long", "xmitq_time_short", "buffers_sent"} {
			if has(a, name) {
				t.Errorf("%s was made up", name)
			}
		}
		a.do("ALTER QLOCAL(B) MONQ(HIGH)")
		a.Put("TO.B", "1", "2", "3")
		pass(2 * time.Second)
		a.do("START CHANNEL(A.B)")
		pass(time.Second)
		sender, receiver := status.Of(a.Manager).Channels()[0], status.Of(b.Manager).Channels()[0]
		if sender.BatchSizes.Short() != 3 || receiver.BatchSizes.Long() != 3 || sender.QueueTime.Short < 2e6 || sender.FramesSent < 4 || receiver.FramesReceived < 4 {
			t.Errorf("the sender has %+v, and the receiver %+v", sender.ChannelDetail, receiver.ChannelDetail)
		}
		if !has(a, "xmitq_time_long") || !has(b, "batchsz_short") || !has(b, "buffers_rcvd") {
			t.Error("a figure is not served")
		}
	})
}
