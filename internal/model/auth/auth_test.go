package auth

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/object"
)

func TestProfiles(t *testing.T) {
	for profile, names := range map[string][2]string{ // those that match, and those that do not
		"**":      {"A A.B.C", ""},
		"*":       {"A", "A.B"},
		"A.*":     {"A.B A.BC", "A A.B.C AB.C"},
		"A.**":    {"A A.B A.B.C", "AB AB.C B.A"},
		"**.Z":    {"Z A.Z A.Z.Z", "AZ A.Z.B"},
		"A.**.Z":  {"A.Z A.B.C.Z", "A.B"},
		"A.B*C.D": {"A.BC.D A.BxCxC.D", "A.B.C.D"},
		"A?.é?":   {"AB.éü", "A.éü ABC.éü A..éü"},
	} {
		for i, list := range names {
			for name := range strings.FieldsSeq(list) {
				if got := MatchProfile(profile, name); got != (i == 0) {
					t.Errorf("MatchProfile(%q, %q) = %v", profile, name, got)
				}
			}
		}
	}
}

type rig struct {
	*Directory
	login   *Login
	lastID  object.ID
	entries []errlog.Entry
}

func newRig() *rig {
	r := &rig{}
	r.Directory = NewDirectory(func(e errlog.Entry) { r.entries = append(r.entries, e) }, Sources{})
	r.login = NewLogin(r.Directory)
	return r
}

func (r *rig) define(kind object.Kind, name string, attrs map[string]string) object.ID {
	r.lastID++
	r.Define(&object.Def{ID: r.lastID, Kind: kind, Name: name, Attrs: attrs})
	return r.lastID
}

func (r *rig) user(name, password string, groups ...string) object.ID {
	verifier, _ := NewVerifier(password)
	return r.define(object.User, name, User{Name: name, Groups: groups, Verifier: verifier}.Attrs())
}

func (r *rig) grant(e Entity, profile string, rights Rights) object.ID {
	record := Record{Queue, profile, e, rights}
	return r.define(object.AuthRec, record.ObjectName(), record.Attrs())
}

func TestTheMostSpecificProfileWins(t *testing.T) {
	ordered := strings.Fields("AB.CD AB.C? AB.C* AB.?D AB.* AB.*.** AB.** A?.CD A*.CD *.CD **.CD **")
	ada := Entity{Name: "ada"}
	for winner := range ordered {
		r := newRig()
		ids := map[string]object.ID{}
		for _, profile := range slices.Sorted(slices.Values(ordered)) {
			ids[profile] = r.grant(ada, profile, map[bool]Rights{true: Put, false: Get}[profile == ordered[winner]])
		}
		for _, profile := range ordered[:winner] {
			r.Delete(ids[profile])
		}
		if got := r.RightsOf(ada, Queue, "AB.CD"); got != Put {
			t.Errorf("%s did not win", ordered[winner])
		}
	}
}

// Each comparison with a profile allocates, so allocations count them.
func TestANameIsComparedOnlyWithProfilesThatBeginAsItDoes(t *testing.T) {
	r, ada := newRig(), Entity{Name: "ada"}
	r.grant(ada, "Z.**", Put)
	check := func() {
		if r.RightsOf(ada, Queue, "Z") != Put || r.RightsOf(ada, Queue, "Y.IN") != 0 {
			t.Error("wrong rights")
		}
	}
	alone := testing.AllocsPerRun(10, check)
	for i := range 100 {
		r.grant(ada, fmt.Sprintf("APP%d.*", i), Get)
	}
	if among := testing.AllocsPerRun(10, check); among > alone {
		t.Errorf("%v allocations among other profiles, and %v without", among, alone)
	}
}

func TestGroupsAddUp(t *testing.T) {
	r := newRig()
	r.user("ada", "secret", "in", "out")
	r.grant(Entity{"in", true}, "**", Get)
	r.grant(Entity{"out", true}, "**", Put|Clear)
	r.grant(Entity{"out", true}, "Q", Put)
	r.grant(Entity{"ada", true}, "Q", Delete) // a group, though it has her name
	if got := r.RightsOf(Entity{Name: "ada"}, Queue, "Q"); got != Get|Put {
		t.Errorf("rights: %v", got)
	}
}

