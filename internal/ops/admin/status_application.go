package admin

import (
	"maps"
	"slices"

	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/object"
)

// application is the connections that have one APPLTAG. Each is an instance of it.
type application struct {
	instances  int
	qmgr, qmid string
}

func constantColumn(name, value string) column[application] {
	return textColumn(name, "Always "+value, func(application) string { return value })
}

var applicationColumns = columns[application]{
	numberColumn("COUNT", "Connections that have this APPLTAG", func(a application) int { return a.instances }),
	numberColumn("MOVCOUNT", "Always 0: no connection is moved to another queue manager", func(application) int { return 0 }),
	numberColumn("CONNS", "Always 1: each connection is an instance", func(application) int { return 1 }),
	textColumn("CLUSTER", "Always blank", func(application) string { return "" }),
	textColumn("QMNAME", "This queue manager", func(a application) string { return a.qmgr }),
	textColumn("QMID", "Its QMID", func(a application) string { return a.qmid }),
	constantColumn("ACTIVE", "YES"), constantColumn("MOVABLE", "NO"), constantColumn("BALANCED", "NOTAPPLIC"), constantColumn("BALSTATE", "NOTAPPLIC"),
}

// ApplicationFields are those of Applications.
var ApplicationFields = applicationColumns.fields()

// Applications has a row of that type for each application or, if it is LOCAL, for each instance.
func (a Reports) Applications(rowType string, q Query) ([]Object, error) {
	return a.list(q, ApplicationFields, auth.OnQMgr(auth.Display), func(l *listing) error {
		instances := map[string]int{}
		for _, c := range a.view().Connections() {
			if MatchName(l.Name, c.Application) {
				instances[c.Application]++
			}
		}
		qmid := identity["QMID"](a.Name(), a.m.Object(object.QMgr, ""))
		for _, name := range slices.Sorted(maps.Keys(instances)) {
			rows, each := 1, instances[name]
			if rowType == "LOCAL" {
				rows, each = each, rows
			}
			for range rows {
				l.add(Object{Type: rowType, Name: name}, applicationColumns.of(application{each, a.Name(), qmid}))
			}
		}
		return nil
	})
}
