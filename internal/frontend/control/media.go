package control

import (
	"context"

	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/ops/offline"
)

func defineMedia(name string, do func(*admin.Admin, context.Context, admin.MediaRequest) (admin.MediaResult, error)) Op[admin.MediaRequest, admin.MediaResult] {
	return define(name, func(c *call, r admin.MediaRequest) (admin.MediaResult, error) {
		m, err := c.host.Manager()
		if err != nil {
			return admin.MediaResult{}, err
		}
		return do(Owner(m), c.ctx, r)
	})
}

// RecordImages and Recover are those of package admin.
var (
	RecordImages = defineMedia("image", (*admin.Admin).RecordImages)
	Recover      = defineMedia("recover", (*admin.Admin).Recover)
)

// BackUp has the queue manager's process write a backup to a folder, given by its absolute path.
var BackUp = define("backup", func(c *call, dir string) (*offline.Backup, error) {
	m, err := c.host.Manager()
	if err != nil {
		return nil, err
	}
	return offline.BackUp(c.ctx, c.host.Settings(), m, dir, func(p offline.Progress) {
		c.progress(Progress{Step: p.Step, Done: p.Done, Total: p.Total})
	})
})
