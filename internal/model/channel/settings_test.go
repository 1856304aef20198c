package channel

import (
	"fmt"
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/model/object"
)

func TestConnName(t *testing.T) {
	for text, want := range map[string]string{
		"a": "[a(1414)]", " a.example ( 80 ) ,::1(9)": "[a.example(80) ::1(9)]",
		"a:80": "", "a(0)": "", "a(65536)": "", "a(1),": "", "(1)": "", "a b": "", "amqp://u:p@a": "", "a(1": "",
	} {
		if got, err := ParseConnName(text, 1414); (err != nil) != (want == "") || err == nil && fmt.Sprint(got) != want {
			t.Errorf("%q gives %v, %v", text, got, err)
		}
	}
}

func TestPrintedSettingsHaveNoPassword(t *testing.T) {
	def := &object.Def{Kind: object.Channel, Attrs: map[string]string{"PASSWORD": "hunter2"}}
	s := ReadSettings(def)
	if text := fmt.Sprintf("%v %#v %v", s, s, def.Public()); strings.Contains(text, "hunter2") || string(s.Password) != "hunter2" {
		t.Error(text)
	}
}
