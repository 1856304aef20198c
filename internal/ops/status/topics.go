package status

import (
	"maps"
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/engine/catalog"
	"github.com/keelq/keelq/internal/engine/meter"
	"github.com/keelq/keelq/internal/model/object"
)

// Topic describes a topic string that a publisher has opened, or that a subscription names.
type Topic struct {
	Name string
	// Counts is nil unless a publisher has opened it.
	Counts *meter.Topic
	// Subscribers has those with a wildcard too, if that matches.
	Subscribers int
}

// Topics describes at most meter.MaxTopics, by name. It leaves out temporary ones, and those that the user may not display.
func (v View) Topics() (all []Topic) {
	counts, subscribers := v.m.Routes().Topics(), map[string]int{}
	var wild []string
	for _, def := range v.m.Objects(object.Sub) {
		topic := def.Text("TOPICSTR")
		if subscribers[topic]++; subscribers[topic] == 1 && strings.ContainsAny(topic, "#+") {
			wild = append(wild, topic)
		}
	}
	names := slices.Collect(maps.Keys(counts))
	for _, name := range slices.Sorted(maps.Keys(subscribers)) {
		if len(names) < meter.MaxTopics && counts[name] == nil && name != "" && !catalog.IsDynamicName(name) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	for _, name := range names {
		if !v.sees(&object.Def{Kind: object.Sub, Attrs: map[string]string{"TOPICSTR": name}}) {
			continue
		}
		t := Topic{Name: name, Counts: counts[name], Subscribers: subscribers[name]}
		audience := catalog.AudienceOf(name, v.m.TopicAt)
		for _, pattern := range wild {
			if pattern != name && audience.Has(pattern) {
				t.Subscribers += subscribers[pattern]
			}
		}
		all = append(all, t)
	}
	return all
}
