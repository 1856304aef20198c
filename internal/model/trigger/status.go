package trigger

import "time"

// A trigger on which a monitor could not act comes again after a pause, which doubles between these.
const FirstRetry, LongestRetry = 2 * time.Second, 5 * time.Minute

// Obstacle is why no trigger message is written for a queue that has TRIGGER.
type Obstacle string

// The obstacles. Where there are several, the first of these counts.
const (
	Off           Obstacle = "off"           // NOTRIGGER, TRIGTYPE(NONE) or GET(DISABLED), or the queue is damaged
	NoProcess     Obstacle = "noProcess"     // PROCESS is blank or names none
	NoInitQueue   Obstacle = "noInitQueue"   // INITQ is blank, or names no ordinary local queue
	InitQueueShut Obstacle = "initQueueShut" // it allows no puts or no gets
	NoMonitor     Obstacle = "noMonitor"     // nobody has it open for getting
)

// Status describes the triggering of one queue.
type Status struct {
	InitQueue string `json:"initQueue"`
	Process   string `json:"process"`
	// Obstacle is empty if there is none.
	Obstacle Obstacle `json:"obstacle,omitempty"`
	// Waiting says that the queue has enough messages for a trigger, and that nobody is getting them.
	Waiting bool `json:"waiting"`
	// Written counts trigger messages since the start, and Owed those that await room.
	Written uint64 `json:"written"`
	Owed    int64  `json:"owed"`
	// Fruitless counts the latest triggers after which no message was got, and Failed says that a monitor could not act on one of them.
	Fruitless int  `json:"fruitless"`
	Failed    bool `json:"failed"`
}
