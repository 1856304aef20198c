package msgfile

import (
	"bufio"
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// A dmpmqmsg file, where the "keelq" comments are ours and IBM's tool skips them:
//
//   - DMPMQMSG Version:keelq-1 Created:Fri Oct  2 12:20:12 2026
//
//   - Qmgr  = QM1
//
//   - Queue = ORDERS
//
//   - keelq message {"bodyType":"text",...}    all but the body, as in JSON Lines
//     A VER 2                                    the descriptor
//     ...
//     X 6869                                     the body
//
//   - keelq end 2 bytes                        shows that nothing was cut off
const (
	ourHeader    = "* DMPMQMSG Version:keelq-"
	messageStart = "* keelq message "
	messageEnd   = "* keelq end "

	// A comment that goes on ends in a backslash, and its next line starts with this.
	messageMore = "* keelq more "
	goesOn      = `\`

	bytesPerLine = 25
	// commentPerLine keeps a line within the 1,023 bytes that qload reads at once. It
	// would take the rest of a longer one for a line of its own.
	commentPerLine = 1000
)

func endLine(bodySize int) string { return fmt.Sprintf("%s%d bytes", messageEnd, bodySize) }

// oneLine keeps text from starting a line of its own, or driving a terminal.
func oneLine(s string) string {
	return strings.Map(func(c rune) rune {
		if unicode.IsGraphic(c) {
			return c
		}
		return '?'
	}, s)
}

func writeDumpHeader(w *bufio.Writer, qmgrName, queueName string) {
	fmt.Fprintf(w, "%s%d Created:%s\n* Qmgr  = %s\n* Queue = %s\n\n",
		ourHeader, formatVersion, time.Now().Format(time.ANSIC), oneLine(qmgrName), oneLine(queueName))
}

func writeComment(w *bufio.Writer, comment []byte) {
	start := messageStart
	for len(comment) > commentPerLine {
		end := commentPerLine
		for !utf8.RuneStart(comment[end]) {
			end--
		}
		fmt.Fprintf(w, "%s%s%s\n", start, comment[:end], goesOn)
		start, comment = messageMore, comment[end:]
	}
	fmt.Fprintf(w, "%s%s\n", start, comment)
}

// writeDump checks only its last write, since w keeps the first error.
func writeDump(w *bufio.Writer, d *draft, backouts uint32) error {
	now := time.Now().UnixMilli()
	r := recordOf(d)
	r.Exported = instant(now)
	comment, err := marshal(r)
	if err != nil {
		return err
	}
	writeComment(w, comment)

	md := describe(d, now)
	md["BOC"] = fmt.Sprint(min(backouts, 1<<31-1))
	// Two attributes have a text form and a hexadecimal one, and take only one.
	for text, digits := range map[string]string{"AID": "AIX", "AOD": "AOX"} {
		if md[text] == "" {
			delete(md, text)
		} else {
			delete(md, digits)
		}
	}
	for _, a := range attributes {
		if value, ok := md[a.tag]; ok {
			fmt.Fprintf(w, "A %s %s\n", a.tag, a.padded(value))
		}
	}

	for at := 0; at == 0 || at < len(d.Body); at += bytesPerLine { // an empty body needs a line too
		fmt.Fprintf(w, "X %X\n", d.Body[at:min(at+bytesPerLine, len(d.Body))])
	}
	_, err = w.WriteString(endLine(len(d.Body)) + "\n\n")
	return err
}
