package auth

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/xdg-go/scram"

	"github.com/keelq/keelq/internal/base/chans"
	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/object"
)

const (
	// loginTimeout bounds the wait behind other attempts.
	loginTimeout = 8 * time.Second
	// hashRest is how many times its own duration a failed hash keeps its slot.
	hashRest = 3
)

// Login checks credentials for all front ends. It is safe for concurrent use.
type Login struct {
	directory *Directory
	key       []byte
	hashing   chan struct{} // a semaphore
	turns     turns
	failures  errlog.Limiter
	faults    errlog.Limiter // of the directory, which failures must not crowd out
}

// NewLogin returns the Login for the users of d.
func NewLogin(d *Directory) *Login {
	return &Login{
		directory: d, key: random(sha256.Size), hashing: make(chan struct{}, max(1, runtime.GOMAXPROCS(0)/4)),
		failures: errlog.Limiter{Report: d.refusals.Report}, faults: errlog.Limiter{Report: d.refusals.Report},
	}
}

// Required reports whether clients must log in. While they need not, a front end
// must not pass on a user name, since nothing has proved it.
func (l *Login) Required() bool { return l.directory.LoginRequired() }

// OffersScram reports whether SASL may offer SCRAM. Clients take it whenever they can, and
// it never hands over the password, which a directory or an issuer would need.
func (l *Login) OffersScram() bool {
	return l.Required() && l.directory.Policy().LDAP == nil && !l.TakesTokens()
}

// Check answers reason.NotAuthorized if password is not the user's, and
// reason.ResourceProblem if it could not tell in time. It hashes a right password
// only once. An unknown user costs and looks like a wrong password.
func (l *Login) Check(ctx context.Context, user, password, remoteAddr string) (Identity, error) {
	return l.check(ctx, user, password, remoteAddr, 0)
}

// CheckRequest is Check for HTTP, where every request logs in. It takes a directory's recent yes.
func (l *Login) CheckRequest(ctx context.Context, user, password, remoteAddr string) (Identity, error) {
	return l.check(ctx, user, password, remoteAddr, rememberFor)
}

func (l *Login) check(ctx context.Context, user, password, remoteAddr string, maxAge time.Duration) (Identity, error) {
	if l.isToken(user, password) {
		return l.CheckToken(ctx, password, remoteAddr)
	}
	if m := l.directory.ldap(); m != nil && isForLDAP(user, password) && !l.directory.isOwn(user) {
		return l.checkLDAP(ctx, m, user, password, remoteAddr, maxAge)
	}
	return l.own(ctx, Identity{User: user, Proof: ByPassword}, remoteAddr, func(ctx context.Context) (bool, error) {
		if len(password) > MaxPasswordBytes {
			return false, nil
		}
		a, digest := l.directory.account(user), l.digest("password", password)
		if a != nil {
			if proven := a.proven.Load(); proven != nil && hmac.Equal(*proven, digest) {
				return true, nil
			}
		}
		ok, err := l.hash(ctx, l.keys(user, a), password)
		if ok {
			a.proven.Store(&digest)
		}
		return ok, err
	})
}

// CheckCertified is for a certificate that TLS has verified and no rule maps. user is its common name.
func (l *Login) CheckCertified(user, subject, remoteAddr string) (Identity, error) {
	if l.directory.account(user) != nil {
		return Identity{User: user, Proof: ByCertificate}, nil
	}
	const remedy = "add that user with keelq user add NAME --certificate-only, map the certificate with SET CHLAUTH, or send a password"
	problem := fmt.Sprintf("the certificate of %.255s is trusted, but its common name is no user's and no SSLPEERMAP lets it in here", subject)
	l.directory.Refused.Count(BadCertificate)
	l.failures.Record(host(remoteAddr)+"\n"+problem, errlog.Entry{
		ID: "AMQ5534W", Text: fmt.Sprintf("A login from %s failed: %s.", remoteAddr, problem), Action: "If the client should be admitted: " + remedy + ".",
	})
	return Identity{}, reason.NotAuthorized.Errorf("%s; %s", problem, remedy)
}

// own is an attempt as one of keelq's own users.
func (l *Login) own(ctx context.Context, who Identity, remoteAddr string, verdict func(context.Context) (bool, error)) (Identity, error) {
	client := host(remoteAddr) + "\n" + who.User[:min(len(who.User), object.MaxNameBytes+1)]
	err := l.attempt(ctx, client, func(ctx context.Context) (bool, error) {
		ok, err := verdict(ctx)
		if !ok && err == nil {
			l.recordFailure(client, who.User, remoteAddr)
		}
		return ok, err
	})
	if err != nil {
		return Identity{}, err
	}
	return who, nil
}

