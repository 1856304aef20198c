package main

import (
	"fmt"
	"html"
	"math"
	"strconv"
	"strings"
)

// chart is a line chart with its own background, so that it reads on any page.
type chart struct {
	title, xLabel string
	// ticks label the points along x, which are evenly spaced. An empty one is left out.
	ticks []string
	lines []line
}

type line struct {
	name   string
	values []float64
}

// Dashes tell the lines apart where colour does not.
var strokes = []string{`stroke="#0072b2"`, `stroke="#d55e00" stroke-dasharray="7 3"`, `stroke="#009e73" stroke-dasharray="2 3"`, `stroke="#a4508b" stroke-dasharray="9 3 2 3"`}

func (c *chart) svg() []byte {
	const width, height, left, right, top, bottom = 680, 310, 62.0, 660.0, 66.0, 262.0
	var b strings.Builder
	text := func(x, y float64, attributes, s string) {
		fmt.Fprintf(&b, "<text x=\"%.0f\" y=\"%.0f\" %s>%s</text>\n", x, y, attributes, html.EscapeString(s))
	}
	var most float64
	for _, l := range c.lines {
		for _, v := range l.values {
			most = max(most, v)
		}
	}
	step := roundStep(most / 5)
	steps := max(math.Ceil(most/step), 1)
	x := func(i int) float64 { return left + (right-left)*float64(i)/float64(max(len(c.ticks)-1, 1)) }
	y := func(v float64) float64 { return bottom - (bottom-top)*v/(steps*step) }

	fmt.Fprintf(&b, "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" viewBox=\"0 0 %[1]d %[2]d\" role=\"img\" font-family=\"sans-serif\" font-size=\"12\" fill=\"#24292f\">\n", width, height)
	fmt.Fprintf(&b, "<title>%s</title>\n<rect width=\"100%%\" height=\"100%%\" rx=\"6\" fill=\"#fff\"/>\n", html.EscapeString(c.title))
	text(14, 22, `font-size="14" font-weight="bold"`, c.title)
	for i := 0.0; i <= steps; i++ {
		fmt.Fprintf(&b, "<path d=\"M%.0f %.0fH%.0f\" stroke=\"#d8dee4\"/>\n", left, y(i*step), right)
		text(left-8, y(i*step)+4, `text-anchor="end"`, strconv.FormatFloat(i*step, 'f', -1, 32))
	}
	for i, tick := range c.ticks {
		if tick != "" {
			text(x(i), bottom+18, `text-anchor="middle"`, tick)
		}
	}
	text((left+right)/2, bottom+37, `text-anchor="middle"`, c.xLabel)
	for i, l := range c.lines {
		key := left + (right-left)*float64(i)/float64(len(c.lines))
		text(key+30, 47, `text-anchor="start"`, l.name)
		fmt.Fprintf(&b, "<path fill=\"none\" stroke-width=\"2\" stroke-linejoin=\"round\" %s d=\"M%.0f 43h24M", strokes[i], key)
		for j, v := range l.values {
			fmt.Fprintf(&b, " %.0f %.0f", x(j), y(v))
		}
		b.WriteString("\"/>\n")
	}
	return []byte(b.String() + "</svg>\n")
}

// roundStep is the least of 1, 2 or 5 times a power of ten that reaches v.
func roundStep(v float64) float64 {
	if v <= 0 {
		return 1
	}
	power := math.Pow(10, math.Floor(math.Log10(v)))
	for _, m := range []float64{1, 2, 5} {
		if m*power >= v {
			return m * power
		}
	}
	return 10 * power
}
