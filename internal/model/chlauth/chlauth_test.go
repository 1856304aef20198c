package chlauth

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"math/big"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/object"
)

// rule reads "PROFILE TYPE KEYWORD:value ...". A map refuses unless it says otherwise.
func rule(t testing.TB, text string) *Rule {
	t.Helper()
	words := strings.Fields(text)
	attrs := map[string]string{"TYPE": words[1]}
	if Type(words[1]).List() == "" {
		attrs["USERSRC"] = "NOACCESS"
	}
	for _, word := range words[2:] {
		keyword, value, _ := strings.Cut(word, ":")
		attrs[keyword] = strings.ReplaceAll(value, "|", Separator)
	}
	r, err := New(words[0], attrs)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func define(x *Index, id int, r *Rule) {
	def := r.Def()
	def.ID = object.ID(id)
	x.Define(def)
}

func indexOf(t testing.TB, texts ...string) *Index {
	x := &Index{}
	for i, text := range texts {
		define(x, i, rule(t, text))
	}
	return x
}

func certificate(subject, issuer pkix.Name) *x509.Certificate {
	cert := &x509.Certificate{SerialNumber: big.NewInt(7)}
	s, i := subject.ToRDNSequence(), issuer.ToRDNSequence()
	cert.Subject.FillFromRDNSequence(&s)
	cert.Issuer.FillFromRDNSequence(&i)
	return cert
}

func proved(name string) auth.Identity { return auth.Identity{User: name, Proof: auth.ByPassword} }

func TestAddresses(t *testing.T) {
	for pattern, c := range map[string]struct{ in, out string }{
		"*":                      {"1.2.3.4 ::1 pipe", ""},
		"*.*":                    {"1.2.3.4", "::1 pipe"},
		"*:*":                    {"::1", "1.2.3.4 ::ffff:1.2.3.4"},
		"192.0.2.7":              {"192.0.2.7:1414 [::ffff:192.0.2.7]:1", "192.0.2.70 ::c000:207"},
		"192.000.002.010":        {"192.0.2.10", "192.0.2.8"},
		"192.0.*":                {"192.0.0.0 192.0.255.255", "192.1.0.0"},
		"192.*.2":                {"192.5.6.2", "192.5.2.6"},
		"*.0.*":                  {"9.0.6.2", "9.6.0.2"},
		"192.0.*.1-8":            {"192.0.9.1 192.0.9.8", "192.0.9.0 192.0.9.9"},
		"2001:DB8::1":            {"2001:db8:0:0:0:0:0:1", "2001:db8::1:0"},
		"2001:*:1":               {"2001:5:6::1", "2001::2"},
		"2001:*::a-1f":           {"2001:5::a 2001:5::1f", "2001:5::20 2001:5:6::a"},
		"fe80:*":                 {"[fe80::1%eth0]:5", "fe81::1"},
		"::":                     {"::", "::1 0.0.0.0"},
		"::ffff:10.1.*":          {"10.1.2.3 ::ffff:10.1.2.3", "10.2.2.3"},
		"0:0:0:0:0:ffff:*":       {"10.1.2.3", "::1"},
		"::ffff:a01:200-3ff":     {"10.1.2.0 10.1.3.255", "10.1.4.0"},
		"0:0:0:0:0:FFFF:1.2.3.4": {"1.2.3.4", "1.2.3.5"},
	} {
		a, err := parseAddresses(pattern)
		if err != nil {
			t.Error(err)
		}
		for _, text := range strings.Fields(c.in + " " + c.out) {
			if got := a.matches(partsOf(AddressOf(text))); got != slices.Contains(strings.Fields(c.in), text) {
				t.Errorf("%s matches %s: %v", pattern, text, got)
			}
		}
	}
	for _, pattern := range strings.Fields(`192.0.2 192.0.2.1.5 192.0.2* 192.0.2.256 192.0.2.9-1 192.0.2.1- 192..2.1 *.*.1 ** . : ::: 1::2::3 2001::* 2001:db8
		1:2:3:4::5:6:7:8 10000::1 fe80::1%eth0 10.0.0.0/8 10.1.2.3:1414 ::1.2.3.4 ::ffff:a01:280-37f localhost *.example.com [::1] +1.2.3.4`) {
		if a, err := parseAddresses(pattern); err == nil {
			t.Errorf("%s is read as %v", pattern, a)
		}
	}
}

// Each rule matches the caller, and applies until it is removed.
func TestPrecedence(t *testing.T) {
	client := Caller{Channel: "A.B.C", Address: AddressOf("10.1.2.3"), User: proved("ann"), Certificate: certificate(
		pkix.Name{CommonName: "till7", OrganizationalUnit: []string{"North", "Shops"}, Organization: []string{"Ropes"}, Country: []string{"GB"}}, pkix.Name{CommonName: "CA"})}
	partner := Caller{Channel: "A", Address: client.Address, Partner: "HQ1"}
	for caller, strongestFirst := range map[*Caller]string{&client: `
		A.B.C SSLPEERMAP SSLPEER:SERIALNUMBER=07
		A.B.C SSLPEERMAP SSLPEER:CN=till7,C=GB
		A.B.C SSLPEERMAP SSLPEER:CN=till7 SSLCERTI:CN=CA
		A.B.C SSLPEERMAP SSLPEER:CN=till7 ADDRESS:10.*
		A.B.C SSLPEERMAP SSLPEER:CN=till7
		A.B.C SSLPEERMAP SSLPEER:CN=till*
		A.B.C SSLPEERMAP SSLPEER:CN=*7
		A.B.C SSLPEERMAP SSLPEER:CN=*ill*
		A.B.C SSLPEERMAP SSLPEER:CN=*
		A.B.C SSLPEERMAP SSLPEER:OU=N*,OU=S*
		A.B.C SSLPEERMAP SSLPEER:OU=North,O=Ropes
		A.B.C SSLPEERMAP SSLPEER:O=Ropes
		A.B.C USERMAP CLNTUSER:ann ADDRESS:10.*
		A.B.C USERMAP CLNTUSER:ann ADDRESS:*
		A.B.C USERMAP CLNTUSER:ann
		A.B.C ADDRESSMAP ADDRESS:10.1.2.3
		A.B.C ADDRESSMAP ADDRESS:10.1.2.2-4
		A.B.C ADDRESSMAP ADDRESS:10.1.2.1-20
		A.B.C ADDRESSMAP ADDRESS:10.1.*
		A.B.C ADDRESSMAP ADDRESS:10.*.2.3
		A.B.C ADDRESSMAP ADDRESS:10.*
		A.B.C ADDRESSMAP ADDRESS:*.1.2.3
		A.B.C ADDRESSMAP ADDRESS:*
		A.B.C* SSLPEERMAP SSLPEER:CN=till7
		A.B.* ADDRESSMAP ADDRESS:*
		A.*.C ADDRESSMAP ADDRESS:*
		A.* ADDRESSMAP ADDRESS:10.1.2.3
		*.B.C ADDRESSMAP ADDRESS:*
		* SSLPEERMAP SSLPEER:CN=till7`, &partner: `
		A QMGRMAP QMNAME:HQ1
		A QMGRMAP QMNAME:HQ* ADDRESS:10.1.2.3
		A QMGRMAP QMNAME:*1
		A QMGRMAP QMNAME:*
		A ADDRESSMAP ADDRESS:10.1.2.3`,
	} {
		texts := strings.Split(strongestFirst, "\n")[1:]
		x := indexOf(t, texts...)
		for i, text := range texts {
			if got := x.Map(*caller).Rule; got == nil || got.String() != rule(t, text).String() {
				t.Errorf("%v applies in place of %s", got, text)
			}
			x.Delete(object.ID(i))
		}
		if got := x.Map(*caller).Rule; got != nil || len(x.shelves) > 0 {
			t.Errorf("%v and %d shelves are left", got, len(x.shelves))
		}
	}
}

func TestWhomAUserRuleMatches(t *testing.T) {
	x := indexOf(t, "* USERMAP CLNTUSER:Ann WARN:YES", "* USERMAP CLNTUSER:CN=Bob,O=X", "* BLOCKUSER USERLIST:Ann|CN=Bob,O=X", "* QMGRMAP QMNAME:*")
	entry := func(name string, aliases ...string) auth.Identity {
		return auth.Identity{User: name, Proof: auth.ByPassword, Outside: &auth.Outside{AuthInfo: "LDAP", Aliases: aliases}}
	}
	for _, c := range []struct {
		user            auth.Identity
		matches         int
		blockedByItsOwn bool
	}{
		{proved("Ann"), 1, true}, {proved("ann"), 0, false}, {auth.Identity{User: "Ann"}, 0, true}, {auth.Identity{}, 0, false},
		{entry("ANN", "ann"), 1, true}, {entry("bob", "bob", "cn=bob,o=x"), 1, true}, {entry("cy", "cy"), 0, false},
	} {
		v := x.Map(Caller{Channel: "A", User: c.user})
		if v.Refuses() {
			v.Warnings = append(v.Warnings, v.Rule)
		}
		if len(v.Warnings) != c.matches || x.BlockedUser("A", c.user, false).Refuses() != c.blockedByItsOwn {
			t.Errorf("%+v is matched by %v", c.user, v.Warnings)
		}
	}
}

func TestOnlyTheMostSpecificListBlocksAUser(t *testing.T) {
	x := indexOf(t, "* BLOCKUSER USERLIST:*mqadmin|eve", "ADMIN BLOCKUSER USERLIST:nobody", "TRIAL BLOCKUSER USERLIST:ann|eve WARN:YES")
	for call, want := range map[string]string{
		"APP root": "AMQ9776E", "APP eve": "AMQ9776E", "APP ann": "", "ADMIN root": "", "ADMIN eve": "",
		"TRIAL ann": "KLQ0821W", "TRIAL eve": "KLQ0821WAMQ9776E", "TRIAL root": "",
	} {
		channel, user, _ := strings.Cut(call, " ")
		got := ""
		log := &errlog.Limiter{Report: func(e errlog.Entry) { got += e.ID }}
		for range 2 {
			x.BlockedUser(channel, proved(user), user == "root").Report(log, user)
		}
		if got != want {
			t.Errorf("%s logs %q", call, got)
		}
	}
	x.Define(&object.Def{Kind: object.QMgr, Attrs: map[string]string{"CHLAUTH": "DISABLED"}})
	if x.BlockedUser("APP", proved("eve"), true).Refuses() || len(x.All()) != 3 {
		t.Error("rules that are disabled should be kept, and refuse nobody")
	}
}

func TestAListHasALimit(t *testing.T) {
	for _, c := range []struct{ count, width int }{{maxListItems, 4}, {maxListBytes / 1003, 1000}} {
		var names []string
		for i := range c.count + 1 {
			names = append(names, fmt.Sprintf("%0*d", c.width, i))
		}
		full := rule(t, "* BLOCKUSER USERLIST:"+strings.Join(names[1:], "|"))
		if _, _, err := (Edit{Add, rule(t, "* BLOCKUSER USERLIST:"+names[0])}).Apply(full); err == nil {
			t.Errorf("a list has %d items of %d bytes", c.count+1, c.width)
		}
	}
}

var (
	someChannels  = strings.Fields("A AB A.B A.B.A B BA")
	someProfiles  = strings.Fields("A A.B * ** A* A*A *A *B* A.* A*B* *.*.* B")
	someAddresses = strings.Fields("* *.* 10.* 10.*.*.* 10.0.0.1 10.0.0.1-2 10.0.0.2-3 *.0.*.1 ::1 0:* ::ffff:10.0.0.1")
	someNames     = strings.Fields("CN=a CN=A CN=* CN=a* CN=*a CN=b O=x CN=a,O=x O=x,CN=a OU=m,OU=n OU=n,OU=m OU=* DC=p,DC=q DC=q,DC=p")
)

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

func randomMap(t *testing.T, random *rand.Rand) *Rule {
	address := "ADDRESS:" + pick(random, someAddresses...)
	return rule(t, pick(random, someProfiles...)+" "+pick(random,
		"ADDRESSMAP "+address,
		"USERMAP CLNTUSER:"+pick(random, "ann", "Ann", "bob")+" "+pick(random, "", address),
		"QMGRMAP QMNAME:"+pick(random, someProfiles...)+" "+pick(random, "", address),
		"SSLPEERMAP SSLPEER:"+pick(random, someNames...)+" "+pick(random, "", address, "SSLCERTI:"+pick(random, someNames...)),
	)+" "+pick(random, "WARN:YES", "WARN:NO", "USERSRC:CHANNEL"))
}

// If every pair of a sorted list is in order, the order is transitive.
func TestPrecedenceIsATotalOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var rules []*Rule
	for range 400 {
		rules = append(rules, randomMap(t, random))
	}
	slices.SortFunc(rules, Compare)
	var names []string
	for _, r := range rules {
		names = append(names, r.ObjectName())
	}
	for i, a := range rules {
		for j, b := range rules[i:] {
			if order := Compare(a, b); order > 0 || order != -Compare(b, a) || (order == 0) != (names[i] == names[i+j]) {
				t.Fatalf("%v and %v compare as %d and %d", a, b, order, Compare(b, a))
			}
		}
	}
}

