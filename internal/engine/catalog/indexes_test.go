package catalog

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/testkit"
)

func (c *Catalog) alter(id object.ID, attribute, value string) {
	def := c.DefOf(id).With(map[string]string{attribute: value})
	c.state.Apply(&record.Entry{Type: record.Define, Def: def}, 0)
	c.Defined(def)
}

func (c *Catalog) delete(id object.ID) {
	c.state.Apply(&record.Entry{Type: record.Delete, Object: id}, 0)
	c.Deleted(id)
}

// The other objects are left in a state in which a look at any of them panics or shows.
func TestAQuestionLooksAtNoOtherObject(t *testing.T) {
	c := catalogOf("QLOCAL FAILED", "SUB wanted TOPICSTR=prices/+ BOQNAME=FAILED", "TOPIC OTHER TOPICSTR=news PUB=DISABLED",
		"SUB sibling TOPICSTR=prices/usd", "SUB deeper TOPICSTR=prices/+/bid", "SUB ending TOPICSTR=#/usd", "SUB elsewhere TOPICSTR=news/#")
	c.DefOf(3).Attrs["TOPICSTR"] = "prices"
	for id := object.ID(4); id <= 7; id++ {
		c.Queue(id).Subscriber, c.queues[id] = nil, nil
	}
	if routes := testkit.Must(c.Routes("prices/eur", 1, "")); len(routes) != 1 || routes[0].Queue != c.Queue(2) {
		t.Errorf("routes: %+v", routes)
	}
	want(t, "backout queues", fmt.Sprint(c.BackoutQueues()), "map[1:true]")
}

func TestRoutesAreThoseOfAScan(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	randomTopic := func() string {
		levels := slices.Repeat([]string{"a"}, random.IntN(2)*(treeDepth-3))
		for range 1 + random.IntN(5) {
			levels = append(levels, []string{"a", "b", "", "+", "#"}[random.IntN(5)])
		}
		return strings.Join(levels, "/")
	}
	var definitions []string
	for i := range 300 {
		definitions = append(definitions, fmt.Sprintf("SUB s%d TOPICSTR=%s", i, randomTopic()))
	}
	c := catalogOf(definitions...)
	for _, id := range slices.Sorted(maps.Keys(c.queues)) {
		c.alter(id+object.ID(random.IntN(len(c.queues))), "TOPICSTR", randomTopic())
		topic := randomTopic() + "/b"[:random.IntN(3)]
		var got, scanned []object.ID
		routes, err := c.Routes(topic, 1, "")
		for _, r := range routes {
			got = append(got, r.Queue.Def.ID)
		}
		for q := range c.Queues() {
			if err == nil && matchTopic(q.Subscriber.levels, strings.Split(topic, "/")) {
				scanned = append(scanned, q.Def.ID)
			}
		}
		if slices.Sort(scanned); !slices.Equal(got, scanned) {
			t.Fatalf("%q reaches %v, and matches %v", topic, got, scanned)
		}
		c.delete(id)
	}
	if left := len(c.subscriptions.root.children) + len(c.backoutNames); left > 0 {
		t.Errorf("%d entries are left with no subscription", left)
	}
}

func TestIndexesFollowChanges(t *testing.T) {
	c := catalogOf("QLOCAL Q BOQNAME=A DUPWINDOW=5 DUPIDS=100", "QLOCAL A DUPIDS=7", "QLOCAL B", "TOPIC T TOPICSTR=t")
	for _, step := range []struct {
		change func()
		want   string
	}{
		{func() {}, "map[2:true] 100 3 true false"},
		{func() { c.alter(1, "BOQNAME", "B") }, "map[3:true] 100 3 true false"},
		{func() { c.alter(2, "DUPWINDOW", "1") }, "map[3:true] 107 3 true false"},
		{func() { c.alter(4, "PUB", "DISABLED") }, "map[3:true] 107 3 true true"},
		{func() { c.delete(1) }, "map[] 7 2 true true"},
		{func() { c.delete(4) }, "map[] 7 2 false false"},
	} {
		step.change()
		queues := len(slices.Collect(c.Defs(object.QLocal)))
		want(t, "indexes", fmt.Sprint(c.BackoutQueues(), c.WindowIDs(), queues, c.TopicAt("t") != nil, c.DisabledBy("t/x", "PUB") != nil), step.want)
	}
}