func TestOnlyLoopbackIsServedWithoutUsers(t *testing.T) {
	r := newRig()
	r.Delete(r.user("ada", "secret"))
	for address, want := range map[string]bool{
		"127.0.0.1:1": true, "[::1]:1": true, "[::ffff:127.0.0.1]:1": true, "192.0.2.1:1": false, "[fe80::1%eth0]:1": false,
	} {
		if got := r.Allows(Subject{Address: address}, OnQueue(Put, "Q")); got != want {
			t.Errorf("%s: %v", address, got)
		}
	}
}

const here, there = "192.0.2.1:1", "192.0.2.2:1"

func timed(f func() error) (time.Duration, error) {
	started := time.Now()
	err := f()
	return time.Since(started), err
}

func TestPasswords(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		check := func(user, password string) error {
			_, err := r.login.Check(t.Context(), user, password, here)
			return err
		}
		r.user("cert", "")
		r.user("ada", "first")
		if err := errors.Join(check("ada", "first"), check("ada", "first")); err != nil {
			t.Fatal(err)
		}
		id := r.user("ada", "se\u00a0cond\x07") // SASLprep refuses the bell
		if check("ada", "first") == nil || check("ada", "se\u00a0cond\x07") != nil {
			t.Error("a remembered password outlived its change")
		}
		r.Delete(id)
		r.user("bob", "secret")
		for _, c := range [][2]string{{"ada", "se\u00a0cond\x07"}, {"bob", "Secret"}, {"cert", ""}, {"typed-a-password", "x"}} {
			took, err := timed(func() error { return check(c[0], c[1]) })
			if !errors.Is(err, reason.NotAuthorized) || err.Error() != errLoginFailed.Error() || took != firstPenalty {
				t.Errorf("%q after %v: %v", c, took, err)
			}
		}
		if said := fmt.Sprint(r.entries); !strings.Contains(said, "user bob from "+here) || strings.Contains(said, "typed") || strings.Contains(said, "Secret") {
			t.Errorf("recorded: %s", said)
		}
	})
}

func TestGuessingIsSlowAndHoldsUpNobodyElse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.user("ada", "secret")
		check := func(ctx context.Context, password, address string) error {
			_, err := r.login.Check(ctx, "ada", password, address)
			return err
		}
		var guessing sync.WaitGroup
		checked := make(chan bool, 200)
		for i := range cap(checked) {
			guessing.Go(func() {
				checked <- check(t.Context(), "guess", fmt.Sprint("192.0.2.1:", i)).Error() == errLoginFailed.Error()
			})
		}
		time.Sleep(time.Second)
		if took, err := timed(func() error { return check(t.Context(), "secret", there) }); took != 0 || err != nil {
			t.Errorf("from elsewhere, after %v: %v", took, err)
		}
		hasty, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if check(hasty, "secret", here) == nil {
			t.Error("a right guess was answered out of turn")
		}
		guessing.Wait()
		close(checked)
		n := 0
		for was := range checked {
			if was {
				n++
			}
		}
		if n > 10 || len(r.entries) != 1 {
			t.Errorf("%d guesses were checked in %v, with %d entries", n, loginTimeout, len(r.entries))
		}
		if err := check(t.Context(), "secret", here); err != nil || len(r.login.turns.clients) != 0 {
			t.Errorf("afterwards: %v, with %d clients remembered", err, len(r.login.turns.clients))
		}
	})
}

func TestFailuresAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		started, tooLong := time.Now(), strings.Repeat("x", MaxPasswordBytes+1) // which is not hashed
		for i := range 2 * maxPenalized {
			_, _ = r.login.Check(t.Context(), fmt.Sprint(i), tooLong, here)
		}
		most := errlog.MaxInWindow * int(time.Since(started)/errlog.LimitWindow+1)
		if n := len(r.login.turns.clients); n > maxPenalized || len(r.entries) > most || r.entries[errlog.MaxInWindow].Explanation == "" {
			t.Errorf("%d clients, %d entries", n, len(r.entries))
		}
	})
}

