package frame

import (
	"bytes"

	"github.com/keelq/keelq/internal/model/codec"
)

// What of a terminus survives its link.
const (
	DurableNone uint32 = iota
	DurableConfiguration
	DurableUnsettledState
)

// When a terminus starts to expire. No policy means at the session's end.
const (
	ExpiryLinkDetach codec.Symbol = "link-detach"
	ExpiryNever      codec.Symbol = "never"
)

// The distribution modes of a source.
const (
	DistributionMove codec.Symbol = "move"
	DistributionCopy codec.Symbol = "copy"
)

// Source is where a link's messages come from.
type Source struct {
	Address               string // "" is null
	Durable               uint32
	ExpiryPolicy          codec.Symbol
	Timeout               uint32 // seconds
	Dynamic               bool
	DynamicNodeProperties codec.Map
	DistributionMode      codec.Symbol
	Filters               []Filter
	DefaultOutcome        State
	Outcomes              []codec.Symbol
	Capabilities          []codec.Symbol
}

var sourceType = composite("source", `address durable expiry-policy timeout dynamic dynamic-node-properties
	distribution-mode filter default-outcome outcomes capabilities`)

func (s *Source) append(b []byte) []byte {
	b, w := beginFields(b, codec.DescSource)
	b = w.string(b, 0, s.Address)
	b = w.uint(b, 1, s.Durable)
	b = w.symbol(b, 2, s.ExpiryPolicy)
	b = w.uint(b, 3, s.Timeout)
	b = w.flag(b, 4, s.Dynamic)
	b = w.pairs(b, 5, s.DynamicNodeProperties)
	b = w.symbol(b, 6, s.DistributionMode)
	if len(s.Filters) > 0 {
		b = appendFilters(w.Field(b, 7), s.Filters)
	}
	b = w.state(b, 8, &s.DefaultOutcome)
	b = w.symbols(b, 9, s.Outcomes)
	return w.End(w.symbols(b, 10, s.Capabilities))
}

func decodeSource(d *codec.Decoder) *Source {
	outer := d.EnterList()
	s := &Source{
		Address: d.Str(), Durable: d.Uint(), ExpiryPolicy: d.Symbol(), Timeout: d.Uint(),
		Dynamic: d.Bool(), DynamicNodeProperties: d.Map(), DistributionMode: d.Symbol(), Filters: decodeFilters(d),
	}
	s.DefaultOutcome.decode(d)
	s.DefaultOutcome.TxnID = bytes.Clone(s.DefaultOutcome.TxnID)
	s.Outcomes = d.Symbols()
	s.Capabilities = d.Symbols()
	d.LeaveComposite(outer, sourceType)
	return s
}

// Target is where a link's messages go.
type Target struct {
	Address               string // "" is null
	Durable               uint32
	ExpiryPolicy          codec.Symbol
	Timeout               uint32 // seconds
	Dynamic               bool
	DynamicNodeProperties codec.Map
	Capabilities          []codec.Symbol
}

var targetType = composite("target", "address durable expiry-policy timeout dynamic dynamic-node-properties capabilities")

func (t *Target) append(b []byte) []byte {
	b, w := beginFields(b, codec.DescTarget)
	b = w.string(b, 0, t.Address)
	b = w.uint(b, 1, t.Durable)
	b = w.symbol(b, 2, t.ExpiryPolicy)
	b = w.uint(b, 3, t.Timeout)
	b = w.flag(b, 4, t.Dynamic)
	b = w.pairs(b, 5, t.DynamicNodeProperties)
	return w.End(w.symbols(b, 6, t.Capabilities))
}

func decodeTarget(d *codec.Decoder) *Target {
	outer := d.EnterList()
	t := &Target{
		Address: d.Str(), Durable: d.Uint(), ExpiryPolicy: d.Symbol(), Timeout: d.Uint(),
		Dynamic: d.Bool(), DynamicNodeProperties: d.Map(), Capabilities: d.Symbols(),
	}
	d.LeaveComposite(outer, targetType)
	return t
}

// Filter is an entry of a source's filter set. Clients choose the Name freely, so
// only the descriptor tells what it is.
type Filter struct {
	Name codec.Symbol
	Raw  []byte // the encoded value, so that it is echoed as it came
}

// SelectorFilter returns the filter for a JMS selector.
func SelectorFilter(text string) Filter {
	return Filter{"jms-selector", codec.AppendString(codec.AppendDescriptor(nil, codec.DescSelectorFilter), text)}
}

// NoLocalFilter returns the filter that leaves out the client's own publications.
func NoLocalFilter() Filter {
	b, list := codec.BeginList(nil, codec.DescNoLocalFilter)
	return Filter{"no-local", list.End(b)}
}

// Descriptor returns the filter's type, such as codec.DescSelectorFilter or
// codec.DescNoLocalFilter; codec.DescUnknown if it is not a described value.
func (f Filter) Descriptor() codec.Descriptor {
	d := codec.NewDecoder(f.Raw)
	return d.Descriptor()
}

func appendFilters(b []byte, filters []Filter) []byte {
	b, start := codec.BeginMap(b)
	for _, f := range filters {
		b = append(codec.AppendSymbol(b, f.Name), f.Raw...)
	}
	return codec.EndMap(b, start, len(filters))
}

func decodeFilters(d *codec.Decoder) (filters []Filter) {
	outer := d.EnterMap()
	for d.More() {
		name, start := d.Symbol(), d.Rest()
		d.Validate()
		filters = append(filters, Filter{name, bytes.Clone(d.Since(start))})
	}
	d.Leave(outer)
	return filters
}

// LifetimePolicy says when a dynamic node is deleted.
type LifetimePolicy codec.Descriptor

// DeleteOnClose ends a node with its link. It is the only policy that keelq has.
const DeleteOnClose = LifetimePolicy(codec.DescDeleteOnClose)

const lifetimeKey = "lifetime-policy"

// LifetimeOf returns the policy in dynamic node properties; DeleteOnClose if they
// name none.
func LifetimeOf(properties codec.Map) LifetimePolicy {
	if policy, ok := properties.Get(lifetimeKey).(codec.Described); ok {
		return LifetimePolicy(policy.Code())
	}
	return DeleteOnClose
}

// Properties returns dynamic node properties that name p.
func (p LifetimePolicy) Properties() codec.Map {
	return codec.Map{{Key: codec.Symbol(lifetimeKey), Value: codec.Described{Descriptor: uint64(p), Value: []any{}}}}
}
