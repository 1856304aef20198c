package status

import (
	"slices"
	"testing"

	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/storage/wal"
)

func TestASyncpointLogHasTwoFilesWhileOneIsMadeReady(t *testing.T) {
	l := Log{Type: home.Syncpoint, Files: wal.Status{Oldest: 3, Current: 3, InHand: wal.Usage{Extents: 1}, Holds: []wal.Hold{{Holder: wal.Holder{Kind: wal.Restart}, From: wal.ExtentStart(3)}}}}
	current := Extents{First: 3, Count: 1, Why: "restart"}
	if got := l.Extents(); !slices.Equal(got, []Extents{current, {Count: 1, Why: "reusable"}}) {
		t.Errorf("while the other file is reused: %+v", got)
	}
	l.Files.Ready.Extents, l.Files.InHand.Extents = 1, 0
	if got := l.Extents(); !slices.Equal(got, []Extents{current, {First: 4, Count: 1, Why: "ready"}}) {
		t.Errorf("once it is ready: %+v", got)
	}
}
