package control

import (
	"context"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/cluster/replica"
	"github.com/keelq/keelq/internal/model/roster"
)

// groupTimeout is ample for an election, and ends the wait of a member that has no majority.
const groupTimeout = 15 * time.Second

// defineGroup adds a call that changes the group. It answers with the group as it then is.
func defineGroup[P any](name string, change func(*replica.Member, context.Context, P) error) Op[P, *roster.Status] {
	return define(name, func(c *call, params P) (*roster.Status, error) {
		member, err := c.host.Member()
		if err != nil {
			return nil, err
		}
		ctx, cancel := context.WithTimeoutCause(c.ctx, groupTimeout,
			reason.OutcomeUnknown.Errorf("the group has not answered within %v; see whether it has a majority, and whether the change was made, with: keelq group status", groupTimeout))
		defer cancel()
		if err := change(member, ctx, params); err != nil {
			return nil, err
		}
		return new(member.Status()), nil
	})
}

// These work on any member.
var (
	AddMember    = defineGroup("add member", (*replica.Member).Add)
	RemoveMember = defineGroup("remove member", (*replica.Member).Remove)
	HandOver     = defineGroup("hand over", (*replica.Member).HandOver)
)
