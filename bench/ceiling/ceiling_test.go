package ceiling

import (
	"net/url"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/cli/bench"
	"github.com/keelq/keelq/internal/testkit"
)

func TestEveryMessageArrives(t *testing.T) {
	listener := testkit.Listen(t)
	defer listener.Close()
	go func() { _ = Serve(listener) }()
	broker, err := bench.DialAMQP(t.Context(), &url.URL{Scheme: "amqp", Host: listener.Addr().String()})
	testkit.Check(t, err)
	for _, workload := range []bench.Workload{bench.Put, bench.RoundTrip, bench.Stream} {
		// The first takes more than one grant of credit, and the second several frames.
		for size, messages := range map[int]uint64{100: 2 * bench.StreamWindow, 2 * maxFrameSize: 3} {
			r, err := bench.Run(t.Context(), broker, bench.NewQueues(), bench.Plan{Workload: workload, Clients: 2, Size: size, Duration: time.Hour, Messages: messages})
			if err != nil || r.Verified != 2*messages {
				t.Errorf("%s with %d bytes: verified %d with error %v, want %d", workload, size, r.Verified, err, 2*messages)
			}
		}
	}
}
