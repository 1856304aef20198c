package errlog

import "fmt"

// The ids of OldestExtents. Scripts look for them without their last letter.
const (
	RestartExtentID = "AMQ7467I"
	MediaExtentID   = "AMQ7468I"
)

// OldestExtents is the pair from which scripts learn which extents they may delete. They count
// its words, so those are IBM MQ's.
func OldestExtents(qmgr, restart, media string) (ofRestart, ofMedia Entry) {
	return Entry{ID: RestartExtentID, Text: fmt.Sprintf("The oldest log file required to start queue manager %s is %s.", qmgr, restart)},
		Entry{ID: MediaExtentID, Text: fmt.Sprintf("The oldest log file required to perform media recovery of queue manager %s is %s.", qmgr, media)}
}
