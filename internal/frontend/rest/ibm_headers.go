package rest

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/keelq/keelq/internal/model/address"
	"github.com/keelq/keelq/internal/model/message"
)

// Answers spell these as IBM does, since scripts grep for them.
const (
	ibmMessageID     = "ibm-mq-md-messageId"
	ibmCorrelationID = "ibm-mq-md-correlationId"
	ibmPersistence   = "ibm-mq-md-persistence"
	ibmExpiry        = "ibm-mq-md-expiry"
	ibmPriority      = "ibm-mq-md-priority"
	ibmReplyTo       = "ibm-mq-md-replyTo"
	ibmProperties    = "ibm-mq-usr"
)

const (
	plainText = "text/plain;charset=utf-8"
	// binaryID starts the text form of an id that is bytes, as IBM's all are.
	binaryID     = "ID:AMQP_BINARY:"
	ibmIDBytes   = 24
	maxIBMID     = 256 // of a correlation id that is text
	maxIBMExpiry = 99_999_999_900
	// maxAnswerHeaders stays under what HTTP clients accept; Node's limit is 16 KiB.
	maxAnswerHeaders = 15 << 10
)

func isIBMID(digits string) bool {
	b, err := hex.DecodeString(digits)
	return err == nil && len(b) == ibmIDBytes
}

// parseID returns the text form of an id. All zeros, as in IBM MQ, is none.
func (v ibmVersion) parseID(name, value string) (string, error) {
	digits, prefixed := strings.CutPrefix(value, "ID:")
	switch {
	case value == "":
		return "", nil
	case isIBMID(digits) && (prefixed || v < 3 || name == "messageId"):
		if strings.Trim(digits, "0") == "" {
			return "", nil
		}
		return binaryID + strings.ToUpper(digits), nil
	case len(value) > maxIBMID || !utf8.ValidString(value):
		return "", badRequest("%s is not UTF-8 of at most %d bytes; shorten it, or use /api/v1", name, maxIBMID)
	case prefixed, v == 3 && name != "messageId":
		return message.CanonicalID(value), nil
	}
	return "", badRequest("%s is %.60q; give %d hexadecimal digits, or an id as an answer showed it", name, value, 2*ibmIDBytes)
}

// formatMessageID shows an id that is not 24 bytes as JMS does, which parseID
// reverses. So a REST client can answer a JMS request.
func (v ibmVersion) formatMessageID(id string) string {
	digits, binary := strings.CutPrefix(cmp.Or(id, binaryID+strings.Repeat("00", ibmIDBytes)), binaryID)
	switch {
	case binary && isIBMID(digits) && v < 3:
		return strings.ToLower(digits)
	case binary && isIBMID(digits):
		return "ID:" + strings.ToLower(digits)
	case strings.HasPrefix(id, "ID:") && isIBMID(id[len("ID:"):]):
		return "ID:AMQP_STRING:" + id
	}
	return message.JMSMessageID(id)
}

func (v ibmVersion) formatCorrelationID(id string) string {
	if id == "" || v == 3 && !strings.HasPrefix(id, "ID:") {
		return id
	}
	return v.formatMessageID(id)
}

