package mirror

import "testing"

func TestVerdicts(t *testing.T) {
	const dataDir = 7
	// The record of generation n has the token n.
	at := func(n uint64, change ...func(*record)) *record {
		r := &record{StoreID: store, Generation: n, Token: n, Base: n - 1, DataDir: dataDir}
		for _, c := range change {
			c(r)
		}
		return r
	}
	alone := func(r *record) { r.Alone = true }
	lost := func(r *record) { r.Token = 99 } // the data folder never had it
	has := func(r *record) finding { return finding{r, true} }
	var gone finding
	for name, c := range map[string]struct {
		witness *record
		a, b    finding
		want    string
	}{
		"all agree":                          {at(5), has(at(5)), has(at(5)), "ab"},
		"one is gone":                        {at(5), gone, has(at(5)), "b"},
		"one has lost its extents":           {at(5), finding{record: at(5)}, has(at(5)), "b"},
		"one is old":                         {at(5), has(at(4)), has(at(5)), "b"},
		"only an old one":                    {at(5), has(at(4)), gone, "stale"},
		"only one that was being rebuilt":    {at(5), has(at(0)), gone, "stale"},
		"only one without a record":          {at(5), has(nil), gone, "stale"},
		"a crash in the middle of a record":  {at(5), has(at(6, alone)), has(at(5)), "ab"},
		"and then the other went on alone":   {at(6), has(at(6, lost)), has(at(6)), "b"},
		"one has gone on elsewhere":          {at(5), has(at(5)), has(at(7)), "disagrees"},
		"if only for a start":                {at(5), has(at(5)), has(at(6, func(r *record) { r.DataDir++ })), "disagrees"},
		"an old data folder":                 {at(2), has(at(7)), has(at(8, alone)), "b"},
		"no data folder":                     {nil, has(at(5)), has(at(5)), "ab"},
		"no data folder, and one copy":       {nil, gone, has(at(5)), "unproven"},
		"which knows that it was alone":      {nil, gone, has(at(5, alone)), "b"},
		"a record that failed, and the next": {nil, has(at(6, lost)), has(at(6, alone)), "b"},
		"the same, with an old data folder":  {at(2), has(at(6, lost)), has(at(6, alone)), "b"},
		"two starts, each on one copy":       {nil, has(at(6, alone, lost)), has(at(6, alone)), "tied"},
		"two starts that crashed":            {nil, has(at(6, lost)), has(at(6)), "a"},
		"a mirror is added":                  {nil, has(nil), gone, "a"},
		"to which the log had been copied":   {nil, has(nil), has(nil), "a"},
		"a new log in the mirror's folder":   {at(5, func(r *record) { r.StoreID[0]++ }), gone, has(nil), "b"},
		"nothing":                            {at(5), gone, gone, ""},
	} {
		v, got := judgeCopies(c.witness, store, dataDir, []finding{c.a, c.b}), ""
		for _, part := range []struct {
			holds bool
			word  string
		}{{v.current[0], "a"}, {v.current[1], "b"}, {v.stale, "stale"}, {v.unproven, "unproven"}, {v.disagrees, "disagrees"}, {v.tied, "tied"}} {
			if part.holds {
				got += part.word
			}
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
