package metrics

import "github.com/keelq/keelq/internal/base/stats"

// table holds the metrics of one kind of subject, such as a queue.
type table[S any] []metric[S]

type metric[S any] struct {
	name, help, kind string
	// has is nil if every subject has the figure.
	has   func(*S) bool
	write func(*page, *S, labels)
}

func gauge[S any, N int | int64 | uint64 | float64](name, help string, value func(*S) N) metric[S] {
	return metric[S]{name: name, help: help, kind: "gauge", write: func(p *page, s *S, of labels) { p.series(name, "", of, "", float64(value(s))) }}
}

// flag is a gauge of 1 or 0.
func flag[S any](name, help string, set func(*S) bool) metric[S] {
	return gauge(name, help, func(s *S) int {
		if set(s) {
			return 1
		}
		return 0
	})
}

func counter[S any](name, help string, value func(*S) uint64) metric[S] {
	m := gauge(name, help, value)
	m.kind = "counter"
	return m
}

// histogram takes bounds that are ends of the distribution's own buckets.
func histogram[S any](name, help string, bounds []float64, value func(*S) stats.Distribution) metric[S] {
	upTo := make([]labels, len(bounds))
	for i, bound := range bounds {
		upTo[i] = labels("").and("le", string(appendNumber(nil, bound)))
	}
	return metric[S]{name: name, help: help, kind: "histogram", write: func(p *page, s *S, of labels) {
		d := value(s)
		for i, bound := range bounds {
			p.series(name, "_bucket", of, upTo[i], float64(d.Count-d.Above(bound)))
		}
		p.series(name, "_bucket", of, `,le="+Inf"`, float64(d.Count))
		p.series(name, "_sum", of, "", d.Sum)
		p.series(name, "_count", of, "", float64(d.Count))
	}}
}

// when leaves the metric out for the subjects that lack it.
func (m metric[S]) when(has func(*S) bool) metric[S] {
	m.has = has
	return m
}

// write has every metric of every subject. A subject's series share its labels.
func (t table[S]) write(p *page, subjects []S, labelsOf func(*S) labels) {
	shared := make([]labels, len(subjects))
	for i := range subjects {
		shared[i] = labelsOf(&subjects[i])
	}
	for _, m := range t {
		begun := false
		for i := 0; i < len(subjects) && p.err == nil; i++ {
			if m.has != nil && !m.has(&subjects[i]) {
				continue
			}
			if !begun {
				p.family(m.name, m.help, m.kind)
				begun = true
			}
			m.write(p, &subjects[i], shared[i])
		}
	}
}
