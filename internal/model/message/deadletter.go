package message

import (
	"bytes"
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/base/bulk"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/codec"
)

// DeadLetter is what a message says of why it was set aside. Anyone who may put can write
// it, so it is never a ground for a right.
type DeadLetter struct {
	// Reason is IBM's reason or feedback code.
	Reason reason.Code `json:"reason"`
	// Cause is the reason as a word. If it is empty, AsDeadLetter makes one of the code's name.
	Cause string `json:"cause"`
	// Words are the consumer's own, or the error that a channel met.
	Words string `json:"words,omitempty"`

	// Source is the queue that the message was taken from, if any, or the Subscription.
	Source       string `json:"source,omitempty"`
	Subscription bool   `json:"subscription,omitempty"`
	// QMgr is the queue manager that set it aside.
	QMgr    string `json:"qmgr,omitempty"`
	Channel string `json:"channel,omitempty"`

	// DestQueue at DestQMgr is where it was meant to go. A subscription's letter has no DestQueue.
	DestQueue string `json:"destQueue,omitempty"`
	DestQMgr  string `json:"destQmgr,omitempty"`

	// By is the application that gave up on it.
	By string `json:"by,omitempty"`
	// Time is in Unix milliseconds.
	Time     int64  `json:"time,omitempty"`
	Backouts uint32 `json:"backouts"`
	// Count is how often the message has become a dead letter, from 1. AsDeadLetter sets it.
	Count uint32 `json:"count"`
}

// Blame names the message for whose sake a transaction is rolled back.
type Blame struct {
	// Get is its place among the transaction's gets, from 0.
	Get int
	// Reject makes it a dead letter at once, and not only at its queue's threshold.
	Reject bool
	Words  string
}

// The causes of the letters that a consumer's outcome makes.
const (
	CauseThreshold = "backout-threshold"
	CauseRejected  = "rejected"
)

const (
	// MaxWords bounds a letter's Words, in bytes.
	MaxWords = 1024
	// maxName bounds its other texts. One that is cut is still too long to name an object.
	maxName = 264
	// MaxLetterGrowth bounds what AsDeadLetter adds to a message.
	MaxLetterGrowth = 2 * (MaxWords + 14*maxName)
)

// The facts are application properties, since JMS shows no annotations.
const (
	propertyReason     = "keelq_dlq_reason"
	propertyCause      = "keelq_dlq_cause"
	propertyWords      = "keelq_dlq_words"
	propertySource     = "keelq_dlq_source"
	propertySourceType = "keelq_dlq_source_type" // sourceSubscription, or absent for a queue
	propertyQMgr       = "keelq_dlq_qmgr"
	propertyChannel    = "keelq_dlq_channel"
	propertyDestQueue  = "keelq_dlq_dest_queue"
	propertyDestQMgr   = "keelq_dlq_dest_qmgr"
	propertyBy         = "keelq_dlq_by"
	propertyTime       = "keelq_dlq_time"
	propertyBackouts   = "keelq_dlq_backouts"
	propertyCount      = "keelq_dlq_count"

	sourceSubscription = "subscription"
)

const (
	// These four are all that a letter of format 1 has.
	annotationSource     = "x-opt-keelq-source-queue"
	annotationSourceType = "x-opt-keelq-source-type"
	annotationCause      = "x-opt-keelq-reason"
	annotationBackouts   = "x-opt-keelq-backout-count"

	// annotationCount keeps Count on a message that has been sent back.
	annotationCount = "x-opt-keelq-dlq-count"
	// annotationHead keeps the bytes before the first application property, if the sender
	// encoded those otherwise than keelq does.
	annotationHead = "x-opt-keelq-dlq-head"
	// annotationEarlier keeps, as a section of properties, the first facts of a letter that was set aside again.
	annotationEarlier = "x-opt-keelq-dlq-earlier"
)

// ClipWords returns text as UTF-8 of at most MaxWords bytes.
func ClipWords(text string) string { return clip(text, MaxWords) }

func clip(text string, most int) string {
	if text = strings.ToValidUTF8(text[:min(len(text), 2*most)], "\uFFFD"); len(text) <= most {
		return text
	}
	const more = "…"
	return strings.ToValidUTF8(text[:most-len(more)], "") + more
}

// properties has every name, with nil for what the letter does not say.
func (l *DeadLetter) properties() map[string]any {
	p := map[string]any{
		propertyReason: int32(l.Reason), propertyTime: l.Time,
		propertyBackouts: int32(min(l.Backouts, math.MaxInt32)), propertyCount: int32(min(l.Count, math.MaxInt32)),
		propertyWords: orNil(ClipWords(l.Words)), propertySourceType: nil,
	}
	if l.Subscription {
		p[propertySourceType] = sourceSubscription
	}
	for name, text := range l.names() {
		p[name] = orNil(clip(*text, maxName))
	}
	return p
}

