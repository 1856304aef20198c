package transport

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/cluster/replica"
	"github.com/keelq/keelq/internal/testkit"
)

var _ replica.Network = (*Network)(nil)

func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n)}).Read(b)
	return b
}

func TestFramesArriveWholeAndInOrder(t *testing.T) {
	withAndWithoutTLS(t, func(t *testing.T, config *tls.Config) {
		a, b := serving(t, config), serving(t, config)
		a.timing.silence = hangTimeout
		random, source := rand.New(rand.NewPCG(1, 2)), noise(3<<20)
		var sent [][]byte
		for i := range 1500 {
			var parts [][]byte
			for range random.IntN(4) {
				parts = append(parts, source[i:i+random.IntN(1<<random.IntN(16))])
			}
			if i%700 == 0 {
				parts = append(parts, source)
			}
			if sent = append(sent, bytes.Join(parts, nil)); !a.Send(b.address, true, parts) {
				t.Fatalf("frame %d was refused", i)
			}
		}
		for i, want := range sent {
			if got := await(t, b.frames); !bytes.Equal(got, want) {
				t.Fatalf("frame %d has %d bytes, and was sent with %d", i, len(got), len(want))
			}
		}
	})
}

func TestTheLargestFrameArrivesAndALargerIsRefused(t *testing.T) {
	a, b := serving(t, nil), serving(t, nil)
	a.timing.silence = hangTimeout
	mebibyte := noise(1 << 20)
	var parts [][]byte
	for range replica.MaxFrame >> 20 {
		parts = append(parts, mebibyte)
	}
	if a.Send(b.address, true, append(parts, []byte{0})) || !a.Send(b.address, true, parts) {
		t.Fatal("the limit is not MaxFrame")
	}
	if got := await(t, b.frames); len(got) != replica.MaxFrame || !bytes.HasSuffix(got, mebibyte) {
		t.Fatalf("%d bytes came", len(got))
	}
}

// stuck takes no bulk frame until it is released.
type stuck struct {
	*end
	release chan struct{}
}

func (s stuck) Receive(frame []byte) {
	if string(frame) == "block" {
		<-s.release
	}
	s.frames <- frame[:min(len(frame), 8):min(len(frame), 8)]
}

func TestQueuesAreBoundedAndLargeFramesShutOutNoOthers(t *testing.T) {
	a, b := serving(t, nil), stuck{newEnd(t, "127.0.0.1:0", nil), make(chan struct{})}
	a.timing.silence = hangTimeout
	b.Network.Serve(b)
	a.Send(b.address, true, [][]byte{[]byte("block")})
	fill := func(size int) (accepted int) {
		for frame := [][]byte{make([]byte, size)}; a.Send(b.address, true, frame); accepted++ {
			if accepted*size > 2*maxLargeBytes {
				t.Fatal("the queue has no bound")
			}
		}
		return accepted
	}
	large, small := fill(100<<20), fill(64<<10)
	if large != 2 || small < 500 || small > 512 {
		t.Errorf("%d large frames and %d small ones were accepted", large, small)
	}
	a.reaches(t, b.address, b.end, "vote")
	close(b.release)
	for left := 1 + large + small; left > 0; {
		if string(await(t, b.frames)) != "vote" {
			left--
		}
	}
	testkit.Eventually(t, "there is room again", func() bool { return a.Send(b.address, true, [][]byte{make([]byte, 100<<20)}) })
}

func TestAMemberThatIsDownIsKnownToBeAndIsFoundAgain(t *testing.T) {
	withAndWithoutTLS(t, func(t *testing.T, config *tls.Config) {
		a, b := serving(t, config), serving(t, config)
		a.reaches(t, b.address, b, "first")
		_ = b.Close()
		testkit.Eventually(t, "Send reports false", func() bool { return !a.say(b.address, "lost") })
		again := newEnd(t, b.address, config)
		again.Network.Serve(again)
		a.reaches(t, b.address, again, "second")
		if len(a.entries) > 0 || len(a.Refusals()) > 0 {
			t.Errorf("a restart was taken for a refusal: %v", a.Refusals())
		}
	})
}

func TestAConnectionThatFallsSilentIsReplaced(t *testing.T) {
	withAndWithoutTLS(t, func(t *testing.T, config *tls.Config) {
		a, b := serving(t, config), serving(t, config)
		p := newProxy(t, b.address)
		a.reaches(t, p.address, b, "before")
		p.dead.Store(p.accepted.Load())
		a.Send(p.address, false, [][]byte{make([]byte, 64<<20)}) // a write that cannot end
		a.reaches(t, p.address, b, "after")
	})
}

