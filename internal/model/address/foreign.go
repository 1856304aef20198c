package address

import (
	"regexp"
	"strings"

	"github.com/keelq/keelq/internal/base/reason"
)

// foreignForms are how other products write more than a name into an address.
var foreignForms = []struct {
	pattern *regexp.Regexp
	meaning string
}{
	{regexp.MustCompile(`^\s|\s$`), "begins or ends with a blank"},
	{regexp.MustCompile(`://`), "looks like a URI"},
	{regexp.MustCompile(`^/`), "looks like a path, as RabbitMQ and STOMP use"},
	{regexp.MustCompile(`::`), "looks like a qualified name, as Artemis and SonicMQ use"},
	{regexp.MustCompile(`(?i)^((temp-)?(queue|topic)|addr|burl):|^jms\.(temp)?(queue|topic)\.`), "has a prefix, as ActiveMQ and Qpid use"},
	{regexp.MustCompile(`^(Consumer\.[^.]+\.)?VirtualTopic\.`), "looks like one of ActiveMQ's virtual topics"},
	{regexp.MustCompile(`(?i)^\$|/\$|/subscriptions/`), "looks like one of Azure Service Bus's nodes"},
	{regexp.MustCompile(`[?;]`), "seems to have options"},
	{regexp.MustCompile(`,\S`), "looks like a list of destinations"},
	{regexp.MustCompile(`@`), "seems to name a queue manager or a host"},
	{regexp.MustCompile(`(^|[./])[#>]$|\*`), "has a wildcard"},
}

// Suspect says why a name may not be meant as a name, or returns "". Its sender
// expects something that a new queue of that name would not do.
func Suspect(name string) string {
	for _, form := range foreignForms {
		if form.pattern.MatchString(name) {
			return form.meaning
		}
	}
	return ""
}

// checkTopicSyntax refuses a URI of another product. A topic string needs no
// definition, so publications on it would be confirmed and reach nobody.
func checkTopicSyntax(text string, topic bool) error {
	for _, scheme := range [...]string{"temp-topic://", "temp-queue://", "direct://", "fanout://", "ADDR:", "BURL:"} {
		if topic && hasScheme(text, scheme) {
			return reason.TopicStringError.Errorf("%.300q is an address in another product's syntax; give a topic string, such as prices/eur", text)
		}
	}
	return nil
}

// Fold returns the same text for names that differ only in case, or in blanks around them.
func Fold(name string) string { return strings.ToUpper(strings.TrimSpace(name)) }
