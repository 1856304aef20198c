package msgfile

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/keelq/keelq/internal/model/address"
	"github.com/keelq/keelq/internal/model/message"
)

// descriptor is IBM's message descriptor: the values of the "A" lines, by tag.
type descriptor map[string]string

type attributeKind int

const (
	number attributeKind = iota
	characters
	hexadecimal
)

type attribute struct {
	tag     string
	kind    attributeKind
	size    int // in bytes
	initial string
}

const idSize = 24

// attributes are in the order of the file. Values are kept without their padding.
var attributes = []attribute{
	{"VER", number, 4, "2"}, {"RPT", number, 4, "0"}, {"MST", number, 4, "8"}, {"EXP", number, 4, "-1"},
	{"FDB", number, 4, "0"}, {"ENC", number, 4, "546"}, {"CCS", number, 4, "1208"}, {"FMT", characters, 8, ""},
	{"PRI", number, 4, "-1"}, {"PER", number, 4, "2"}, {"MSI", hexadecimal, idSize, ""}, {"COI", hexadecimal, idSize, ""},
	{"BOC", number, 4, "0"}, {"RTQ", characters, 48, ""}, {"RTM", characters, 48, ""}, {"USR", characters, 12, ""},
	{"ACC", hexadecimal, 32, ""}, {"AID", characters, 32, ""}, {"AIX", hexadecimal, 32, strings.Repeat("20", 32)},
	{"PAT", number, 4, "0"}, {"PAN", characters, 28, ""}, {"PTD", characters, 8, ""}, {"PTT", characters, 8, ""},
	{"AOD", characters, 4, ""}, {"AOX", hexadecimal, 4, "20202020"}, {"GRP", hexadecimal, idSize, ""},
	{"MSQ", number, 4, "1"}, {"OFF", number, 4, "0"}, {"MSF", number, 4, "0"}, {"ORL", number, 4, "-1"},
}

const (
	// keptPrefix names the annotations that keep what a message has no field for.
	keptPrefix = "x-opt-mqmd-"

	stringFormat = "MQSTR"
	inGroupFlag  = "8"
	binaryID     = "ID:AMQP_BINARY:"
	uuidID       = "ID:AMQP_UUID:"
	tenth        = 100 // of a second, in milliseconds
)

// KeptField returns a field of IBM's descriptor, by its tag, that a message has from its import.
func KeptField(m *message.Message, tag string) string {
	kept := m.Annotation(keptPrefix + tag)
	return kept.Str()
}

func attributeTagged(tag string) (attribute, bool) {
	i := slices.IndexFunc(attributes, func(a attribute) bool { return a.tag == tag })
	if i < 0 {
		return attribute{}, false
	}
	return attributes[i], true
}

// parse checks a value, and gives it the one spelling under which it is compared.
func (a attribute) parse(text string) (string, error) {
	text = strings.TrimRight(text, " \t\x00")
	switch {
	case text == "" && a.kind != characters:
		return a.initial, nil
	case a.kind == number:
		n, err := strconv.ParseInt(strings.TrimSpace(text), 10, 32)
		if err != nil {
			return "", fmt.Errorf("%s is %.40q; make it a whole number of 32 bits", a.tag, text)
		}
		return strconv.FormatInt(n, 10), nil
	case a.kind == hexadecimal:
		b, err := hex.DecodeString(strings.TrimSpace(text))
		if err != nil || len(b) > a.size {
			return "", fmt.Errorf("%s is %.80q; make it up to %d pairs of hexadecimal digits", a.tag, text, a.size)
		}
		return fmt.Sprintf("%X", bytes.TrimRight(b, "\x00")), nil
	case !utf8.ValidString(text):
		return "", fmt.Errorf("%s is %.80q, which is not UTF-8; write this value in UTF-8, and leave the S and T lines as they are", a.tag, text)
	case len(text) > a.size:
		return "", fmt.Errorf("%s is %.80q; shorten it to %d bytes", a.tag, text, a.size)
	}
	return text, nil
}

// padded is a value as the file has it.
func (a attribute) padded(value string) string {
	switch a.kind {
	case hexadecimal:
		return value + strings.Repeat("0", 2*a.size-len(value))
	case characters:
		return value + strings.Repeat(" ", a.size-len(value))
	}
	return value
}

// describe returns what IBM MQ would know of d at the time now. A value that
// does not fit its attribute is left out: cut short, a name would be another's.
func describe(d *draft, now int64) descriptor {
	own := descriptor{"MSI": idAsHex(d.ID), "COI": idAsHex(d.CorrelationID), "GRP": idAsHex(d.GroupID), "USR": string(d.UserID)}
	own["RTM"], own["RTQ"] = address.Split(d.ReplyTo)
	if d.BodyKind == message.Text {
		own["FMT"] = stringFormat
	}
	if d.priority != message.DefaultPriority {
		own["PRI"] = strconv.Itoa(int(d.priority))
	}
	own["PER"] = [...]string{message.NonPersistent: "0", message.Persistent: "1", message.AsQueue: "2"}[d.persistence]
	if d.expiry != nil && *d.expiry != 0 {
		left := max(*d.expiry, now) - now
		own["EXP"] = strconv.FormatInt(min(max(left/tenth, 1), math.MaxInt32), 10)
	}
	if at := time.UnixMilli(d.putTime).UTC(); d.putTime > 0 {
		own["PTD"], own["PTT"] = at.Format("20060102"), strings.Replace(at.Format("150405.00"), ".", "", 1)
	}
	if d.GroupID != "" {
		own["MSF"], own["MSQ"] = inGroupFlag, fmt.Sprint(max(d.GroupSequence, 1))
	}

	md := descriptor{}
	for _, a := range attributes {
		kept, _ := d.Annotations[keptPrefix+a.tag].(string)
		text := cmp.Or(kept, own[a.tag])
		value, err := a.parse(text)
		if err != nil || oneLine(text) != text {
			value = a.initial
		}
		md[a.tag] = value
	}
	return md
}

