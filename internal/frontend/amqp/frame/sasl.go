package frame

import (
	"bytes"

	"github.com/keelq/keelq/internal/model/codec"
)

// SASLCode is the result of authentication.
type SASLCode uint8

// The results of authentication.
const (
	SASLOK      SASLCode = iota
	SASLAuth             // wrong credentials
	SASLSys              // a system error
	SASLSysPerm          // a system error that will last
	SASLSysTemp          // a system error that will pass
)

// SASLMechanisms is the server's offer.
type SASLMechanisms struct{ Mechanisms []codec.Symbol }

// SASLInit is the client's choice.
type SASLInit struct {
	Mechanism       codec.Symbol
	InitialResponse []byte // nil is absent
	Hostname        string
}

// SASLChallenge is the server's next step.
type SASLChallenge struct{ Challenge []byte }

// SASLResponse is the client's next step.
type SASLResponse struct{ Response []byte }

// SASLOutcome ends authentication.
type SASLOutcome struct {
	Code           SASLCode
	AdditionalData []byte // nil is absent
}

var (
	saslMechanismsType = composite("sasl-mechanisms", "sasl-server-mechanisms")
	saslInitType       = composite("sasl-init", "mechanism initial-response hostname")
	saslChallengeType  = composite("sasl-challenge", "challenge")
	saslResponseType   = composite("sasl-response", "response")
	saslOutcomeType    = composite("sasl-outcome", "code additional-data")
)

func saslBodyFor(descriptor codec.Descriptor) (Body, *codec.Composite) {
	switch descriptor {
	case codec.DescSASLMechanisms:
		return new(SASLMechanisms), saslMechanismsType
	case codec.DescSASLInit:
		return new(SASLInit), saslInitType
	case codec.DescSASLChallenge:
		return new(SASLChallenge), saslChallengeType
	case codec.DescSASLResponse:
		return new(SASLResponse), saslResponseType
	case codec.DescSASLOutcome:
		return new(SASLOutcome), saslOutcomeType
	}
	return nil, nil
}

// Append implements Body.
func (s *SASLMechanisms) Append(b []byte, _ uint16) []byte {
	b, w := beginFrame(b, TypeSASL, 0, codec.DescSASLMechanisms)
	return w.endFrame(codec.AppendSymbols(w.Field(b, 0), s.Mechanisms))
}

func (s *SASLMechanisms) decode(d *codec.Decoder) { s.Mechanisms = d.Mandatory().Symbols() }

// Append implements Body.
func (s *SASLInit) Append(b []byte, _ uint16) []byte {
	b, w := beginFrame(b, TypeSASL, 0, codec.DescSASLInit)
	b = codec.AppendSymbol(w.Field(b, 0), s.Mechanism)
	b = w.binary(b, 1, s.InitialResponse)
	return w.endFrame(w.string(b, 2, s.Hostname))
}

func (s *SASLInit) decode(d *codec.Decoder) {
	*s = SASLInit{Mechanism: d.Mandatory().Symbol(), InitialResponse: bytes.Clone(d.Binary()), Hostname: d.Str()}
}

// Append implements Body.
func (s *SASLChallenge) Append(b []byte, _ uint16) []byte {
	b, w := beginFrame(b, TypeSASL, 0, codec.DescSASLChallenge)
	return w.endFrame(codec.AppendBinary(w.Field(b, 0), s.Challenge))
}

func (s *SASLChallenge) decode(d *codec.Decoder) { s.Challenge = bytes.Clone(d.Binary()) }

// Append implements Body.
func (s *SASLResponse) Append(b []byte, _ uint16) []byte {
	b, w := beginFrame(b, TypeSASL, 0, codec.DescSASLResponse)
	return w.endFrame(codec.AppendBinary(w.Field(b, 0), s.Response))
}

func (s *SASLResponse) decode(d *codec.Decoder) { s.Response = bytes.Clone(d.Binary()) }

// Append implements Body.
func (s *SASLOutcome) Append(b []byte, _ uint16) []byte {
	b, w := beginFrame(b, TypeSASL, 0, codec.DescSASLOutcome)
	b = codec.AppendUbyte(w.Field(b, 0), uint8(s.Code))
	return w.endFrame(w.binary(b, 1, s.AdditionalData))
}

func (s *SASLOutcome) decode(d *codec.Decoder) {
	*s = SASLOutcome{Code: choice(d.Mandatory(), SASLSysTemp), AdditionalData: bytes.Clone(d.Binary())}
}
