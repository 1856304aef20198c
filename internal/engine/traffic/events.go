package traffic

import (
	"context"
	"encoding/json"
	"time"

	"github.com/keelq/keelq/internal/engine/catalog"
	"github.com/keelq/keelq/internal/engine/dispatch"
	"github.com/keelq/keelq/internal/engine/space"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
)

const performanceEventQueue = "SYSTEM.ADMIN.PERFM.EVENT"

// CheckDepth follows a change in a queue's depth.
func (m *Mover) CheckDepth(q *dispatch.Queue) { m.putDepthEvent(q, q.DepthEvent) }

// putDepthEvent asks next for an event only while those are switched on.
func (m *Mover) putDepthEvent(q *dispatch.Queue, next func() (dispatch.Event, bool)) {
	if !m.Catalog.Limits.DepthEvents {
		return
	}
	if why, due := next(); due && q.Def.Name != performanceEventQueue {
		m.putEvent(performanceEventQueue, dispatch.Event{Name: "Perfm Event", Value: 45}, why,
			map[string]any{"baseObjectName": q.Def.Name, "currentQueueDepth": q.Depth, "msgEnqCount": q.Meter.Puts, "msgDeqCount": q.Meter.Gets})
	}
}

// PutLoggerEvent reports whether the event could be put.
func (m *Mover) PutLoggerEvent(data map[string]any) bool {
	return m.putEvent(object.LoggerEventQueue, dispatch.Event{Name: "Logger Event", Value: 91}, dispatch.Event{Name: "Logger Status", Value: 2411}, data)
}

// putEvent reports whether the event could be put. Work never waits for one: if its queue
// cannot take it now, it is counted as lost.
func (m *Mover) putEvent(queueName string, kind, why dispatch.Event, data map[string]any) bool {
	msg, err := m.eventMessage(queueName, kind, why, data)
	if err != nil || m.putOwn(NoWait, queueName, &msg, nil) != nil {
		m.Meter.LostEvents++
		return false
	}
	return true
}

// eventMessage is JSON in the shape that IBM's amqsevt prints. It needs no lock.
func (m *Mover) eventMessage(queueName string, kind, why dispatch.Event, data map[string]any) (message.Message, error) {
	now := time.Now()
	data["queueMgrName"] = m.Catalog.Name
	body, _ := json.Marshal(map[string]any{ // nothing here can fail to encode
		"eventSource":   map[string]string{"objectName": queueName, "objectType": "Queue", "queueMgr": m.Catalog.Name},
		"eventType":     kind,
		"eventReason":   why,
		"eventCreation": map[string]any{"timeStamp": now.UTC().Format(time.RFC3339), "epoch": now.Unix()},
		"eventData":     data,
	})
	return message.Build(&message.Fields{ID: message.NewID(), ContentType: "application/json", Body: body})
}

// putOwn starts the put of a message of the queue manager's own. Unless it fails, it calls settled.
func (m *Mover) putOwn(ctx context.Context, queueName string, msg *message.Message, settled func(error)) error {
	var r space.Request
	return m.Pipeline.Await(ctx, &r, time.Now(), func() error {
		c := m.NewCommit(nil, nil)
		c.Settled = settled
		return m.moveTo(&r, c, &Shipment{Message: msg, Moved: true, KeepLock: true}, func() (catalog.Route, error) {
			return m.Catalog.RouteTo("", queueName)
		})
	})
}
