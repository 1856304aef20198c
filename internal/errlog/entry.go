// Package errlog writes the queue manager's error log, AMQERR01.LOG.
package errlog

// Entry is one thing that an operator should know.
type Entry struct {
	// ID is IBM's message id where there is one, as in "AMQ7469W". Its last
	// letter is the severity: I, W, E or S.
	ID          string
	Text        string // what happened, and where
	Explanation string
	Action      string // what to do
}