// message makes a message of a put's headers and body.
func (v ibmVersion) message(h http.Header, body []byte, qmgrName string, now time.Time) (m message.Message, err error) {
	var id [ibmIDBytes]byte
	rand.Read(id[:])
	f := message.Fields{ID: fmt.Sprintf("%s%X", binaryID, id), Body: body, BodyKind: message.Text, CreationTime: now.UnixMilli()}
	if f.CorrelationID, err = v.parseID(ibmCorrelationID, h.Get(ibmCorrelationID)); err != nil {
		return m, err
	}
	f.ReplyTo = fromIBMAddress(h.Get(ibmReplyTo), qmgrName)
	if expiry := cmp.Or(h.Get(ibmExpiry), "unlimited"); !strings.EqualFold(expiry, "unlimited") {
		ms, err := strconv.ParseInt(expiry, 10, 64)
		if err != nil || ms < 1 || ms > maxIBMExpiry {
			return m, badRequest("%s is %.40q; give unlimited, or milliseconds from 1 to %d", ibmExpiry, expiry, int64(maxIBMExpiry))
		}
		f.AbsoluteExpiry = f.CreationTime + ms
	}
	if v < 3 && h.Get(ibmPriority)+h.Get(ibmProperties) != "" {
		return m, badRequest("v%d has neither %s nor %s; use /ibmmq/rest/v3", v, ibmPriority, ibmProperties)
	}
	if f.Properties, err = parseIBMProperties(strings.Join(h.Values(ibmProperties), ",")); err != nil {
		return m, err
	}
	if m, err = message.Build(&f); err != nil {
		return m, &refusal{http.StatusBadRequest, err}
	}
	switch persistence := h.Get(ibmPersistence); strings.ToLower(persistence) {
	case "": // as the queue says
	case "persistent":
		m.Persistence = message.Persistent
	case "nonpersistent":
		m.Persistence = message.NonPersistent
	default:
		return m, badRequest("%s is %.40q; give persistent or nonPersistent", ibmPersistence, persistence)
	}
	switch priority := cmp.Or(h.Get(ibmPriority), "asDestination"); {
	case v < 3:
		m.Priority = 4
	case len(priority) == 1 && priority[0]-'0' <= message.MaxPriority:
		m.Priority = priority[0] - '0'
	case !strings.EqualFold(priority, "asDestination"):
		return m, badRequest("%s is %.40q; give asDestination, or 0 to 9", ibmPriority, priority)
	}
	return m, nil
}

// fromIBMAddress reads QUEUE@QMGR.
func fromIBMAddress(text, qmgrName string) string {
	at := strings.LastIndexByte(text, '@')
	switch {
	case at <= 0 || at == len(text)-1:
		return text
	case text[at+1:] == qmgrName:
		return text[:at]
	}
	return address.OfQueue(text[at+1:], text[:at])
}

func toIBMAddress(text, qmgrName string) string {
	qmgr, queue := address.Split(text)
	if text == "" || qmgr == "" && strings.Contains(queue, "@") {
		return text
	}
	return queue + "@" + cmp.Or(qmgr, qmgrName)
}

// isText is also true of bytes that read as text, since that is how most AMQP
// clients send a string.
func isText(f *message.Fields) bool {
	return utf8.Valid(f.Body) && (f.BodyKind == message.Text || f.BodyKind == message.Data &&
		!bytes.ContainsFunc(f.Body, func(c rune) bool { return unicode.IsControl(c) && !unicode.IsSpace(c) }))
}

// headerText percent-encodes what a header cannot carry.
func headerText(s string) string {
	var b strings.Builder
	for i, c := range []byte(s) {
		if c < ' ' || c == 0x7f || c == ' ' && (i == 0 || i == len(s)-1) {
			fmt.Fprintf(&b, "%%%02X", c)
		} else {
			b.WriteByte(c)
		}
	}
	return b.String()
}

// textResponse is a message as IBM's API gives it.
func (v ibmVersion) textResponse(m *message.Message, qmgrName string) (response, error) {
	f, err := m.Fields()
	if err != nil || !isText(&f) {
		return response{}, refuse(http.StatusNotImplemented, "message %.100s is not text, so it stays on the queue; get it through /api/v1, which takes any body", v.formatMessageID(m.ID()))
	}
	a, size := response{plainText, f.Body, http.Header{}}, 0
	set := func(name, value string) {
		if value = headerText(value); value != "" {
			a.header[name], size = []string{value}, size+len(name)+len(value)
		}
	}
	set(ibmMessageID, v.formatMessageID(f.ID))
	set(ibmCorrelationID, v.formatCorrelationID(f.CorrelationID))
	if set(ibmPersistence, "nonPersistent"); m.Persistence == message.Persistent {
		set(ibmPersistence, "persistent")
	}
	if set(ibmExpiry, "unlimited"); m.Expiry != 0 {
		set(ibmExpiry, strconv.FormatInt(max(m.Expiry-time.Now().UnixMilli(), 1), 10))
	}
	set(ibmReplyTo, toIBMAddress(f.ReplyTo, qmgrName))
	if v == 3 {
		set(ibmPriority, strconv.Itoa(int(m.Priority)))
		set(ibmProperties, formatIBMProperties(f.Properties))
	}
	if size > maxAnswerHeaders {
		return response{}, refuse(http.StatusNotImplemented, "the ids and properties of message %.100s are too long for HTTP headers, so it stays on the queue; get it through /api/v1", v.formatMessageID(f.ID))
	}
	return a, nil
}
