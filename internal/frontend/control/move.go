package control

import "github.com/keelq/keelq/internal/ops/messaging"

// Move moves messages. It reports its progress after each transaction, so a caller
// knows what was moved before an error.
var Move = define("move v2", func(c *call, p messaging.MoveParams) (messaging.MoveResult, error) {
	client, err := c.messaging()
	if err != nil {
		return messaging.MoveResult{}, err
	}
	return client.Move(c.ctx, p, func(moved, expected int64) { c.progress(Progress{Done: moved, Total: expected}) })
})
