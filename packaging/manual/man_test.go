package main

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/cli"
)

func TestPagesShowTheHelpAsItIsWritten(t *testing.T) {
	if _, err := exec.LookPath("groff"); err != nil {
		t.Skip("groff is not installed")
	}
	want := []string{"-m, --qmgr name", "-lp ", "--home folder", "keelq-log-dump(1)"}
	var pages strings.Builder
	for _, cmd := range commands(cli.Commands()) {
		pages.WriteString(manPage(cmd, "1.2.3"))
		for line := range strings.Lines(cmd.Example) {
			want = append(want, strings.TrimSpace(line))
		}
	}
	var warnings strings.Builder
	groff := exec.Command("groff", "-k", "-man", "-ww", "-Tutf8", "-P-cbou")
	groff.Stdin, groff.Stderr = strings.NewReader(pages.String()), &warnings
	shown, err := groff.Output()
	if err != nil || warnings.Len() > 0 {
		t.Fatalf("groff: %v\n%s", err, &warnings)
	}
	for _, text := range want {
		if !strings.Contains(string(shown), text) {
			t.Errorf("no page shows %q", text)
		}
	}
	if strings.Contains(string(shown), "--background") {
		t.Error("a page shows a hidden flag")
	}
}
