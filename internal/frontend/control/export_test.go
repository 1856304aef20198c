package control

import (
	"context"
	"maps"
	"slices"
)

// Calls lists every call's name.
func Calls() []string { return slices.Sorted(maps.Keys(handlers)) }

// CallByName makes any call, and drops its answer.
func (c *Client) CallByName(ctx context.Context, name string, params any) error {
	_, err := Op[any, any]{name}.exchange(ctx, c, params, func(frame) error { return nil })
	return err
}
