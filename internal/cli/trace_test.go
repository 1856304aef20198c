package cli

import (
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/ops/history"
)

func TestATraceNamesAChannelsPartner(t *testing.T) {
	var out strings.Builder
	printTrace(&out, &history.Trace{Events: []history.Event{
		{Event: "arrive", Place: history.Place{Queue: "EAST"}, Partner: "WEST"},
		{Event: "send", Place: history.Place{Queue: "EAST"}, Partner: "EAST"},
	}}, history.Query{MessageID: "m1"})
	for _, want := range []string{"EAST from queue manager WEST", "EAST to queue manager EAST"} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("it lacks %q:\n%s", want, &out)
		}
	}
}
