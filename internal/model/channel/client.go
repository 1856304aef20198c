package channel

import (
	"crypto/tls"
	"fmt"
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/chlauth"
	"github.com/keelq/keelq/internal/model/object"
)

// AdmitsNobody reports whether an MCAUSER is one of the names by which operators shut a channel.
func AdmitsNobody(mcaUser string) bool {
	return slices.Contains([]string{"NOBODY", "*NOACCESS", "NOACCESS", "*NOBODY"}, strings.ToUpper(mcaUser))
}

// TLSOf is the TLS of ReadSettings, for a caller that needs no more.
func TLSOf(def *object.Def) TLS {
	demands, _ := readTLS(def)
	return demands
}

func readTLS(def *object.Def) (t TLS, err error) {
	cipher := strings.ToUpper(def.Text("SSLCIPH"))
	t = TLS{On: cipher != "", Only13: isOfTLS13(cipher), CallerCertificate: def.Text("SSLCAUTH") == "REQUIRED"}
	t.Peer, err = chlauth.ParseDN("SSLPEER", def.Text("SSLPEER"))
	t.On = t.On || t.Peer != nil && def.ChannelType().ForClients
	return t, err
}

// RefusesClient says what a client's connection lacks, if anything, with IBM's id for that. state is nil without TLS.
func (t TLS) RefusesClient(state *tls.ConnectionState) (id, problem, remedy string) {
	switch {
	case !t.On:
	case state == nil:
		return "AMQ9639E", "it has SSLCIPH or SSLPEER, and the connection has no TLS", "connect with TLS; the queue manager needs --tls-cert and --tls-key for that"
	case t.Only13 && state.Version < tls.VersionTLS13:
		return "AMQ9631E", "its SSLCIPH demands TLS 1.3", "enable that version in the client"
	case len(state.VerifiedChains) == 0 && (t.CallerCertificate || t.Peer != nil):
		return "AMQ9637E", "its SSLCAUTH or SSLPEER demands a certificate, and none has been verified",
			"give the client one from an authority of --tls-client-ca, or set SSLCAUTH(OPTIONAL) and no SSLPEER"
	case t.Peer != nil && !t.Peer.Matches(state.VerifiedChains[0][0]):
		return "AMQ9636E", fmt.Sprintf("the certificate of %.200q does not match its SSLPEER", state.VerifiedChains[0][0].Subject), "correct SSLPEER, or the certificate"
	}
	return "", "", ""
}

// TooLarge is the error for a message beyond a client channel's MAXMSGL. outcome says what has become of it.
func TooLarge(message, channelName string, limit int64, outcome string) error {
	return reason.DataLengthError.Errorf("%s is too large for channel %s, which carries %d, so it %s; raise the limit with ALTER CHANNEL and MAXMSGL(n), and connect again",
		message, channelName, limit, outcome)
}

// ListenerName is that of the listener which an AMQP channel can have.
func ListenerName(channelName string) string { return "of channel " + channelName }

// Listener describes the port of an AMQP channel as a listener, whose CHANNEL is the channel's
// name. It is nil for a channel that opens none.
func Listener(def *object.Def) *object.Def {
	if def.Text("CHLTYPE") != object.AMQP || def.Text("PORT") == object.SharedPort {
		return nil
	}
	attrs := map[string]string{"CHANNEL": def.Name, "PORT": def.Text("PORT")}
	if TLSOf(def).On {
		attrs["TLS"] = "YES"
	}
	if def.Text(object.ChannelState) == object.ChannelStarted {
		attrs["CONTROL"] = "QMGR"
	}
	return &object.Def{Kind: object.Listener, Name: ListenerName(def.Name), Attrs: attrs}
}
