package object

import (
	"slices"
	"strings"
)

// The table's rows are in table_*.go; this file has the words they are written in.

const (
	maxNumber       = 999_999_999
	maxMessageBytes = 100 << 20
	maxTopicChars   = 10240
)

var byKind, byName = index(slices.Concat(commonRows(), qmgrRows(), queueRows(), topicRows(), subRows(), listenerRows(), channelRows(), clntConnRows(), processRows(), serviceRows(), nameListRows(), authInfoRows()))

func commonRows() []Attr {
	return slices.Concat(
		on(Kinds,
			text("ALTDATE", 10).readOnly("Date of the last change"),
			text("ALTTIME", 8).readOnly("Time of the last change"),
		),
		on([]Kind{QMgr, QLocal, QModel, Sub},
			text("CRDATE", 10).readOnly("Date of creation"),
			text("CRTIME", 8).readOnly("Time of creation"),
		),
		on([]Kind{QMgr, QLocal, QModel, QAlias, QRemote, Topic},
			text("DESCR", 64).acts("A description, for people"),
			text("CUSTOM", 128).warned("what CUSTOM holds is not read; set CAPEXPRY as an attribute of its own"),
		),
	)
}

func index(rows []Attr) (map[Kind][]*Attr, map[Kind]map[string]*Attr) {
	slices.SortFunc(rows, func(a, b Attr) int { return strings.Compare(a.Name, b.Name) })
	lists, names := map[Kind][]*Attr{}, map[Kind]map[string]*Attr{}
	for _, kind := range Kinds {
		names[kind] = map[string]*Attr{}
	}
	for i, row := range rows {
		for _, kind := range row.Kinds {
			lists[kind] = append(lists[kind], &rows[i])
			names[kind][row.Name] = &rows[i]
		}
	}
	return lists, names
}

func on(kinds []Kind, rows ...Attr) []Attr {
	for i := range rows {
		rows[i].Kinds = kinds
	}
	return rows
}

func text(name string, maxChars int64) Attr { return Attr{Name: name, Type: String, Max: maxChars} }

func objectName(name string) Attr { return Attr{Name: name, Type: Name} }

func number(name, initial string, low, high int64, keywords ...string) Attr {
	return Attr{Name: name, Type: Number, Default: initial, Min: low, Max: high, Keywords: keywords}
}

// oneOf takes keywords separated by blanks. The first is the default.
func oneOf(name, keywords string) Attr {
	words := strings.Fields(keywords)
	return Attr{Name: name, Type: Keyword, Default: words[0], Keywords: words}
}

func flag(name, initial string) Attr {
	return Attr{Name: name, Type: Flag, Default: initial, Keywords: []string{"YES", "NO"}}
}

func (a Attr) with(effect Effect, help string, harmless []string) Attr {
	a.Effect, a.Help, a.Harmless = effect, help, harmless
	return a
}

func (a Attr) acts(help string) Attr     { return a.with(Acts, help, nil) }
func (a Attr) kept(help string) Attr     { return a.with(Kept, help, nil) }
func (a Attr) readOnly(help string) Attr { return a.with(ReadOnly, help, nil) }

func (a Attr) warned(missing string, harmless ...string) Attr {
	return a.with(Warned, missing, harmless)
}

func (a Attr) refused(missing string, harmless ...string) Attr {
	return a.with(Refused, missing, harmless)
}

func (a Attr) keptOn(chltypes ...string) Attr {
	a.KeptOn = chltypes
	return a
}

func (a Attr) own() Attr {
	a.Own = true
	return a
}

func (a Attr) list() Attr {
	a.List = true
	return a
}

func (a Attr) secret() Attr {
	a.Secret = true
	return a
}

func (a Attr) guards() Attr {
	a.Guards = true
	return a
}

func (a Attr) aims() Attr {
	a.Aims = true
	return a
}

// What is missing, where several attributes depend on it.
const (
	noClusters = "there are no clusters, so no other queue manager learns of this"
	noEvents   = "these event messages are not written"
)