// idAsHex fits an id into IBM's 24 bytes. A longer one is hashed, so that ids
// that were equal stay equal and others stay apart.
func idAsHex(id string) string {
	if full, ok := message.IBMID(id); ok {
		return hex.EncodeToString(full[:])
	}
	b := []byte(id)
	for _, prefix := range []string{binaryID, uuidID} {
		digits, ok := strings.CutPrefix(id, prefix)
		if prefix == uuidID {
			digits = strings.ReplaceAll(digits, "-", "")
		}
		if decoded, err := hex.DecodeString(digits); ok && err == nil {
			b = decoded
			break
		}
	}
	if len(b) > idSize {
		sum := sha256.Sum256(b)
		b = sum[:idSize]
	}
	return hex.EncodeToString(b)
}

func idFromHex(prefix, digits string) string {
	if digits == "" {
		return ""
	}
	return prefix + attribute{kind: hexadecimal, size: idSize}.padded(digits)
}

// apply gives d each value of md that differs from the one in before.
func (md descriptor) apply(d *draft, before descriptor, now int64) error {
	for _, a := range attributes {
		if value, ok := md[a.tag]; ok && value != before[a.tag] {
			if err := md.applyOne(d, a.tag, now); err != nil {
				return err
			}
		}
	}
	return nil
}

func (md descriptor) applyOne(d *draft, tag string, now int64) error {
	value := md[tag]
	n, _ := strconv.ParseInt(value, 10, 32) // parse has checked those that are numbers
	switch tag {
	case "VER", "BOC":
	case "EXP":
		if n == 0 || n < -1 {
			return fmt.Errorf("EXP is %d; make it tenths of a second from 1 up, or -1 for never", n)
		}
		if d.expiry, d.AbsoluteExpiry = new(int64), 0; n > 0 {
			*d.expiry = now + n*tenth
		}
	case "PRI":
		if d.priority = message.DefaultPriority; n >= 0 {
			d.priority = uint8(min(n, message.MaxPriority))
		}
	case "PER":
		if n < 0 || n > 2 {
			return fmt.Errorf("PER is %d; make it 1 for persistent, 0 for not, or 2 to follow the queue", n)
		}
		d.persistence = [...]message.Persistence{message.NonPersistent, message.Persistent, message.AsQueue}[n]
	case "MSI":
		d.ID = idFromHex(binaryID, value)
	case "COI":
		d.CorrelationID = idFromHex(binaryID, value)
	case "GRP":
		d.GroupID = idFromHex("ID:", strings.ToLower(value)) // as IBM's JMS shows it
		d.GroupSequence = max(d.GroupSequence, 1)
	case "MSQ":
		d.GroupSequence = uint32(n)
	case "RTQ":
		d.ReplyTo = value
	case "USR":
		d.UserID = []byte(value)
	case "PTD", "PTT":
		clock := (md["PTT"] + "00000000")[:8]
		if at, err := time.Parse("20060102150405.00", md["PTD"]+clock[:6]+"."+clock[6:]); err == nil && at.Unix() > 0 {
			d.putTime = at.UnixMilli()
			d.CreationTime = cmp.Or(d.CreationTime, d.putTime)
		} else { // an application may put anything there
			d.annotate(keptPrefix+tag, value)
		}
	default:
		d.annotate(keptPrefix+tag, value)
	}
	return nil
}

// asciiCharacterSets are the common coded character sets that extend ASCII.
var asciiCharacterSets = []string{"367", "437", "813", "819", "850", "858", "912", "923", "1051", "1250", "1252", "5348"}

// isUTF8 says whether body is known to be text that needs no conversion. Other
// text stays bytes: labels are too often wrong to convert by them.
func (md descriptor) isUTF8(body []byte) bool {
	if md["FMT"] != stringFormat {
		return false
	}
	if slices.Contains(asciiCharacterSets, md["CCS"]) {
		return !slices.ContainsFunc(body, func(c byte) bool { return c >= utf8.RuneSelf })
	}
	return slices.Contains([]string{"", "0", "1208"}, md["CCS"]) && utf8.Valid(body)
}

// draft makes a message of one that IBM MQ wrote.
func (md descriptor) draft(body []byte, now int64) (*draft, error) {
	d := newDraft()
	d.Body = body
	takeRFH2(d, md)
	if d.CorrelationID != "" {
		delete(md, "COI")
	}
	if d.GroupID != "" {
		delete(md, "GRP")
	}
	if md.isUTF8(d.Body) {
		d.BodyKind = message.Text
	}
	return d, md.apply(d, describe(d, now), now)
}
