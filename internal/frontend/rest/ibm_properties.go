package rest

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// The header ibm-mq-usr is a list of name;value;type, divided by commas. A name or
// a value may be in double quotes, with \ before any " or \ inside.
const ibmTerm = `\s*("(?:[^"\\]|\\.)*"|[^;,"]*?)\s*`

var (
	ibmProperty = regexp.MustCompile(`^` + ibmTerm + `;` + ibmTerm + `;\s*(\w+)\s*(?:,|$)`)
	escaped     = regexp.MustCompile(`\\(["\\])`)
	escaper     = strings.NewReplacer(`"`, `\"`, `\`, `\\`)
)

func unquote(term string) string {
	if !strings.HasPrefix(term, `"`) {
		return term
	}
	return escaped.ReplaceAllString(term[1:len(term)-1], "$1")
}

func quote(text string) string { return `"` + escaper.Replace(text) + `"` }

func parseIBMProperties(list string) (map[string]any, error) {
	properties := map[string]any{}
	for list != "" {
		match := ibmProperty.FindStringSubmatch(list)
		if match == nil {
			return nil, badRequest(`%s cannot be read from %.40q on; write name;value;type, as in region;"EU";string`, ibmProperties, list)
		}
		name := unquote(match[1])
		value, ok := parseIBMValue(unquote(match[2]), strings.ToLower(match[3]))
		if _, twice := properties[name]; twice || name == "" || !ok {
			return nil, badRequest("%s has %.60q; give each property one name of its own, and a value that fits its type: boolean, byte, short, integer, long, float, double or string", ibmProperties, match[0])
		}
		properties[name], list = value, list[len(match[0]):]
	}
	return properties, nil
}

func parseIBMValue(text, kind string) (value any, ok bool) {
	switch kind {
	case "string":
		return text, true
	case "boolean":
		return strings.EqualFold(text, "true"), strings.EqualFold(text, "true") || strings.EqualFold(text, "false")
	case "byte":
		return parseInteger[int8](text)
	case "short":
		return parseInteger[int16](text)
	case "integer":
		return parseInteger[int32](text)
	case "long":
		return parseInteger[int64](text)
	case "float":
		f, err := strconv.ParseFloat(text, 32)
		return float32(f), err == nil
	case "double":
		f, err := strconv.ParseFloat(text, 64)
		return f, err == nil
	}
	return nil, false
}

func parseInteger[T int8 | int16 | int32 | int64](text string) (any, bool) {
	n, err := strconv.ParseInt(text, 10, 64)
	return T(n), err == nil && int64(T(n)) == n
}

var ibmTypes = map[string]string{
	"bool": "boolean", "int8": "byte", "int16": "short", "int32": "integer", "int64": "long",
	"uint8": "short", "uint16": "integer", "uint32": "long", "float32": "float", "float64": "double",
}

// formatIBMProperties gives a value of a type that JMS lacks as a string.
func formatIBMProperties(properties map[string]any) string {
	var list []string
	for _, name := range slices.Sorted(maps.Keys(properties)) {
		value := properties[name]
		if strings.ContainsAny(name, `;,"`) || name != strings.TrimSpace(name) {
			name = quote(name)
		}
		if kind, ok := ibmTypes[fmt.Sprintf("%T", value)]; ok {
			list = append(list, fmt.Sprintf("%s;%v;%s", name, value, kind))
		} else if b, ok := value.([]byte); ok {
			list = append(list, fmt.Sprintf(`%s;"%X";string`, name, b))
		} else if value != nil {
			list = append(list, name+";"+quote(fmt.Sprint(value))+";string")
		}
	}
	return strings.Join(list, ",")
}