func (l *DeadLetter) names() map[string]*string {
	return map[string]*string{
		propertyCause: &l.Cause, propertySource: &l.Source, propertyQMgr: &l.QMgr, propertyChannel: &l.Channel,
		propertyDestQueue: &l.DestQueue, propertyDestQMgr: &l.DestQMgr, propertyBy: &l.By,
	}
}

func orNil(text string) any {
	if text == "" {
		return nil
	}
	return text
}

// These name all that a letter has, with the value that removes it.
var (
	letterProperties  = removing(slices.Collect(maps.Keys(new(DeadLetter).properties()))...)
	letterAnnotations = removing(annotationSource, annotationSourceType, annotationCause, annotationBackouts, annotationCount, annotationHead, annotationEarlier)
)

func removing(names ...string) map[string]any {
	pairs := make(map[string]any, len(names))
	for _, name := range names {
		pairs[name] = nil
	}
	return pairs
}

// AsDeadLetter returns a copy of m that says l. A transmission header is dropped, and gives the
// destination if l has none. If m is a letter already, Revived brings back what it first said. Meta is kept.
func (m *Message) AsDeadLetter(l DeadLetter) Message {
	if t, ok := m.Transmission(); ok && l.DestQueue == "" && !l.Subscription {
		l.DestQueue, l.DestQMgr = t.Queue, t.QMgr
	}
	m = new(m.WithoutTransmission())
	l.Count, l.Cause = m.timesDead()+1, cmp.Or(l.Cause, causeOf(l.Reason))
	earlier, nested := m.EarlierLetter()
	if !nested {
		earlier, nested = m.DeadLetter()
	}
	annotations := maps.Clone(letterAnnotations)
	if nested {
		annotations[annotationEarlier] = mergedProperties(nil, earlier.properties())
	}
	return m.saying(&l, annotations)
}

// EarlierLetter returns what a dead letter will say once it has been Revived, if anything.
func (m *Message) EarlierLetter() (DeadLetter, bool) {
	kept := m.Annotation(annotationEarlier)
	if kept.Peek() != codec.KindBinary {
		return DeadLetter{}, false
	}
	return (&Message{Content: kept.Binary()}).DeadLetter()
}

func (m *Message) saying(l *DeadLetter, annotations map[string]any) Message {
	var s sections
	if s.split(m.Content) != nil {
		return *m // not from FromAMQP or Build
	}
	own, properties := m.ownProperties(&s), l.properties()
	annotations[annotationCause] = properties[propertyCause]
	// A program that knows only the annotations sends the letter to its source.
	if l.Subscription || l.Source != "" && l.Source == l.DestQueue && l.QMgr == l.DestQMgr {
		annotations[annotationSource], annotations[annotationSourceType] = properties[propertySource], properties[propertySourceType]
		annotations[annotationBackouts] = int64(l.Backouts)
	}
	if !bytes.Equal(own, mergedProperties(own, nil)) {
		annotations[annotationHead] = own[:len(own)-len(pairsOf(own))]
	}
	return m.reassembled(&s, annotations, mergedProperties(own, properties))
}

// Revived returns a dead letter as it was before, byte for byte but for its annotations.
// One of those keeps its Count, so that a loop of retry and failure shows.
func (m *Message) Revived() Message {
	if earlier, nested := m.EarlierLetter(); nested {
		earlier.Count = m.timesDead()
		return m.saying(&earlier, maps.Clone(letterAnnotations))
	}
	var s sections
	if s.split(m.Content) != nil {
		return *m
	}
	annotations := maps.Clone(letterAnnotations)
	if countIn(m.Property(propertyCount)) > 0 || countIn(m.Annotation(annotationCount)) > 0 { // a letter of format 1 has no count to keep
		annotations[annotationCount] = int64(m.timesDead())
	}
	return m.reassembled(&s, annotations, m.ownProperties(&s))
}