// attempt gives the verdict in the client's turn. Even a remembered password waits
// for that, or a guesser could take a slow answer for a no and hang up.
func (l *Login) attempt(ctx context.Context, client string, verdict func(context.Context) (bool, error)) error {
	began := time.Now()
	waiting, cancel := context.WithTimeout(ctx, loginTimeout)
	defer cancel()
	switch ok, err := l.turns.take(waiting, client, func() (bool, error) { return verdict(waiting) }); {
	case err != nil:
		if l.directory.Refused.Count(Unchecked); errors.Is(err, errDirectoryFailed) {
			return err
		}
		return errLoginBusy
	case !ok:
		l.directory.Refused.Count(BadPassword)
		// FAILDLAY comes after the turn, since it is to delay only the client that failed.
		if rest := l.directory.Policy().FailDelay - time.Since(began); rest > 0 {
			chans.Wait(ctx.Done(), rest)
		}
		return errLoginFailed
	}
	return nil
}

var (
	errLoginFailed = reason.NotAuthorized.Errorf("the user name or password is wrong; check both, and their case")
	// errLoginBusy is not NotAuthorized, on which clients give up.
	errLoginBusy = reason.ResourceProblem.Errorf("the login could not be checked in time, because others are failing; try again, and look for AMQ5534W in the error log")
)

// recordFailure leaves out a name that is no user's: it may be a password that
// was typed in the wrong place.
func (l *Login) recordFailure(client, user, remoteAddr string) {
	who := "an unknown user"
	if l.directory.account(user) != nil {
		who = "user " + user
	}
	l.failures.Record(client, errlog.Entry{
		ID: "AMQ5534W", Text: fmt.Sprintf("A login as %s from %s failed.", who, remoteAddr),
		Action: "Check that client's user name and password. 'keelq user list' shows the users, and 'keelq user passwd' sets a password.",
	})
}

func (l *Login) digest(purpose, text string) []byte {
	mac := hmac.New(sha256.New, l.key)
	mac.Write([]byte(purpose + "\n" + text))
	return mac.Sum(nil)
}

// keys makes up some that nothing matches, for a name without a password.
func (l *Login) keys(name string, a *account) scram.StoredCredentials {
	if a != nil {
		if keys, ok := parseVerifier(a.Verifier); ok {
			return keys
		}
	}
	factors := scram.KeyFactors{Salt: string(l.digest("salt", name)[:saltBytes]), Iters: iterations}
	return scram.StoredCredentials{KeyFactors: factors, StoredKey: random(sha256.Size), ServerKey: random(sha256.Size)}
}

// hash leaves failures at most a quarter of each slot's time.
func (l *Login) hash(ctx context.Context, keys scram.StoredCredentials, password string) (bool, error) {
	select {
	case l.hashing <- struct{}{}:
	case <-ctx.Done():
		return false, ctx.Err()
	}
	defer func() { <-l.hashing }()
	started := time.Now()
	if verifies(keys, password) {
		return true, nil
	}
	time.Sleep(hashRest * time.Since(started))
	return false, nil
}

// Scram is the server's side of one SCRAM-SHA-256 exchange.
type Scram struct {
	login        *Login
	remoteAddr   string
	user         string
	verifier     string // that the challenge came from
	conversation *scram.ServerConversation
}

// StartScram answers the client's first message.
func (l *Login) StartScram(first []byte, remoteAddr string) (s *Scram, challenge []byte, err error) {
	s = &Scram{login: l, remoteAddr: remoteAddr}
	server, _ := scram.SHA256.NewServer(func(name string) (scram.StoredCredentials, error) { // never fails
		a := l.directory.account(name)
		if s.user = name; a != nil {
			s.verifier = a.Verifier
		}
		return l.keys(name, a), nil
	})
	s.conversation = server.NewConversation()
	text, err := s.conversation.Step(string(first))
	if other := s.conversation.AuthzID(); err != nil || other != "" && other != s.user {
		return nil, nil, reason.NotAuthorized.Errorf("the first SCRAM message is not valid, or asks to act as another user; check the client's SASL settings")
	}
	return s, []byte(text), nil
}

// Finish checks the client's proof, and returns its user and the server's signature.
func (s *Scram) Finish(ctx context.Context, final []byte) (who Identity, signature []byte, err error) {
	var text string
	who, err = s.login.own(ctx, Identity{User: s.user, Proof: ByPassword}, s.remoteAddr, func(context.Context) (bool, error) {
		var stepErr error
		text, stepErr = s.conversation.Step(string(final))
		a := s.login.directory.account(s.user)
		return stepErr == nil && s.conversation.Valid() && a != nil && a.Verifier == s.verifier, nil
	})
	if err != nil {
		return who, nil, err
	}
	return who, []byte(text), nil
}