func TestIdleLanesEnd(t *testing.T) {
	a, b, gone := newEnd(t, "127.0.0.1:0", nil), serving(t, nil), serving(t, nil)
	a.timing.idle = 20 * time.Millisecond
	_ = gone.Close()
	a.say(gone.address, "lost")
	a.reaches(t, b.address, b, "before")
	testkit.Eventually(t, "no lane is left", func() bool {
		a.mu.Lock()
		defer a.mu.Unlock()
		return len(a.lanes) == 0
	})
	a.workers.Wait()
	a.reaches(t, b.address, b, "after")
}

func TestStreams(t *testing.T) {
	withAndWithoutTLS(t, func(t *testing.T, config *tls.Config) {
		a, b := serving(t, config), serving(t, config)
		stream, want := testkit.Must(a.Dial(t.Context(), b.address)), noise(3*maxChunk+5)
		go func() { _, _ = stream.Write(want[:1]); _, _ = stream.Write(nil); _, _ = stream.Write(want[1:]) }()
		got := make([]byte, len(want))
		if _, err := io.ReadFull(stream, got); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("the echo differs: %v", err)
		}
		_ = b.Close()
		if _, err := stream.Read(got); err == nil {
			t.Error("the stream outlived the network at its other end")
		}
		if _, err := a.Dial(t.Context(), b.address); err == nil || !strings.Contains(err.Error(), b.address) {
			t.Errorf("Dial to nobody: %v", err)
		}
	})
}

func TestDamageOnTheWayNeverArrives(t *testing.T) {
	const handshake = int64(len(magic) + 3)
	for _, at := range []int64{0, 3, 5, 9, headerSize, headerSize + 999} {
		a, b, data := serving(t, nil), serving(t, nil), noise(1000)
		p := newProxy(t, b.address)
		p.flipAt.Store(handshake + at)
		a.Send(p.address, false, [][]byte{data})
		if e := await(t, b.entries); e.ID != "KLQ0533E" || len(b.frames) > 0 {
			t.Fatalf("damage at %d: %v, and %d frames", at, e, len(b.frames))
		}
		a.reaches(t, p.address, b, "after")

		p.flipAt.Store(handshake + at)
		stream := testkit.Must(a.Dial(t.Context(), p.address))
		_, _ = stream.Write(data)
		if echo, _ := io.ReadAll(stream); len(echo) > 0 {
			t.Fatalf("damage at %d: %d bytes of a stream were read", at, len(echo))
		}
	}
}

func TestRefusals(t *testing.T) {
	ours, theirs := testkit.Must(NewAuthority(tomorrow)), testkit.Must(NewAuthority(tomorrow))
	showing := func(c Credential) *tls.Config {
		config := memberOf(ours)
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			pair, _ := tls.X509KeyPair(c.Cert, c.Key)
			return &pair, nil
		}
		return config
	}
	application := testkit.Must(sign(&x509.Certificate{NotAfter: tomorrow, ExtKeyUsage: memberUsages}, new(testkit.Must(tls.X509KeyPair(ours.Cert, ours.Key)))))
	const notAccepted, notShown = "does not accept this member's certificate", "has not shown a member's certificate"
	for name, c := range map[string]struct {
		dialler, listener *tls.Config
		dialled, accepted string
	}{
		"dialler without TLS":   {nil, memberOf(ours), "it uses TLS, and this member does not", "it does not use TLS"},
		"listener without TLS":  {memberOf(ours), nil, "it does not use TLS", "it uses TLS, and this member does not"},
		"dialler is a stranger": {memberOf(theirs, ours), memberOf(ours), notAccepted, notShown},
		"listener is one":       {memberOf(ours), memberOf(theirs, ours), notShown, notAccepted},
		"no certificate":        {showing(Credential{}), memberOf(ours), notAccepted, notShown},
		"an application's":      {showing(application), memberOf(ours), notAccepted, notShown},
		"an expired one":        {showing(testkit.Must(ours.Issue("a", time.Now().Add(-time.Minute)))), memberOf(ours), notAccepted, "expired"},
	} {
		t.Run(name, func(t *testing.T) {
			a, b := serving(t, c.dialler), serving(t, c.listener)
			for range 3 {
				if _, err := a.Dial(t.Context(), b.address); err == nil || !strings.Contains(err.Error(), c.dialled) {
					t.Fatalf("Dial: %v", err)
				}
			}
			testkit.Eventually(t, "Send reports false", func() bool { return !a.say(b.address, "hello") })
			if all := a.Refusals(); len(all) != 1 || !strings.Contains(all[0], c.dialled) {
				t.Errorf("refusals: %q", all)
			}
			dialled, accepted := await(t, a.entries), await(t, b.entries)
			_, _ = a.Close(), b.Close()
			if !strings.Contains(dialled.Text, c.dialled) || !strings.Contains(accepted.Text, c.accepted) {
				t.Errorf("logged %v\nand %v", dialled, accepted)
			}
			if len(a.entries)+len(b.entries)+len(b.frames) > 0 {
				t.Errorf("%d and %d more entries, and %d frames", len(a.entries), len(b.entries), len(b.frames))
			}
		})
	}
}

