package control

import (
	"context"

	"github.com/keelq/keelq/internal/ops/deadletter"
)

// LetterParams start a dead-letter handler.
type LetterParams struct {
	// Rules is the text of the table.
	Rules string `json:"rules"`
	// Queue, if not empty, overrides the table's.
	Queue string `json:"queue,omitempty"`
}

var handleLetters = define("handle letters", func(c *call, p LetterParams) (deadletter.Result, error) {
	table, err := deadletter.Parse(p.Rules)
	if err != nil {
		return deadletter.Result{}, err
	}
	client, err := c.messaging()
	if err != nil {
		return deadletter.Result{}, err
	}
	// A client that has gone ends the call's context.
	return deadletter.Run(c.ctx, client, table, p.Queue, func(e deadletter.Event) { _ = c.send(kindValue, e) })
})

// HandleLetters runs a dead-letter handler in the queue manager, for as long as the call lasts.
func HandleLetters(ctx context.Context, c *Client, p LetterParams, report func(deadletter.Event)) (deadletter.Result, error) {
	return handleLetters.exchange(ctx, c, p, decodeTo(report))
}
