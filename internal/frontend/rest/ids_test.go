package rest

import (
	"strings"
	"testing"
)

func TestBothAPIsTakeEverySpellingOfAnID(t *testing.T) {
	r := start(t)
	r.mqsc("DEFINE QL(A)")
	digits := strings.Repeat("ab", 24)
	spellings := []string{digits, "ID:" + digits, "ID:" + strings.ToUpper(digits), "ID:AMQP_BINARY:" + digits}
	for _, put := range spellings {
		r.do(201, "POST queues/A/messages?id="+put+"&correlationId="+put, "found")
		for _, asked := range spellings {
			query := "?messageId=" + asked + "&correlationId=" + asked
			r.do(200, "GET queues/A/messages"+query, "").has(`"body":"found"`)
			for version := 1; version <= 3; version++ {
				r.do(200, "GET "+ibmQueue(version, "A/message")+query, "").is("found")
			}
		}
		r.do(200, "DELETE "+ibmQueue(3, "A/message"), "")
	}
}
