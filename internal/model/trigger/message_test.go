package trigger

import (
	"slices"
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/testkit"
)

func TestAMessageIsReadFromItsPropertiesOrItsBody(t *testing.T) {
	want := Message{Queue: "Q", Process: strings.Repeat("P", 49), Data: "x" + strings.Repeat("é", 63), ApplType: 6, ApplID: "/bin/job", EnvData: "&", UserData: "user", QMgr: "QM1"}
	whole := testkit.Must(want.Build())
	if got := testkit.Must(Parse(&whole)); got != want {
		t.Errorf("with properties: %+v", got)
	}
	body := testkit.Must(whole.Fields()).Body
	parse := func(body []byte) (Message, error) {
		return Parse(new(testkit.Must(message.Build(&message.Fields{Body: body}))))
	}
	want.Process, want.Data, want.QMgr = "", want.Data[:63], ""
	for _, order := range []string{"little", "big"} {
		if got := testkit.Must(parse(body)); got != want {
			t.Errorf("%s-endian: %+v", order, got)
		}
		slices.Reverse(body[4:8])
		slices.Reverse(body[168:172])
	}
	for _, bad := range []string{"", string(body[:683]), "TMC " + string(body[4:]), "TM  \x02" + string(body[5:]), string(body[:8]) + " " + string(body[9:])} {
		if _, err := parse([]byte(bad)); err == nil {
			t.Errorf("%.12q was taken", bad)
		}
	}
}
