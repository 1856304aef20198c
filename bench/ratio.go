package main

import (
	"fmt"
	"math"
)

// ratio is the geometric mean of some ratios, with its 95% confidence interval.
type ratio struct {
	mean, low, high float64
	pairs           int
}

// pairedRatio divides each of a's figures by b's of the same round, so that the machine's drift cancels.
func pairedRatio(a, b []sample, f figure) ratio {
	var logs []float64
	for _, x := range a {
		for _, y := range b {
			if x.round == y.round && f(x) > 0 && f(y) > 0 {
				logs = append(logs, math.Log(f(x)/f(y)))
			}
		}
	}
	n := float64(len(logs))
	var mean, squares float64
	for _, l := range logs {
		mean += l / n
	}
	for _, l := range logs {
		squares += (l - mean) * (l - mean)
	}
	margin := math.Inf(1)
	if n > 1 {
		margin = studentT(len(logs)-1) * math.Sqrt(squares/(n-1)/n)
	}
	return ratio{math.Exp(mean), math.Exp(mean - margin), math.Exp(mean + margin), len(logs)}
}

// studentT is the 97.5th percentile of Student's distribution, to within 0.3%.
func studentT(degrees int) float64 {
	if few := []float64{12.706, 4.303, 3.182, 2.776}; degrees <= len(few) {
		return few[degrees-1]
	}
	d := float64(degrees)
	return 1.96 + 2.372/d + 2.823/(d*d) + 2.556/(d*d*d)
}

func (r ratio) String() string {
	switch r.pairs {
	case 0:
		return "none"
	case 1:
		return fmt.Sprintf("%.2f", r.mean)
	}
	return fmt.Sprintf("%.2f (%.2f to %.2f)", r.mean, r.low, r.high)
}