// scan is Map without the index, and with another way to match names.
func scan(sorted []*Rule, c Caller, patterns map[string]*regexp.Regexp) (found []*Rule) {
	for _, r := range sorted {
		ofType := map[Type]bool{
			AddressMap: true, UserMap: c.Partner == "" && c.User.User == r.ClientUser,
			QMgrMap: r.Type == QMgrMap && c.Partner != "" && patterns[r.Text("QMNAME")].MatchString(c.Partner),
			SSLPeerMap: c.Certificate != nil && r.subject.Matches(c.Certificate) &&
				(r.issuer == nil || r.issuer.Matches(&x509.Certificate{Subject: c.Certificate.Issuer})),
		}
		if ofType[r.Type] && patterns[r.Profile].MatchString(c.Channel) && r.address.matches(partsOf(c.Address)) {
			found = append(found, r)
		}
	}
	return found
}

func TestTheIndexAgreesWithAScanInAnyOrderOfDefinition(t *testing.T) {
	patterns := map[string]*regexp.Regexp{}
	for _, p := range someProfiles {
		patterns[p] = regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(p), `\*`, ".*") + "$")
	}
	names := []pkix.Name{{CommonName: "a"}, {CommonName: "ba", Organization: []string{"x"}}, {OrganizationalUnit: []string{"m", "n"}}}
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 0))
		edited, ids, kept := &Index{}, map[string]int{}, map[int]*Rule{}
		for i := range 80 {
			r := randomMap(t, random)
			if ids[r.ObjectName()] == 0 {
				ids[r.ObjectName()] = i + 1
			}
			id, gone := ids[r.ObjectName()], random.IntN(200)
			define(edited, id, r)
			edited.Delete(object.ID(gone))
			kept[id] = r
			delete(kept, gone)
		}
		shuffled := &Index{}
		var sorted []*Rule
		for id, r := range kept {
			define(shuffled, id, r)
			sorted = append(sorted, r)
		}
		slices.SortFunc(sorted, Compare)
		for range 30 {
			c := Caller{
				Channel: pick(random, someChannels...), Address: AddressOf(pick(random, "10.0.0.1", "10.0.0.2", "11.0.0.1", "::1")),
				User: proved(pick(random, "ann", "bob", "cy")), Partner: pick(random, "", "", "A", "A.B"),
				Certificate: pick(random, nil, certificate(pick(random, names...), pick(random, names...))),
			}
			want := fmt.Sprint(verdictOf(scan(sorted, c, patterns)))
			if a, b := fmt.Sprint(edited.Map(c)), fmt.Sprint(shuffled.Map(c)); a != want || b != want {
				t.Fatalf("seed %d: a scan finds %s, and the indexes %s and %s", seed, want, a, b)
			}
		}
	}
}

