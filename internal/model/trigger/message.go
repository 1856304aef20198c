// Package trigger is the message that tells a trigger monitor to start a program. Its body is
// IBM's MQTM, and its properties repeat the fields for clients that cannot read that.
package trigger

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
)

// Message is what a trigger message says. Whoever may put to an initiation queue can write
// one, so a monitor should trust only Queue, and look up the rest.
type Message struct {
	Queue   string // that has messages
	Process string // empty for a transmission queue that has none
	Data    string // the queue's TRIGDATA
	// These four are the PROCESS's.
	ApplType                  int32
	ApplID, EnvData, UserData string
	QMgr                      string // which an MQTM lacks
}

// Format is IBM's name for the body. The property JMS_IBM_Format has it.
const Format = "MQTRIG"

// Text is padded with blanks. The integers are written little-endian, and read either way.
//
//	| "TM  " | version 4 | QName 48 | ProcessName 48 | TriggerData 64 | ApplType 4 | ApplId 256 | EnvData 128 | UserData 128 |
//
// An MQTMC2 has "TMC ", "   2" and a blank ApplType, and is followed by QMgrName 48.
const (
	structID   = "TM  "
	version    = 1
	applTypeAt = 168
	mqtmSize   = 684
	nameSize   = 48
)

type field struct {
	property string
	at, size int
	value    *string
}

// fields ends with the one that only an MQTMC2 has.
func (t *Message) fields() []field {
	return []field{
		{"QName", 8, nameSize, &t.Queue}, {"ProcessName", 56, nameSize, &t.Process}, {"TriggerData", 104, 64, &t.Data},
		{"ApplId", 172, 256, &t.ApplID}, {"EnvData", 428, 128, &t.EnvData}, {"UserData", 556, 128, &t.UserData},
		{"QMgrName", mqtmSize, nameSize, &t.QMgr},
	}
}

// For returns the message of a queue. process may be nil.
func For(qmgr string, queue, process *object.Def) Message {
	t := Message{Queue: queue.Name, Data: queue.Text("TRIGDATA"), ApplType: -1, QMgr: qmgr}
	if process != nil {
		t.Process, t.ApplType = process.Name, object.ApplType(process)
		t.ApplID, t.EnvData, t.UserData = process.Text("APPLICID"), process.Text("ENVRDATA"), process.Text("USERDATA")
	}
	return t
}

// MQTMC2 is the argument that a triggered program is given. A name of over 48 bytes is left
// blank, since its beginning may be another object's name. Other text is cut to fit.
func (t *Message) MQTMC2() string {
	b := bytes.Repeat([]byte{' '}, mqtmSize+nameSize)
	copy(b, "TMC    2")
	for _, f := range t.fields() {
		if text := *f.value; len(text) <= f.size {
			copy(b[f.at:], text)
		} else if f.size != nameSize {
			copy(b[f.at:], strings.ToValidUTF8(text[:f.size], ""))
		}
	}
	return string(b)
}

// Build returns a non-persistent message with the priority of its initiation queue.
func (t *Message) Build() (message.Message, error) {
	body := []byte(t.MQTMC2()[:mqtmSize])
	copy(body, structID)
	binary.LittleEndian.PutUint32(body[len(structID):], version)
	binary.LittleEndian.PutUint32(body[applTypeAt:], uint32(t.ApplType))
	properties := map[string]any{"JMS_IBM_Format": Format, "ApplType": t.ApplType}
	for _, f := range t.fields() {
		properties[f.property] = *f.value
	}
	m, err := message.Build(&message.Fields{ID: message.NewID(), Properties: properties, Body: body, CorrelationID: CorrelationID(t.Queue)})
	m.Persistence, m.Priority = message.NonPersistent, message.DefaultPriority
	return m, err
}

// CorrelationID is that of a queue's trigger messages.
func CorrelationID(queue string) string { return "trigger:" + queue }

// Parse reads an MQTM. Where there is a property for a field it takes that, which is never cut.
func Parse(m *message.Message) (t Message, _ error) {
	content, err := m.Fields()
	if err != nil {
		return t, err
	}
	body := content.Body
	if len(body) != mqtmSize || !bytes.HasPrefix(body, []byte(structID)) {
		return t, fmt.Errorf("its body of %d bytes is no MQTM, which has %d and begins with %q", len(body), mqtmSize, structID)
	}
	var order binary.ByteOrder = binary.LittleEndian
	if order.Uint32(body[len(structID):]) != version {
		order = binary.BigEndian
	}
	if order.Uint32(body[len(structID):]) != version {
		return t, errors.New("its MQTM is not of version " + strconv.Itoa(version))
	}
	t.ApplType = int32(order.Uint32(body[applTypeAt:]))
	for _, f := range t.fields() {
		if whole, ok := content.Properties[f.property].(string); ok {
			*f.value = whole
		} else if f.at < mqtmSize {
			*f.value = strings.TrimRight(string(body[f.at:f.at+f.size]), " \x00")
		}
	}
	if object.CheckName(t.Queue) != nil {
		return Message{}, errors.New("its MQTM names no queue")
	}
	return t, nil
}