func TestOtherProtocolsAndVersionsAreRefused(t *testing.T) {
	for greeting, want := range map[string]string{
		"GET / HTTP/1.1\r\n\r\n": `it began with "GET / HTTP"`,
		"AMQP\x00\x01\x00\x00":   `it began with "AMQP`,
		magic + "\x02\x00":       "it speaks version 2",
		magic + "\x01\x00Z":      "a kind of connection",
	} {
		b := serving(t, nil)
		_ = testkit.Must(net.Dial("tcp", b.address)).Close() // a probe is no fault
		conn := testkit.Must(net.Dial("tcp", b.address))
		_, _ = conn.Write([]byte(greeting))
		_ = conn.(*net.TCPConn).CloseWrite()
		if answer := testkit.Must(io.ReadAll(conn)); string(answer) != magic+"\x01\x00" {
			t.Errorf("%q was answered with %q", greeting, answer)
		}
		if e := await(t, b.entries); !strings.Contains(e.Text, want) {
			t.Errorf("%q: %v", greeting, e)
		}
		_ = conn.Close()
	}
}

func TestEachConnectionTakesTheCertificatesOfItsTime(t *testing.T) {
	ours := testkit.Must(NewAuthority(tomorrow))
	a, b := serving(t, memberOf(testkit.Must(NewAuthority(tomorrow)))), serving(t, memberOf(ours))
	testkit.Eventually(t, "Send reports false", func() bool { return !a.say(b.address, "stranger") })
	a.config.Store(memberOf(ours))
	a.reaches(t, b.address, b, "member")
}

func TestWithoutTLSOnlyLoopbackIsUsed(t *testing.T) {
	if _, err := Listen("0.0.0.0:0", Options{}); !errors.Is(err, ErrNeedsTLS) {
		t.Errorf("Listen: %v", err)
	}
	// Were it dialled, this address would lead to b.
	a, b := serving(t, nil), serving(t, nil)
	if _, err := a.Dial(t.Context(), strings.Replace(b.address, "127.0.0.1", "0.0.0.0", 1)); !errors.Is(err, ErrNeedsTLS) {
		t.Errorf("Dial: %v", err)
	}
	a.reaches(t, strings.Replace(b.address, "127.0.0.1", "localhost", 1), b, "by name")
}

func TestTLSConfigRefusesWhatTheOthersWould(t *testing.T) {
	ours, theirs := testkit.Must(NewAuthority(tomorrow)), testkit.Must(NewAuthority(tomorrow))
	member := testkit.Must(ours.Issue("a", tomorrow))
	for want, files := range map[string][3][]byte{
		"not a certificate and its key": {member.Cert, ours.Key, ours.Cert},
		"holds no certificate":          {member.Cert, member.Key, ours.Key},
		"unknown authority":             {member.Cert, member.Key, theirs.Cert},
		MemberName:                      {ours.Cert, ours.Key, ours.Cert},
	} {
		if _, err := TLSConfig(files[0], files[1], files[2]); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

// answering sends each frame back.
type answering struct {
	*end
	to string
}

func (a answering) Receive(frame []byte) { a.Send(a.to, false, [][]byte{frame}) }

func BenchmarkRoundTrip(b *testing.B) {
	near := serving(b, nil)
	far := answering{newEnd(b, "127.0.0.1:0", nil), near.address}
	far.Network.Serve(far)
	for frame := [][]byte{noise(40), noise(1024)}; b.Loop(); <-near.frames {
		near.Send(far.address, true, frame)
	}
}