func TestScram(t *testing.T) {
	r := newRig()
	r.user("a=b", "I\u00adX") // RFC 4013 makes that IX
	exchange := func(user, password string, meanwhile func()) (salt string, err error) {
		client := ScramClient(user, password).NewConversation()
		first, _ := client.Step("")
		server, challenge, err := r.login.StartScram([]byte(first), here)
		if err != nil {
			t.Fatal(err)
		}
		proof, _ := client.Step(string(challenge))
		meanwhile()
		name, signature, err := server.Finish(t.Context(), []byte(proof))
		if err == nil {
			if _, err = client.Step(string(signature)); name != (Identity{User: user, Proof: ByPassword}) {
				t.Errorf("logged in as %v", name)
			}
		}
		_, salt, _ = strings.Cut(string(challenge), ",s=")
		return salt, err
	}
	real, err := exchange("a=b", "IX", func() {})
	if err != nil {
		t.Fatal(err)
	}
	first, _ := exchange("nobody", "IX", func() {})
	second, unknown := exchange("nobody", "IX", func() {})
	if first != second || len(first) != len(real) {
		t.Errorf("an unknown user stands out: %s, %s, %s", first, second, real)
	}
	_, wrong := exchange("a=b", "XI", func() {})
	_, stale := exchange("a=b", "IX", func() { r.user("a=b", "new") })
	for _, err := range []error{unknown, wrong, stale} {
		if !errors.Is(err, errLoginFailed) {
			t.Errorf("got %v", err)
		}
	}
}

func FuzzScram(f *testing.F) {
	f.Add("n,,n=ada,r=abc", "c=biws,r=abc,p=AAAA")
	f.Add("p=tls-exporter,a=bob,n=a=2Cb,r=", "")
	r := newRig()
	r.user("ada", "secret")
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	f.Fuzz(func(t *testing.T, first, final string) {
		s, challenge, err := NewLogin(r.Directory).StartScram([]byte(first), here)
		if err != nil {
			return
		}
		nonce, _, _ := strings.Cut(string(challenge), ",")
		if user, _, err := s.Finish(ended, []byte(strings.Replace(final, "r=abc", nonce, 1))); err == nil {
			t.Errorf("logged in as %v", user)
		}
	})
}

func BenchmarkLogin(b *testing.B) {
	r := newRig()
	r.user("ada", "secret")
	for _, name := range []string{"first", "again"} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if name == "first" {
					r.account("ada").proven.Store(nil)
				}
				if _, err := r.login.Check(b.Context(), "ada", "secret", here); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func TestSpecificityIsAnOrder(t *testing.T) {
	var profiles []string
	for _, start := range strings.Fields("A A* A? * A.* **") {
		for _, end := range []string{"", "?", "*", "B", ".B", ".*", ".?", ".**", ".**.B"} {
			if checkProfile(start+end) == nil {
				profiles = append(profiles, start+end)
			}
		}
	}
	slices.SortFunc(profiles, bySpecificity)
	for i, a := range profiles {
		for _, b := range profiles[i:] {
			if a != b && (bySpecificity(a, b) >= 0 || bySpecificity(b, a) <= 0) {
				t.Errorf("%s is sorted before %s, and is not the more specific", a, b)
			}
		}
	}
}

func TestTheClassProfileGivesOnlyTheRightToCreate(t *testing.T) {
	for profile, want := range map[string]Rights{"@class": Create, "@CLASS": Create, "*": 0, "@*": 0} {
		r, ada := newRig(), Entity{Name: "ada"}
		r.grant(ada, "APP.**", Get)
		id := r.grant(ada, profile, Create|Put)
		if got := r.RightsOf(ada, Queue, "APP.IN"); got != want|Get || r.RightsOf(ada, Topic, "APP.IN") != 0 {
			t.Errorf("%s gives %v", profile, got)
		}
		if r.Delete(id); r.RightsOf(ada, Queue, "APP.IN") != Get {
			t.Errorf("%s outlives its record", profile)
		}
	}
}