func TestARuleIsNeverAbsentWhileItIsReplaced(t *testing.T) {
	x, r := indexOf(t, "* ADDRESSMAP ADDRESS:*"), rule(t, "* ADDRESSMAP ADDRESS:* DESCR:again")
	var both sync.WaitGroup
	both.Go(func() {
		for range 2000 {
			define(x, 0, r)
		}
	})
	for range 2000 {
		if !x.Map(Caller{Channel: "A"}).Refuses() {
			t.Error("a caller was admitted")
			break
		}
	}
	both.Wait()
}

func FuzzRule(f *testing.F) {
	for i, address := range someAddresses {
		f.Add(someProfiles[i], address, someNames[i])
	}
	cert := certificate(pkix.Name{CommonName: "a"}, pkix.Name{})
	f.Fuzz(func(t *testing.T, profile, address, subject string) {
		r, err := New(profile, map[string]string{"TYPE": "SSLPEERMAP", "ADDRESS": address, "SSLPEER": subject, "USERSRC": "NOACCESS"})
		if err != nil {
			return
		}
		if stored := Read(r.Def()); Compare(r, stored) != 0 || stored.ObjectName() != r.ObjectName() {
			t.Errorf("%v is stored as %v", r, stored)
		}
		x := &Index{}
		define(x, 1, r)
		x.Map(Caller{Channel: "A", Address: AddressOf("::1"), Certificate: cert})
	})
}
