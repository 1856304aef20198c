package msgfile

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"encoding/xml"
	"strconv"
	"strings"
	"unicode/utf8"
)

// IBM MQ carries a message's properties in front of its body, in a header whose
// integers are in either byte order:
//
//	| "RFH " | version 4 | length 4 | encoding 4 | character set 4 | format 8 |
//	| flags 4 | character set of the folders 4 | { length 4 | folder, as XML } ...
const (
	rfh2Format    = "MQHRF2"
	rfh2FixedSize = 36
	// maxRFH2 leaves room for the header and its properties in message.MaxOverhead.
	maxRFH2 = 256 << 10
)

type element struct {
	XMLName  xml.Name
	Type     string    `xml:"dt,attr"`
	Nil      bool      `xml:"nil,attr"`
	Text     string    `xml:",chardata"`
	Children []element `xml:",any"`
}

// takeRFH2 turns the header into properties, and has md describe what follows
// it. The header is kept as an annotation. One that cannot be read stays in the body.
func takeRFH2(d *draft, md descriptor) {
	b := d.Body
	if md["FMT"] != rfh2Format || len(b) < rfh2FixedSize || string(b[:4]) != "RFH " {
		return
	}
	var order binary.ByteOrder = binary.LittleEndian
	if order.Uint32(b[4:]) != 2 {
		order = binary.BigEndian
	}
	size := order.Uint32(b[8:])
	if order.Uint32(b[4:]) != 2 || size < rfh2FixedSize || size > uint32(min(len(b), maxRFH2)) {
		return
	}
	folders, ok := parseFolders(b[rfh2FixedSize:size], order)
	format := strings.TrimRight(string(b[20:28]), " \x00")
	if !ok || !utf8.ValidString(format) {
		return
	}
	for _, folder := range folders {
		for _, e := range folder.Children {
			d.takeElement(folder.XMLName.Local, e)
		}
	}
	d.annotate(keptPrefix+"RFH2", b[:size])
	d.Body = b[size:]
	md["FMT"] = format
	md["ENC"] = strconv.Itoa(int(int32(order.Uint32(b[12:]))))
	if set := int32(order.Uint32(b[16:])); set > 0 { // otherwise it is inherited
		md["CCS"] = strconv.Itoa(int(set))
	}
}

func parseFolders(b []byte, order binary.ByteOrder) (folders []element, ok bool) {
	for len(b) > 0 {
		if len(b) < 4 || order.Uint32(b) > uint32(len(b)-4) {
			return nil, false
		}
		end := 4 + order.Uint32(b)
		var folder element
		if text := bytes.TrimRight(b[4:end], " \x00"); len(text) > 0 && xml.Unmarshal(text, &folder) != nil {
			return nil, false
		}
		folders, b = append(folders, folder), b[end:]
	}
	return folders, true
}

func (d *draft) takeElement(folder string, e element) {
	switch name := e.XMLName.Local; {
	case folder == "usr" && len(e.Children) == 0:
		if d.Properties == nil {
			d.Properties = map[string]any{}
		}
		d.Properties[name] = e.value()
	case folder == "mcd" && name == "Type":
		d.Subject = e.Text
	// The descriptor has only the first 24 bytes of ids that were given as text.
	case folder == "jms" && name == "Cid" && !strings.HasPrefix(e.Text, "ID:"):
		d.CorrelationID = e.Text
	case folder == "jms" && name == "Gid":
		d.GroupID = e.Text
	}
}

var rfh2Types = map[string]string{"i1": "byte", "i2": "short", "i4": "int", "i8": "long", "int": "long", "r4": "float", "r8": "double"}

// value is of the element's type, or else its text.
func (e element) value() any {
	switch {
	case e.Nil:
		return nil
	case e.Type == "boolean":
		if v, err := strconv.ParseBool(e.Text); err == nil {
			return v
		}
	case e.Type == "bin.hex":
		if v, err := hex.DecodeString(e.Text); err == nil {
			return v
		}
	case rfh2Types[e.Type] != "":
		if v, err := typeReaders[rfh2Types[e.Type]]([]byte(e.Text)); err == nil {
			return v
		}
	}
	return e.Text
}
