package auth

import (
	"crypto/hmac"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/xdg-go/scram"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/object"
)

// User is someone who may log in. A user group exists by having members.
type User struct {
	Name   string
	Groups []string
	// Admin users have every right, and they alone manage users and records.
	Admin bool
	// Verifier comes from NewVerifier. Without one, only a certificate logs the user in.
	Verifier string
}

// CheckName reports why name cannot be a user's or a group's, if it cannot.
// HTTP Basic has no room for a colon, and a comma divides lists.
func CheckName(name string) error {
	if object.CheckName(name) != nil || strings.ContainsAny(name, ":,") || strings.TrimSpace(name) != name {
		return reason.ObjectNameError.Errorf("%.40q cannot be the name of a user or group; give 1 to %d bytes of printable UTF-8, without a colon, a comma or a blank at either end", name, object.MaxNameBytes)
	}
	return nil
}

// Attrs are those of the user's definition.
func (u User) Attrs() map[string]string {
	attrs := map[string]string{"GROUPS": strings.Join(u.Groups, ","), object.Verifier: u.Verifier}
	if u.Admin {
		attrs["ADMIN"] = "YES"
	}
	return attrs
}

// ReadUser is the reverse of Attrs.
func ReadUser(d *object.Def) User {
	groups := strings.FieldsFunc(d.Text("GROUPS"), func(c rune) bool { return c == ',' })
	return User{Name: d.Name, Groups: groups, Admin: d.Text("ADMIN") == "YES", Verifier: d.Text(object.Verifier)}
}

const (
	// MaxPasswordBytes is the length of the longest password.
	MaxPasswordBytes = 1024
	// iterations is RFC 7677's. A SCRAM client repeats them at every connection,
	// so more would tax those that connect for each message.
	iterations = 4096
	saltBytes  = 16
	// verifierFormat is RFC 5803's, with blanks between the fields for reading.
	verifierFormat = "SCRAM-SHA-256 %d %s %s %s"
)

var base64Std = base64.StdEncoding

// NewVerifier returns what is stored in place of a password, with a new salt.
func NewVerifier(password string) (string, error) {
	if password == "" || len(password) > MaxPasswordBytes || !utf8.ValidString(password) || strings.ContainsRune(password, 0) {
		return "", reason.OptionsError.Errorf("that cannot be a password; give 1 to %d bytes of UTF-8, without a NUL", MaxPasswordBytes)
	}
	keys, err := derive(password, scram.KeyFactors{Salt: string(random(saltBytes)), Iters: iterations})
	if err != nil {
		return "", err
	}
	text := base64Std.EncodeToString
	return fmt.Sprintf("SCRAM-SHA-256$%d:%s$%s:%s", keys.Iters, text([]byte(keys.Salt)), text(keys.StoredKey), text(keys.ServerKey)), nil
}

func parseVerifier(verifier string) (keys scram.StoredCredentials, ok bool) {
	var fields [3]string
	spaced := strings.NewReplacer("$", " ", ":", " ").Replace(verifier)
	if _, err := fmt.Sscanf(spaced, verifierFormat, &keys.Iters, &fields[0], &fields[1], &fields[2]); err != nil {
		return keys, false
	}
	var decoded [3][]byte
	for i, field := range fields {
		var err error
		if decoded[i], err = base64Std.DecodeString(field); err != nil {
			return keys, false
		}
	}
	keys.Salt, keys.StoredKey, keys.ServerKey = string(decoded[0]), decoded[1], decoded[2]
	return keys, true
}

// ScramClient normalizes the password as SCRAM asks, or takes it as it is if
// that forbids one of its characters. The library's error would quote it.
func ScramClient(user, password string) *scram.Client {
	client, err := scram.SHA256.NewClient(user, password, "")
	if err != nil {
		client, _ = scram.SHA256.NewClientUnprepped(user, password, "") // never fails
	}
	return client
}

func derive(password string, factors scram.KeyFactors) (scram.StoredCredentials, error) {
	return ScramClient("user", password).GetStoredCredentialsWithError(factors)
}

func verifies(keys scram.StoredCredentials, password string) bool {
	derived, err := derive(password, keys.KeyFactors)
	return err == nil && hmac.Equal(derived.StoredKey, keys.StoredKey)
}

func random(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.Read(b) // never fails
	return b
}
