package engine

import (
	"encoding/json"
	"time"

	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/record"
)

const performanceEventQueue = "SYSTEM.ADMIN.PERFM.EVENT"

// depthEvents are a queue's attributes for them.
type depthEvents struct {
	onHigh, onLow, onFull bool
	high, low             int64 // per cent of MAXDEPTH
}

func readDepthEvents(d *object.Def) depthEvents {
	return depthEvents{
		onHigh: d.Text("QDPHIEV") == "ENABLED", onLow: d.Text("QDPLOEV") == "ENABLED", onFull: d.Text("QDPMAXEV") == "ENABLED",
		high: d.Int("QDEPTHHI"), low: d.Int("QDEPTHLO"),
	}
}

// pressure makes each event come once: a high or full event is followed by a low
// one, and only that lets them come again.
type pressure struct {
	saidHigh, saidFull, aboveLow bool
}

func (m *Manager) checkDepth(q *queue) {
	if !m.limits.depthEvents {
		return
	}
	e, p := &q.events, &q.pressure
	if q.Depth*100 <= e.low*q.maxDepth {
		say := p.saidHigh || p.saidFull || p.aboveLow && e.onLow
		if *p = (pressure{}); say {
			m.depthEvent(q, "Queue Depth Low", 2225)
		}
		return
	}
	p.aboveLow = true
	if e.onHigh && !p.saidHigh && q.Depth*100 >= e.high*q.maxDepth {
		p.saidHigh = true
		m.depthEvent(q, "Queue Depth High", 2224)
	}
}

func (m *Manager) foundFull(q *queue) {
	if m.limits.depthEvents && q.events.onFull && !q.pressure.saidFull {
		q.pressure.saidFull = true
		m.depthEvent(q, "Queue Full", 2053)
	}
}

func (m *Manager) depthEvent(q *queue, name string, code int) {
	if q.def.Name != performanceEventQueue {
		m.putEvent(performanceEventQueue, eventCode{"Perfm Event", 45}, eventCode{name, code},
			map[string]any{"baseObjectName": q.def.Name, "currentQueueDepth": q.Depth, "msgEnqCount": q.puts, "msgDeqCount": q.gets})
	}
}

type eventCode struct {
	Name  string `json:"name"`
	Value int    `json:"value"`
}

// putEvent puts an event as JSON, in the shape that IBM's amqsevt prints. Work
// never waits for an event: if its queue cannot take it now, it is counted as lost.
func (m *Manager) putEvent(queueName string, kind, why eventCode, data map[string]any) bool {
	now := time.Now()
	data["queueMgrName"] = m.cfg.Name
	body, _ := json.Marshal(map[string]any{ // nothing here can fail to encode
		"eventSource":   map[string]string{"objectName": queueName, "objectType": "Queue", "queueMgr": m.cfg.Name},
		"eventType":     kind,
		"eventReason":   why,
		"eventCreation": map[string]any{"timeStamp": now.UTC().Format(time.RFC3339), "epoch": now.Unix()},
		"eventData":     data,
	})
	msg, err := message.Build(&message.Fields{ID: message.NewID(), ContentType: "application/json", Body: body})
	q, lookupErr := m.localQueue(queueName)
	if err == nil && lookupErr == nil && q.takes(&msg) == nil && q.full(1, len(msg.Content)) == nil {
		commit := newCommit(nil, nil)
		commit.entry.Ops = []record.Op{q.putOp(&msg, q.putPolicy, now.UnixMilli())}
		a := admission{m: m}
		if a.await(NoWait, func() error { return a.admitMove(commit, q) }) == nil {
			return true
		}
	}
	m.counters.LostEvents++
	return false
}
