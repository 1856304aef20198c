package status

import "github.com/keelq/keelq/internal/model/object"

// MissingQueue is one that a definition names for what cannot be delivered, and that does not exist.
type MissingQueue struct {
	// Of is the queue whose BOQNAME it is, or nil if it is the queue manager's DEADQ.
	Of   *Queue
	Name string
}

// MissingQueues looks at the queue manager and at those queues, but not at hidden ones.
func (v View) MissingQueues(queues []Queue) (missing []MissingQueue) {
	exists := map[string]bool{"": true}
	check := func(of *Queue, name string) {
		if _, known := exists[name]; !known {
			exists[name] = v.m.Object(object.QLocal, name) != nil
		}
		if !exists[name] {
			missing = append(missing, MissingQueue{of, name})
		}
	}
	check(nil, v.m.Object(object.QMgr, "").Text("DEADQ"))
	for i := range queues {
		check(&queues[i], queues[i].Def.Text("BOQNAME"))
	}
	return missing
}

// String says what is wrong, without a full stop.
func (m MissingQueue) String() string {
	if m.Of == nil {
		return "The queue manager's DEADQ, " + m.Name + ", does not exist"
	}
	return "The BOQNAME of " + m.Of.Noun() + " " + m.Of.Name + ", " + m.Name + ", does not exist"
}
