package object

import (
	"maps"
	"strconv"
)

// Text is an attribute's value, or its default. A subscription, being a queue,
// has a local queue's defaults for what only queues have. Any other attribute
// that the kind lacks is empty.
func (d *Def) Text(name string) string {
	if value, ok := d.Attrs[name]; ok {
		return value
	}
	return defaultOf(d.Kind, name)
}

// Int is a numeric attribute's value. A keyword such as NOLIMIT, OFF or DEFAULT
// gives -1, as does an attribute that the kind lacks.
func (d *Def) Int(name string) int64 {
	text := d.Text(name)
	if text == "" || text[0] > '9' { // spares ParseInt's error value
		return -1
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return -1
	}
	return n
}

// With returns a copy of d with some attributes changed. It does not check
// them; Attr.Parse does.
func (d *Def) With(attrs map[string]string) *Def {
	changed := *d
	changed.Attrs = make(map[string]string, len(d.Attrs))
	maps.Copy(changed.Attrs, d.Attrs)
	maps.Copy(changed.Attrs, attrs)
	maps.DeleteFunc(changed.Attrs, func(name, value string) bool { return value == defaultOf(d.Kind, name) })
	if len(changed.Attrs) == 0 {
		changed.Attrs = nil
	}
	return &changed
}

// Public returns the definition without its secrets, for showing it as it is stored.
func (d *Def) Public() *Def {
	public := d
	for name, value := range d.Attrs {
		if attr := Lookup(d.Kind, name); value != "" && (name == Verifier || attr != nil && attr.Secret) {
			public = public.With(map[string]string{name: "(hidden)"})
		}
	}
	return public
}

func defaultOf(kind Kind, name string) string {
	if attr := Lookup(kind, name); attr != nil {
		return attr.Default
	}
	if kind == Sub {
		return defaultOf(QLocal, name)
	}
	return ""
}
