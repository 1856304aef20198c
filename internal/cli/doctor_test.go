package cli

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/daemon"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/frontend/mqsc"
	"github.com/keelq/keelq/internal/ops/advice"
	"github.com/keelq/keelq/internal/ops/home"
)

func TestDoctorWarnsOfWhatItCannotExamine(t *testing.T) {
	a := &app{homeFlag: t.TempDir()}
	qm, err := createQMgr(a, "QM1", &createOptions{Settings: home.Settings{LogFilePages: 64}})
	if err != nil {
		t.Fatal(err)
	}
	warns := func(text string) {
		t.Helper()
		if d, err := diagnose(a, 0); err != nil || d.Status != advice.Warning || !strings.Contains(d.Findings[0].Summary, text) {
			t.Errorf("want %q: %+v, %v", text, d, err)
		}
	}
	embedded, err := qm.Open(context.Background(), nil)
	if err != nil {
		t.Fatal(err)
	}
	warns("embeds it")
	if err := embedded.Close(context.Background()); err != nil {
		t.Fatal(err)
	}

	starting, resume := make(chan struct{}), make(chan struct{})
	free := daemon.Address{Text: "127.0.0.1:0"}
	d := daemon.New(qm, daemon.Options{AMQP: free, HTTP: free, Notify: func(daemon.Event) {}, Tune: func(*engine.Config) { close(starting); <-resume }})
	ended := make(chan error, 1)
	go func() { ended <- d.Run() }()
	select {
	case <-starting:
	case err := <-ended:
		t.Fatal(err)
	}
	warns("is starting")
	if code, err := runScript(a, os.DevNull, mqsc.Options{}); code != mqsc.ExitNotRun || !errors.Is(err, reason.QMgrNotAvailable) {
		t.Errorf("an empty MQSC script, meanwhile: exit code %d, %v", code, err)
	}
	d.Stop(control.StopParams{Within: time.Minute})
	close(resume)
	if err := <-ended; err != nil {
		t.Error(err)
	}
}