// DeadLetter returns what m says of itself, if it is one.
func (m *Message) DeadLetter() (l DeadLetter, ok bool) {
	code := m.Property(propertyReason)
	if !code.Peek().IsInteger() {
		return m.annotatedLetter()
	}
	l = DeadLetter{
		Reason: reason.Code(countIn(code)), Words: ClipWords(textIn(m.Property(propertyWords))),
		Subscription: textIn(m.Property(propertySourceType)) == sourceSubscription,
		Backouts:     countIn(m.Property(propertyBackouts)), Count: max(1, countIn(m.Property(propertyCount))),
	}
	if at := m.Property(propertyTime); at.Peek().IsInteger() {
		l.Time = max(0, at.Long())
	}
	for name, text := range l.names() {
		*text = clip(textIn(m.Property(name)), maxName)
	}
	l.Cause = cmp.Or(l.Cause, causeOf(l.Reason))
	return l, true
}

// annotatedLetter reads a letter of format 1.
func (m *Message) annotatedLetter() (DeadLetter, bool) {
	source := clip(textIn(m.Annotation(annotationSource)), maxName)
	if source == "" {
		return DeadLetter{}, false
	}
	l := DeadLetter{
		Reason: reason.BackoutThresholdReached, Cause: CauseThreshold,
		Source: source, Subscription: textIn(m.Annotation(annotationSourceType)) == sourceSubscription,
		Backouts: countIn(m.Annotation(annotationBackouts)), Count: countIn(m.Annotation(annotationCount)) + 1,
	}
	if textIn(m.Annotation(annotationCause)) == CauseRejected {
		l.Reason, l.Cause = reason.RejectedByConsumer, CauseRejected
	}
	if !l.Subscription {
		l.DestQueue = source
	}
	return l, true
}

// IsSteering reports whether an annotation is part of a dead letter's facts or of a transmission
// header. To change one is to send the message elsewhere, which takes more than the right to get it.
func IsSteering(annotation string) bool {
	_, is := letterAnnotations[annotation]
	return is || isTransmissionKey([]byte(annotation))
}

func (m *Message) timesDead() uint32 {
	if l, ok := m.DeadLetter(); ok {
		return l.Count
	}
	return countIn(m.Annotation(annotationCount))
}

// causeOf makes "q-full" of MQRC_Q_FULL.
func causeOf(code reason.Code) string {
	switch code {
	case reason.BackoutThresholdReached:
		return CauseThreshold
	case reason.RejectedByConsumer:
		return CauseRejected
	}
	_, name, _ := strings.Cut(code.Name(), "_")
	return cmp.Or(strings.ToLower(strings.ReplaceAll(name, "_", "-")), "undeliverable")
}

// textIn and countIn take a value of another type for an absent one.
func textIn(d codec.Decoder) string {
	if kind := d.Peek(); kind != codec.KindString && kind != codec.KindSymbol {
		return ""
	}
	return d.Str()
}

func countIn(d codec.Decoder) uint32 {
	if !d.Peek().IsInteger() {
		return 0
	}
	return uint32(min(max(d.Long(), 0), math.MaxInt32))
}

// ownProperties returns the section of application properties as the sender wrote it.
func (m *Message) ownProperties(s *sections) []byte {
	section := s.get(codec.DescApplicationProperties)
	own := mergedProperties(section, letterProperties)
	if bytes.Equal(pairsOf(own), pairsOf(section)) {
		return section
	}
	head := m.Annotation(annotationHead)
	if head.Peek() != codec.KindBinary {
		return own
	}
	// The head is believed only if it makes one whole section that says the same.
	exact := append(bytes.Clone(head.Binary()), pairsOf(own)...)
	var found sections
	if found.split(exact) != nil || len(found.get(codec.DescApplicationProperties)) != len(exact) ||
		checkMap(exact, "", nil) != nil || !bytes.Equal(mergedProperties(exact, nil), own) {
		return own
	}
	return exact
}

// pairsOf returns the keys and values of a section that is a map.
func pairsOf(section []byte) []byte {
	d := open(section)
	d.EnterMap()
	return d.Rest()
}

func mergedProperties(section []byte, pairs map[string]any) []byte {
	merged, _ := appendMerged(nil, codec.DescApplicationProperties, section, pairs) // checked when the message was made
	return merged
}

// reassembled returns m with those annotations set, and that section of application properties.
func (m *Message) reassembled(s *sections, annotations map[string]any, properties []byte) Message {
	notes, _ := appendMerged(nil, codec.DescMessageAnnotations, s.get(codec.DescMessageAnnotations), annotations)
	parts := [...][]byte{notes, s.get(codec.DescProperties), properties, s.body, s.get(codec.DescFooter)}
	size := 0
	for _, part := range parts {
		size += len(part)
	}
	content := make([]byte, 0, size)
	for _, part := range parts {
		content = bulk.Append(content, part)
	}
	return Message{Meta: m.Meta, Content: content}
}
