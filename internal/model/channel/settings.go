// Package channel says what a channel's definition means, and what can be known of one that runs.
package channel

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/keelq/keelq/internal/model/object"
)

// Settings are a channel's definition, parsed. What its type lacks has the table's default.
type Settings struct {
	Name string
	Type object.ChannelType
	// Addresses are those of CONNAME, in order.
	Addresses []Address
	XmitQ     string
	// Partner is QMNAME: if set, the only queue manager that is accepted.
	Partner string

	BatchSize     int
	BatchInterval time.Duration
	BatchBytes    int64 // 0 is no limit
	// MaxMessageBytes is 0 for the queue manager's.
	MaxMessageBytes int64
	// Heartbeat and Disconnect are 0 for never.
	Heartbeat, Disconnect time.Duration
	// ShortRetry and LongRetry are for calls, and MessageRetry is for one put.
	ShortRetry, LongRetry, MessageRetry Retry
	UseDLQ                              bool

	MCAUser  string
	UserID   string
	Password Secret
	TLS      TLS

	Bridge Bridge
}

// Bridge is what a channel to or from an AMQP 1.0 broker has besides.
type Bridge struct {
	// Address is the broker's, and AddressType is QUEUE, TOPIC or NONE.
	Address, AddressType string
	VirtualHost          string
	// Destination is the queue here.
	Destination string
	InFlight    int
}

// HostAt is the host name that the partner at that address is told.
func (s *Settings) HostAt(a Address) string { return cmp.Or(s.Bridge.VirtualHost, a.Host) }

// Retry says how often something is tried again, and how far apart.
type Retry struct {
	Count    int64
	Interval time.Duration
}

// Secret is text that stays hidden when it is printed. string(s) is its value.
type Secret string

// Format implements fmt.Formatter.
func (Secret) Format(f fmt.State, _ rune) { _, _ = f.Write([]byte(object.Hidden)) }

// MarshalText hides it in JSON too.
func (Secret) MarshalText() ([]byte, error) { return []byte(object.Hidden), nil }

// ReadSettings parses a definition that has passed Check.
func ReadSettings(def *object.Def) Settings {
	s, _ := read(def)
	return s
}

// Check reports what keeps a definition from being a channel's, beyond what the table of
// attributes can tell.
func Check(def *object.Def) error {
	s, err := read(def)
	if err != nil {
		return err
	}
	for _, name := range s.Type.Required {
		if def.Text(name) == "" && def.Name != s.Type.Template {
			return fmt.Errorf("a %s channel needs %s; add it", s.Type.Name, name)
		}
	}
	switch {
	case s.TLS.Peer != nil && !s.TLS.On:
		return errors.New("SSLPEER would check nothing without TLS; add SSLCIPH(ANY_TLS12_OR_HIGHER), or give SSLPEER(' ')")
	case s.Password != "" && s.UserID == "":
		return errors.New("a PASSWORD needs a USERID; add one, or give PASSWORD(' ')")
	}
	return nil
}

func read(def *object.Def) (Settings, error) {
	span := func(name string, unit time.Duration) time.Duration { return time.Duration(def.Int(name)) * unit }
	s := Settings{
		Name: def.Name, Type: def.ChannelType(), XmitQ: def.Text("XMITQ"), Partner: def.Text("QMNAME"),
		BatchSize: int(def.Int("BATCHSZ")), BatchInterval: span("BATCHINT", time.Millisecond), BatchBytes: def.Int("BATCHLIM") << 10,
		MaxMessageBytes: def.Int("MAXMSGL"),
		Heartbeat:       span("HBINT", time.Second), Disconnect: span("DISCINT", time.Second),
		ShortRetry:   Retry{def.Int("SHORTRTY"), span("SHORTTMR", time.Second)},
		LongRetry:    Retry{def.Int("LONGRTY"), span("LONGTMR", time.Second)},
		MessageRetry: Retry{def.Int("MRRTY"), span("MRTMR", time.Millisecond)},
		UseDLQ:       def.Text("USEDLQ") == "YES",
		MCAUser:      def.Text("MCAUSER"), UserID: def.Text("USERID"), Password: Secret(def.Text("PASSWORD")),
		Bridge: Bridge{
			Address: def.Text("ADDRESS"), AddressType: def.Text("ADDRTYPE"), VirtualHost: def.Text("VHOST"),
			Destination: def.Text("DEST"), InFlight: int(def.Int("INFLIGHT")),
		},
	}
	var badAddress, badPeer error
	s.Addresses, badAddress = ParseConnName(def.Text("CONNAME"), s.Type.Port)
	s.TLS, badPeer = readTLS(def)
	return s, errors.Join(badAddress, badPeer)
}
