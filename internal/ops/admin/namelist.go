package admin

import (
	"strings"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/object"
)

// resolveNameList returns the list as it is stored: without blanks around its names, or empty ones.
func resolveNameList(def *object.Def) (*object.Def, error) {
	var names []string
	for _, name := range object.Names(def) {
		if name = strings.TrimSpace(name); name == "" {
			continue
		} else if err := object.CheckName(name); err != nil {
			return nil, err
		}
		names = append(names, name)
	}
	if len(names) > object.MaxNames {
		return nil, reason.OptionsError.Errorf("NAMELIST %s would have %d names; give at most %d", def.Name, len(names), object.MaxNames)
	}
	return def.With(map[string]string{"NAMES": strings.Join(names, ",")}), nil
}
