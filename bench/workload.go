package main

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keelq/keelq/internal/cli/bench"
)

const (
	smallSize = 2 << 10
	largeSize = 1 << 20

	standardWorkloads = "put:1,put:16,put:64,round-trip:1,round-trip:16,round-trip:64,stream:2"
	largeWorkloads    = "large-flowing:8,large-queued:8"
	topicWorkloads    = "fan-out:100"
	jmsWorkloads      = "jms:1,jms:32"
)

// kind is a workload without its number of clients.
type kind struct {
	name    string
	pattern bench.Workload
	size    int
}

var (
	put          = kind{"put", bench.Put, smallSize}
	roundTrip    = kind{"round-trip", bench.RoundTrip, smallSize}
	requestReply = kind{"request-reply", bench.RequestReply, smallSize}
	stream       = kind{"stream", bench.Stream, smallSize}
	largeFlowing = kind{"large-flowing", bench.RoundTrip, largeSize}
	largeQueued  = kind{"large-queued", bench.Put, largeSize}
	fanOut       = kind{"fan-out", bench.FanOut, smallSize}
	jms          = kind{"jms", bench.RequestReply, smallSize} // run by jmsDriver

	kinds = []kind{put, roundTrip, requestReply, stream, largeFlowing, largeQueued, fanOut, jms}
)

type workload struct {
	kind
	clients   int
	perSecond int // 0 for full load
}

func (w workload) String() string {
	if w.perSecond > 0 {
		return fmt.Sprintf("%s:%d@%d", w.name, w.clients, w.perSecond)
	}
	return fmt.Sprintf("%s:%d", w.name, w.clients)
}

func (w workload) among(list string) bool { return slices.Contains(splitList(list), w.String()) }

func (w workload) plan(d time.Duration) bench.Plan {
	return bench.Plan{Workload: w.pattern, Clients: w.clients, Size: w.size, PerSecond: float64(w.perSecond), Duration: d}
}

var workloadSyntax = regexp.MustCompile(`^([a-z-]+):([1-9]\d{0,3})(?:@([1-9]\d{0,6}))?$`)

func parseWorkload(text string) (w workload, err error) {
	if match := workloadSyntax.FindStringSubmatch(text); match != nil {
		w.clients, _ = strconv.Atoi(match[2])
		w.perSecond, _ = strconv.Atoi(match[3]) // 0 if there is none
		if i := slices.IndexFunc(kinds, func(k kind) bool { return k.name == match[1] }); i >= 0 {
			w.kind = kinds[i]
		}
	}
	if w.name == "" || w.clients > bench.MaxClients || w.perSecond > 0 && w.kind != put {
		var names []string
		for _, k := range kinds {
			names = append(names, k.name)
		}
		return w, fmt.Errorf("%q is no workload; write one of %s, a colon, and from 1 to %d clients, or a fixed rate as in put:64@9000", text, strings.Join(names, ", "), bench.MaxClients)
	}
	return w, nil
}

func splitList(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' })
}
