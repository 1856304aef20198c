package textfile

import (
	"bytes"
	"fmt"
	"iter"
	"strconv"
	"unicode"
	"unicode/utf16"
)

const escapeSize = len(`\u0000`)

// CheckEscapes refuses JSON with half of a surrogate pair, which encoding/json would
// read as U+FFFD. Python writes such halves for bytes that were not text.
func CheckEscapes(json []byte) error {
	pairEnd := 0
	for at, c := range escapes(json) {
		if at < pairEnd || !utf16.IsSurrogate(c) {
			continue
		}
		if utf16.DecodeRune(c, escaped(json[at+escapeSize:])) == unicode.ReplacementChar {
			return fmt.Errorf("%s is half of a character; write the whole character, or give bytes as base64", json[at:at+escapeSize])
		}
		pairEnd = at + 2*escapeSize
	}
	return nil
}

// WasReplaced says whether json.Marshal met a string that is not UTF-8. It escapes the
// U+FFFD that it puts there, and no other.
func WasReplaced(marshaled []byte) bool {
	for _, c := range escapes(marshaled) {
		if c == unicode.ReplacementChar {
			return true
		}
	}
	return false
}

// escapes yields the offset of each escape, and what escaped makes of it.
func escapes(json []byte) iter.Seq2[int, rune] {
	return func(yield func(int, rune) bool) {
		for at := 0; at < len(json); at += len(`\\`) {
			skipped := bytes.IndexByte(json[at:], '\\')
			if at += skipped; skipped < 0 || !yield(at, escaped(json[at:])) {
				return
			}
		}
	}
}

// escaped returns the value of the \u escape with which b starts, or else 0.
func escaped(b []byte) rune {
	if len(b) < escapeSize || b[0] != '\\' || b[1] != 'u' {
		return 0
	}
	n, _ := strconv.ParseUint(string(b[2:escapeSize]), 16, 16) // bad digits are the parser's to report
	return rune(n)
}
