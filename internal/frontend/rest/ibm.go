package rest

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"mime"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/address"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/messaging"
)

// ibmVersion is that of IBM's API, 1 to 3. Its methods are the routes.
type ibmVersion int

// maxIBMList bounds a message list, which IBM's API cannot page.
const maxIBMList = 10_000

func ibmRoutes() (routes []Route) {
	for v := ibmVersion(1); v <= 3; v++ {
		base := fmt.Sprintf("/ibmmq/rest/v%d", v)
		queue := base + "/messaging/qmgr/{qmgr}/queue/{name}"
		routes = append(routes,
			Route{Method: "POST", Pattern: queue + "/message", serve: onThisQMgr(v.putOnQueue)},
			Route{Method: "GET", Pattern: queue + "/message", parameters: "messageId correlationId", serve: onThisQMgr(v.browse)},
			Route{Method: "DELETE", Pattern: queue + "/message", parameters: "messageId correlationId wait", serve: onThisQMgr(v.get)},
			Route{Method: "GET", Pattern: queue + "/messagelist", parameters: "messageId correlationId limit", serve: onThisQMgr(v.list)},
			Route{Method: "POST", Pattern: base + "/admin/action/qmgr/{qmgr}/mqsc", serve: onThisQMgr(withBody(runIBMCommand))},
		)
		routes = append(routes, ibmAdminRoutes(base)...)
	}
	return routes
}

func isIBM(r *http.Request) bool { return strings.HasPrefix(r.URL.Path, "/ibmmq/") }

func onThisQMgr(serve func(*call) error) func(*call) error {
	return func(c *call) error {
		if name, ours := c.r.PathValue("qmgr"), c.manager.Name(); name != ours {
			return reason.QMgrNameError.Errorf("this port serves queue manager %s, not %.60q; names are case-sensitive", ours, name)
		}
		return serve(c)
	}
}

type ibmError struct {
	Type           string      `json:"type"`
	MsgID          string      `json:"msgId"`
	MessageID      string      `json:"messageId"` // the name in IBM's manual
	Message        string      `json:"message"`
	Explanation    string      `json:"explanation"`
	Action         string      `json:"action"`
	CompletionCode int         `json:"completionCode,omitempty"`
	ReasonCode     reason.Code `json:"reasonCode,omitempty"`
}

const completionFailed = 2

// ibmFailure keeps to the statuses of IBM's API, which has no 409.
func ibmFailure(status int, err error) (int, any) {
	if status == http.StatusConflict {
		status = http.StatusInternalServerError
	}
	id := fmt.Sprintf("MQWB9%dE", status)
	e := ibmError{Type: "rest", MsgID: id, MessageID: id, Message: id + ": " + err.Error(), Explanation: err.Error(), ReasonCode: reason.Of(err)}
	if e.Action = "Follow the advice in the explanation."; status == http.StatusServiceUnavailable {
		e.Action += " Nothing was done, and the same request may succeed later."
	}
	if e.ReasonCode != 0 {
		e.CompletionCode = completionFailed
	}
	return status, map[string][]ibmError{"error": {e}}
}

var ibmContentTypes = []string{"text/plain", "text/html", "text/xml", "application/json", "application/xml"}

func (v ibmVersion) putOnQueue(c *call) error {
	mediaType, parameters, _ := mime.ParseMediaType(c.r.Header.Get("Content-Type"))
	if !slices.Contains(ibmContentTypes, mediaType) || !strings.EqualFold(cmp.Or(parameters["charset"], "utf-8"), "utf-8") {
		return refuse(http.StatusUnsupportedMediaType, "the Content-Type is %.100q; send one of %s in UTF-8, or any other body to /api/v1", c.r.Header.Get("Content-Type"), strings.Join(ibmContentTypes, ", "))
	}
	body, err := c.messageBody()
	if err != nil {
		return err
	}
	if !utf8.Valid(body) {
		return badRequest("the body is not UTF-8; convert it, or send it as bytes to /api/v1")
	}
	m, err := v.message(c.r.Header, body, c.manager.Name(), time.Now())
	if err != nil {
		return err
	}
	to := c.name()
	if far := fromIBMAddress(to, c.manager.Name()); address.IsURI(far) && c.manager.Object(object.QLocal, to) == nil {
		to = far // as the replyTo of a request from another queue manager has it
	}
	if _, err := c.put(messaging.Destination{Queue: to}, &m); err != nil {
		return err
	}
	_ = c.send(http.StatusCreated, response{contentType: plainText, header: http.Header{ibmMessageID: {v.formatMessageID(m.ID())}}})
	return nil
}

func (v ibmVersion) open(c *call, browse bool) (*messaging.Reader, error) {
	id, idErr := v.parseID("messageId", c.query.Get("messageId"))
	correlationID, correlationErr := v.parseID("correlationId", c.query.Get("correlationId"))
	if err := cmp.Or(c.malformed, idErr, correlationErr); err != nil {
		return nil, err
	}
	return c.open(messaging.Source{Queue: c.name(), MessageID: id, CorrelationID: correlationID}, engine.ConsumerOptions{Browse: browse})
}

func (v ibmVersion) browse(c *call) error {
	consumer, err := v.open(c, true)
	if err != nil {
		return err
	}
	d, m, err := consumer.Take(c.ctx(), 0)
	if d == nil {
		return c.done(err)
	}
	return c.ok(v.textResponse(&m, c.manager.Name()))
}

type ibmSummary struct {
	MessageID     string `json:"messageId"`
	CorrelationID string `json:"correlationId,omitempty"`
	Format        string `json:"format"`
}

func (v ibmVersion) list(c *call) error {
	limit := int(min(c.number("limit", maxIBMList, 1, math.MaxInt32), maxIBMList))
	consumer, err := v.open(c, true)
	if err != nil {
		return err
	}
	list, size := []ibmSummary{}, 0
	for len(list) < limit && size < maxPageBytes {
		d, m, err := consumer.Take(c.ctx(), 0)
		if err != nil && !errors.Is(err, reason.GetInhibited) { // which IBM shows as an empty list
			return err
		}
		if d == nil {
			break
		}
		s := ibmSummary{MessageID: v.formatMessageID(m.ID()), CorrelationID: v.formatCorrelationID(m.CorrelationID())}
		if f, err := m.Fields(); err == nil && isText(&f) {
			s.Format = "MQSTR"
		}
		list, size = append(list, s), size+len(s.MessageID)+len(s.CorrelationID)
	}
	return c.json(http.StatusOK, map[string]any{"messages": list})
}
