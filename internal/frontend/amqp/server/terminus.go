package server

import (
	"slices"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/frontend/amqp/frame"
	"github.com/keelq/keelq/internal/model/codec"
)

// The answer to an attach states what is in force at our end, whatever was asked for.
// Nothing is kept of a terminus after its link, except for a durable subscription.

var (
	nodeCapabilities = []symbol{"queue", "topic", "temporary-queue", "temporary-topic"}
	knownOutcomes    = []symbol{frame.OutcomeAccepted, frame.OutcomeRejected, frame.OutcomeReleased, frame.OutcomeModified}
)

func among(asked []symbol, known ...symbol) []symbol {
	return slices.DeleteFunc(slices.Clone(asked), func(s symbol) bool { return !slices.Contains(known, s) })
}

func (l *consumerLink) stateSource(source *frame.Source) {
	if !l.durable {
		source.Durable, source.ExpiryPolicy = frame.DurableNone, frame.ExpiryLinkDetach
	}
	known := nodeCapabilities
	if l.subscription.Shared {
		known = slices.Concat(known, []symbol{capShared, capGlobal})
	}
	source.Timeout, source.DefaultOutcome = 0, l.defaultOutcome.state()
	source.Outcomes, source.Capabilities = among(source.Outcomes, knownOutcomes...), among(source.Capabilities, known...)
}

func stateTarget(target *frame.Target) {
	target.Durable, target.ExpiryPolicy, target.Timeout = frame.DurableNone, frame.ExpiryLinkDetach, 0
	target.Capabilities = among(target.Capabilities, nodeCapabilities...)
}

// checkLifetime refuses a dynamic node that is meant to outlive its link.
func (l *link) checkLifetime(properties codec.Map) error {
	if frame.LifetimeOf(properties) == frame.DeleteOnClose {
		return nil
	}
	return reason.NotSupported.Errorf("a dynamic node always ends with its link, so link %q cannot have that lifetime-policy; ask for delete-on-close, or attach to a model queue with DEFTYPE(PERMDYN)", l.name)
}
