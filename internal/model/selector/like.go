package selector

import "unicode/utf8"

const noEscape rune = -1

// Steps of a pattern, beside the literal bytes 0 to 255.
const (
	anyCharacter = -1 - iota // _
	anyText                  // %
)

// pattern is a LIKE pattern as an automaton over UTF-8 bytes. State i means that i
// steps other than % have matched. All states advance at once, as bits, so there is
// no backtracking: each byte of text costs one operation for each 64 steps.
type pattern struct {
	final int
	words int // in a set of states
	// Bytes that the pattern does not tell apart share a class, to keep moves small.
	class [256]uint8
	moves []move // words for each class
}

// move says which states a byte can enter from the one before, and can stay in.
type move struct{ enter, stay uint64 }

// The classes of the bytes that are not in the pattern.
const (
	classFirstByte = iota
	classLaterByte
)

// compilePattern returns nil if text ends with the escape character.
func compilePattern(text string, escape rune) *pattern {
	steps, ok := patternSteps(text, escape)
	if !ok {
		return nil
	}
	p := &pattern{words: len(steps)/64 + 1}
	// Valid UTF-8 uses 243 byte values, so the classes fit a byte.
	samples := []byte{classFirstByte: 0, classLaterByte: 0x80}
	for b := 0x80; b < 0xc0; b++ {
		p.class[b] = classLaterByte
	}
	for _, step := range steps {
		if step >= 0 && p.class[step] <= classLaterByte {
			p.class[step] = uint8(len(samples))
			samples = append(samples, byte(step))
		}
	}
	p.moves = make([]move, len(samples)*p.words)
	for _, step := range steps {
		if step != anyText {
			p.final++
		}
		word, bit := p.final/64, uint64(1)<<(p.final%64)
		if step >= 0 {
			p.moves[int(p.class[step])*p.words+word].enter |= bit
			continue
		}
		for class, sample := range samples {
			if m := &p.moves[class*p.words+word]; step == anyCharacter && utf8.RuneStart(sample) {
				m.enter |= bit
			} else {
				m.stay |= bit
			}
		}
	}
	return p
}

func patternSteps(text string, escape rune) (steps []int, ok bool) {
	escaped := false
	for _, r := range text {
		switch {
		case !escaped && r == escape:
			escaped = true
		case !escaped && r == '_':
			steps = append(steps, anyCharacter)
		case !escaped && r == '%':
			steps = append(steps, anyText)
		default:
			escaped = false
			for _, b := range []byte(string(r)) {
				steps = append(steps, int(b))
			}
		}
	}
	return steps, !escaped
}

func (p *pattern) matches(text []byte) bool {
	var small [4]uint64
	states := small[:min(p.words, len(small))]
	if p.words > len(small) {
		states = make([]uint64, p.words)
	}
	states[0] = 1
	for _, b := range text {
		moves := p.moves[int(p.class[b])*p.words:]
		var carry, alive uint64
		for i, s := range states {
			states[i] = (s<<1|carry)&moves[i].enter | s&moves[i].stay
			carry, alive = s>>63, alive|states[i]
		}
		if alive == 0 {
			return false
		}
	}
	return states[p.final/64]>>(p.final%64)&1 != 0
}
