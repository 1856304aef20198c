package advice

import (
	"testing"
	"time"

	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
)

func TestAFileThatCannotBeWrittenAgain(t *testing.T) {
	for name, severity := range map[string]Severity{"/log/active/S0000002.LOG": Critical, "/data/log.position": Warning} {
		trial(t, nil, func(r *rig) {
			time.Sleep(time.Second)
			testkit.Intercept(r.Disk, simdisk.OpCreate, "/", func() error { return simdisk.ErrIO })
			r.Must(r.Disk.Remove(name))
			time.Sleep(10 * time.Second)
			r.finds("files", severity)
			r.Disk.SetHook(nil)
			time.Sleep(10 * time.Second)
			r.healthy()
		})
	}
}
