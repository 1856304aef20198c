package config

import (
	"strconv"

	"github.com/keelq/keelq/internal/model/object"
)

// ImageLogMB is an IMGLOGLN that keeps a linear log from growing for good. An image costs little
// against four times the primaries, and the least length bounds that for small logs.
func (c Config) ImageLogMB() int64 {
	const leastMB = 256
	c = c.WithDefaults()
	return max(leastMB, 4*(int64(c.LogPrimaryFiles)*c.ExtentSize()>>20))
}

// ImageSchedule has the queue manager's attributes for an image after that much log.
func ImageSchedule(mb int64) map[string]string {
	return map[string]string{"IMGSCHED": "AUTO", "IMGLOGLN": strconv.FormatInt(mb, 10)}
}

// HasImageSchedule reports whether somebody has set one, or has chosen to do without.
func HasImageSchedule(qmgr *object.Def) bool {
	return qmgr.Text("IMGSCHED") != "MANUAL" || qmgr.Text("IMGLOGLN") != "OFF"
}
