package admin

import "github.com/keelq/keelq/internal/model/object"

// column is a field of a status, with the way to get it from a T.
type column[T any] struct {
	*object.Attr
	get func(T) any
}

type columns[T any] []column[T]

func textColumn[T any](name, help string, get func(T) string) column[T] {
	return column[T]{&object.Attr{Name: name, Help: help, Effect: object.ReadOnly}, func(t T) any { return get(t) }}
}

func numberColumn[T any, N int | int64 | uint64](name, help string, get func(T) N) column[T] {
	return mixedColumn(name, help, func(t T) any { return int64(get(t)) })
}

// mixedColumn is an int64, or else one of the keywords.
func mixedColumn[T any](name, help string, get func(T) any, keywords ...string) column[T] {
	return column[T]{&object.Attr{Name: name, Help: help, Effect: object.ReadOnly, Type: object.Number, Keywords: keywords}, get}
}

func (cs columns[T]) fields() Fields {
	fields := make(Fields, len(cs))
	for i, c := range cs {
		fields[i] = c.Attr
	}
	return fields
}

// of gives the attributes of one row, for listing.add.
func (cs columns[T]) of(row T) func(attr string) any {
	return func(attr string) any {
		for _, c := range cs {
			if c.Name == attr {
				return c.get(row)
			}
		}
		return nil
	}
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
