package catalog

import "slices"

// treeDepth is how many levels of a pattern the tree tells apart. It bounds the memory of one
// subscription, and the nodes that a pattern made of wildcards can keep a walk at.
const treeDepth = 16

// topicTree finds the subscriptions that may match a topic, without looking at the others.
// It only narrows them down: matchTopic decides. Its zero value is empty.
type topicTree struct {
	root topicNode
	step uint64 // counts the levels of all walks
}

// topicNode stands for the levels on the path to it, wildcards among them.
type topicNode struct {
	children      map[string]*topicNode
	subscriptions map[*Queue]struct{}
	anyNumber     bool   // its own level is "#"
	reached       uint64 // the last step at which a walk was here
}

// pathOf ends a pattern that is too deep with a "#", which matches all that the rest could.
func pathOf(pattern []string) []string {
	if len(pattern) > treeDepth {
		return append(slices.Clip(pattern[:treeDepth]), "#")
	}
	return pattern
}

func (t *topicTree) add(q *Queue) {
	n := &t.root
	for _, level := range pathOf(q.Subscriber.levels) {
		if n.children == nil {
			n.children = map[string]*topicNode{}
		}
		if n.children[level] == nil {
			n.children[level] = &topicNode{anyNumber: level == "#"}
		}
		n = n.children[level]
	}
	if n.subscriptions == nil {
		n.subscriptions = map[*Queue]struct{}{}
	}
	n.subscriptions[q] = struct{}{}
}

func (t *topicTree) remove(q *Queue) { t.root.remove(q, pathOf(q.Subscriber.levels)) }

// remove reports whether nothing is left at n or below it.
func (n *topicNode) remove(q *Queue, path []string) (empty bool) {
	if len(path) == 0 {
		delete(n.subscriptions, q)
	} else if n.children[path[0]].remove(q, path[1:]) {
		delete(n.children, path[0])
	}
	return len(n.children)+len(n.subscriptions) == 0
}

// candidates lists each once, in no order.
func (t *topicTree) candidates(topic []string) (found []*Queue) {
	t.step++
	at, next := t.reach(nil, &t.root), []*topicNode(nil)
	for _, level := range topic {
		t.step++
		for _, n := range at {
			if next = t.reach(t.reach(next, n.children[level]), n.children["+"]); n.anyNumber {
				next = t.reach(next, n)
			}
		}
		at, next = next, at[:0]
	}
	for _, n := range at {
		for q := range n.subscriptions {
			found = append(found, q)
		}
	}
	return found
}

// reach adds a node to those of this step, with any "#" below it, since that may match no level.
func (t *topicTree) reach(nodes []*topicNode, n *topicNode) []*topicNode {
	for ; n != nil && n.reached != t.step; n = n.children["#"] {
		n.reached, nodes = t.step, append(nodes, n)
	}
	return nodes
}
