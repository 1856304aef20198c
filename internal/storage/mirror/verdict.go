package mirror

import "slices"

// finding is what a start sees in a copy's folder.
type finding struct {
	record *record // of this log, or nil
	// holds says that it has extents, and none is known to be another log's.
	holds bool
}

// verdict says which copies are current. It is reached without I/O.
type verdict struct {
	current [2]bool
	ledger  ledger
	// Of these, at most one is set, and only if no copy is current.
	stale     bool // the only extents to be found are of a copy that the log went on without
	unproven  bool // there is one copy, and nothing to say that the log did not go on without it
	tied      bool // each copy has been recorded as the only one, and nothing says which came last
	disagrees bool // one copy is as the data folder left it, and the other has gone on since
}

// judgeCopies takes the data folder's record, which may be nil or of an earlier log.
func judgeCopies(witness *record, storeID [16]byte, dataDir uint32, found []finding) verdict {
	if witness != nil && witness.StoreID == storeID {
		if v, counts := byWitness(witness, dataDir, found); counts {
			return v
		}
	}
	if v, counts := byOwnRecords(found); counts {
		return v
	}
	v := verdict{ledger: ledger{record: record{StoreID: storeID, Owner: newToken(), Token: newToken()}, fresh: true}}
	if witness != nil {
		v.ledger.Owner, v.ledger.Generation, v.ledger.Mounts = witness.Owner, witness.Generation, witness.Mounts
	}
	v.takeUnrecorded(found)
	return v
}

// byWitness does not count if the data folder has been put back from before all the copies.
func byWitness(witness *record, dataDir uint32, found []finding) (v verdict, counts bool) {
	v.ledger.record = *witness
	ahead := false
	for i, f := range found {
		if r := f.record; r != nil && f.holds {
			pending := r.Base == witness.Token && r.DataDir == dataDir // a crash came before the data folder had it
			v.current[i] = pending || r.Token == witness.Token
			ahead = ahead || !pending && r.Generation > witness.Generation
		}
	}
	switch {
	case ahead && v.any():
		return verdict{disagrees: true}, true
	case ahead:
		return v, false
	}
	if !v.any() && witness.Unmirrored {
		v.takeUnrecorded(found)
	}
	v.stale = !v.any() && slices.ContainsFunc(found, func(f finding) bool { return f.holds })
	return v, true
}

// byOwnRecords counts if any copy has been current.
func byOwnRecords(found []finding) (v verdict, counts bool) {
	var records [2]*record
	latest := -1
	for i, f := range found {
		if r := f.record; r != nil && r.Generation > 0 && f.holds {
			if records[i] = r; latest < 0 || r.supersedes(records[latest]) {
				latest = i
			}
		}
	}
	if latest < 0 {
		return v, false
	}
	r, other := records[latest], records[1-latest]
	if other == nil && !r.Alone && len(found) == 2 {
		return verdict{unproven: true}, true
	}
	if other != nil && other.Alone && !r.supersedes(other) && other.Token != r.Token {
		return verdict{tied: true}, true
	}
	v.current[latest], v.ledger = true, ledger{record: *r, inDoubt: true}
	v.current[1-latest] = other != nil && other.Token == r.Token
	return v, true
}

// supersedes allows for a record that never reached the data folder, whose generation the next has
// again. Of two such, work can have been confirmed only under one that needed no other copy.
func (r *record) supersedes(other *record) bool {
	return r.Generation > other.Generation || r.Generation == other.Generation && r.Alone && !other.Alone
}

// takeUnrecorded is for a log that has had no mirror yet.
func (v *verdict) takeUnrecorded(found []finding) {
	if i := slices.IndexFunc(found, func(f finding) bool { return f.holds && f.record == nil }); i >= 0 {
		v.current[i] = true
	}
}

func (v *verdict) any() bool { return v.current[0] || v.current[1] }
