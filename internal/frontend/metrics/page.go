package metrics

import (
	"bufio"
	"compress/gzip"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"
)

// page streams Prometheus's text format. The client library would first build every series as
// several objects, which for many queues takes longer than a scrape may.
type page struct {
	*bufio.Writer
	zip *gzip.Writer // nil if the answer is not compressed
	// err is that of the first write that failed, which means that the client has gone.
	err error
}

// beginPage must be followed by end.
func beginPage(w http.ResponseWriter, r *http.Request) *page {
	p, to := &page{}, io.Writer(w)
	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	if w.Header().Add("Vary", "Accept-Encoding"); acceptsGzip(r) {
		w.Header().Set("Content-Encoding", "gzip")
		p.zip, _ = gzip.NewWriterLevel(w, gzip.BestSpeed) // a valid level
		to = p.zip
	}
	p.Writer = bufio.NewWriterSize(to, 64<<10)
	return p
}

func acceptsGzip(r *http.Request) bool {
	for offer := range strings.SplitSeq(strings.Join(r.Header.Values("Accept-Encoding"), ","), ",") {
		coding, weight, _ := strings.Cut(strings.ToLower(strings.ReplaceAll(offer, " ", "")), ";q=")
		if q, err := strconv.ParseFloat(weight, 64); coding == "gzip" {
			return err != nil || q > 0
		}
	}
	return false
}

func (p *page) end() {
	if p.Flush() == nil && p.zip != nil {
		_ = p.zip.Close() // there is nobody to tell
	}
}

func (p *page) family(name, help, kind string) {
	_, p.err = p.WriteString("# HELP " + name + " " + help + "\n# TYPE " + name + " " + kind + "\n")
}

// series writes one line. Its labels are the subject's, and then more, which begin with a comma.
func (p *page) series(name, suffix string, subject, more labels, value float64) {
	b := append(append(append(p.AvailableBuffer(), name...), suffix...), '{')
	b = append(append(append(b, subject...), more...), "} "...)
	_, p.err = p.Write(append(appendNumber(b, value), '\n'))
}

func appendNumber(b []byte, value float64) []byte {
	if value == math.Trunc(value) && math.Abs(value) < 1e6 { // the same text, sooner
		return strconv.AppendInt(b, int64(value), 10)
	}
	return strconv.AppendFloat(b, value, 'g', -1, 64)
}

// labels are as they stand between a series' braces.
type labels string

var escapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

func label(name, value string) labels { return labels("").and(name, value)[1:] }

func (l labels) and(name, value string) labels {
	return labels(string(l) + "," + name + `="` + escapes.Replace(value) + `"`)
}
