package capacity

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/testkit"
)

// mountSmall gives a filesystem of 192 MiB that nothing else uses.
func mountSmall(t *testing.T) string {
	dir, image := t.TempDir(), filepath.Join(t.TempDir(), "image")
	output, err := exec.Command("mkfs.ext4", "-q", "-m", "0", "-b", "4096", image, "192M").CombinedOutput()
	if err == nil {
		output, err = exec.Command("mount", "-o", "loop", image, dir).CombinedOutput()
	}
	if err != nil {
		t.Logf("trying tmpfs, since there is no ext4 on a loop file: %v: %s", err, output)
		output, err = exec.Command("mount", "-t", "tmpfs", "-o", "size=192m", "keelq-test", dir).CombinedOutput()
	}
	if err != nil {
		t.Skipf("no filesystem can be mounted here: %v: %s", err, output)
	}
	t.Cleanup(func() {
		if output, err := exec.Command("umount", dir).CombinedOutput(); err != nil {
			t.Errorf("%s is still mounted: %v: %s", dir, err, output)
		}
	})
	return dir
}

// hog takes all free space in dir, and all that is freed until it is stopped.
func hog(t *testing.T, dir string) (stop func()) {
	f, err := os.Create(filepath.Join(dir, "hog"))
	testkit.Check(t, err)
	zeros := make([]byte, 256<<10)
	take := func() {
		for _, size := range [...]int{len(zeros), 4 << 10} {
			for err := error(nil); err == nil; {
				_, err = f.Write(zeros[:size])
			}
		}
	}
	take()
	stopping := make(chan struct{})
	var taking sync.WaitGroup
	taking.Go(func() {
		for {
			select {
			case <-stopping:
				return
			case <-time.After(2 * time.Millisecond):
				take()
			}
		}
	})
	stop = sync.OnceFunc(func() {
		close(stopping)
		taking.Wait()
		testkit.Check(t, f.Close())
		testkit.Check(t, os.Remove(f.Name()))
	})
	t.Cleanup(stop)
	return stop
}

func (s *server) queueStatus(t *testing.T, queue, field string) int {
	output := s.Run(t, strings.NewReader(fmt.Sprintf("DISPLAY QSTATUS(%s) %s", queue, field)), "mqsc")
	match := regexp.MustCompile(field + `\((\d+)\)`).FindStringSubmatch(output)
	if match == nil {
		t.Fatalf("no %s in %s", field, output)
	}
	n, err := strconv.Atoi(match[1])
	testkit.Check(t, err)
	return n
}

func TestARealDiskFillsAndRecovers(t *testing.T) {
	if testing.Short() {
		t.Skip("it builds the program and mounts a filesystem")
	}
	dir := mountSmall(t)
	s := startServer(t, testkit.Build(t, "cmd/keelq"), filepath.Join(dir, "home"))
	if output, err := s.Try(lines(200), "put", "DEEP"); err == nil || !strings.Contains(output, "2056") {
		t.Fatalf("putting more than the disk holds ended with %v: %s", err, output)
	}
	errorLog, err := os.ReadFile(filepath.Join(s.Home, "qmgrs", "QM1", "errors", "AMQERR01.LOG"))
	testkit.Check(t, err)
	if !strings.Contains(string(errorLog), "KLQ0002W") {
		t.Errorf("there was no warning: %s", errorLog)
	}
	depth := s.queueStatus(t, "DEEP", "CURDEPTH")

	stopHog := hog(t, dir)
	s.crash(t, "DEEP")
	s.Run(t, strings.NewReader("DEFINE QLOCAL(NEW)"), "mqsc")
	s.Run(t, nil, "status")
	// The restart may have seen space that it had just freed. Until its next look it
	// takes puts against the reserve, and must keep them.
	accepted := -1
	waitFor(t, "a refusal", func() bool {
		accepted++
		err = s.send(t.Context(), "NEW", 1, true)
		return err != nil
	})
	if !strings.Contains(err.Error(), "2056") {
		t.Error(err)
	}
	s.Run(t, nil, "stop", "--immediate")
	s.kill()
	s.start(t)
	if kept := s.queueStatus(t, "NEW", "CURDEPTH"); kept != accepted {
		t.Errorf("%d messages were kept, of %d accepted", kept, accepted)
	}
	if size := s.queueStatus(t, "DEEP", "CURFSIZE"); size < depth>>10 || size > depth>>10*115/100 {
		t.Errorf("CURFSIZE is %d for %d messages of 1 KiB", size, depth)
	}
	if got := strings.Count(s.Run(t, nil, "get", "DEEP", "--all"), string(payload)+"\n"); got != depth-1 || depth < 40_000 {
		t.Errorf("got %d messages, after one, of %d", got, depth)
	}
	if size := s.queueStatus(t, "DEEP", "CURFSIZE"); size != 1 {
		t.Errorf("CURFSIZE is %d for an empty queue", size)
	}

	stopHog()
	waitFor(t, "puts to resume", func() bool {
		_, err := s.Try(strings.NewReader("again\n"), "put", "NEW")
		return err == nil
	})
}
