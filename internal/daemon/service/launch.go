package service

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/model/program"
	"github.com/keelq/keelq/internal/storage/vfs"
)

// inherited are all the variables that a program gets of the daemon's, besides those of the
// locale. Any other may be a secret.
var inherited = strings.Fields("PATH HOME USER LOGNAME LANG TZ TMPDIR SYSTEMROOT SYSTEMDRIVE PATHEXT TEMP TMP USERPROFILE")

var errNoProgram = errors.New("its STARTCMD is blank; give the full path of a program")

// launch is all that it takes to start a program.
type launch struct {
	path           string
	args, env      []string
	stdout, stderr string
}

// prepare opens nothing but service.env. Every program and every file of a service comes through here.
func (s *Supervisor) prepare(def *object.Def, verb string, serverPID int) (l launch, _ error) {
	if err := s.Refusal(); err != nil {
		return l, err
	}
	self, err := os.Executable()
	if err != nil {
		return l, fmt.Errorf("cannot find keelq's own file: %w", err)
	}
	const slash = string(filepath.Separator)
	home, installed := s.QMgr.HomeDir(), filepath.Dir(filepath.Dir(self))
	own, err := readEnv(home, s.QMgr.DataDir)
	if err != nil {
		return l, err
	}
	inserts := program.Inserts(maps.Clone(own))
	maps.Copy(inserts, program.Inserts{"QMNAME": s.QMgr.Name, "MQ_INSTALL_PATH": installed + slash, "MQ_DATA_PATH": home + slash, "MQ_Q_MGR_DATA_PATH": s.QMgr.DataDir + slash})
	if delete(inserts, "MQ_SERVER_PID"); serverPID != 0 {
		inserts["MQ_SERVER_PID"] = strconv.Itoa(serverPID)
	}
	command, commandErr := inserts.Command(def, verb)
	// IBM's scripts stop a monitor with amqsstop, which a signal does here.
	if commandErr == nil && (len(command.Args) == 0 || verb == "STOP" && filepath.Clean(command.Args[0]) == filepath.Join(installed, "bin", "amqsstop")) {
		return l, errNoProgram
	}
	var outErr, errErr error
	l.stdout, outErr = inserts.Path(def, "STDOUT")
	l.stderr, errErr = inserts.Path(def, "STDERR")
	if err := cmp.Or(commandErr, outErr, errErr); err != nil {
		return l, err
	}
	l.path, l.args, l.env = command.Args[0], command.Args, environment(home, own)
	// keelq goes by the name that it is called by, so these need no link.
	for _, name := range []string{"runmqtrm", "runmqdlq", "keelq"} {
		if filepath.Clean(l.path) == filepath.Join(installed, "bin", name) {
			l.path = self
		}
	}
	return l, nil
}

// readEnv reads the lines NAME=VALUE of service.env in each folder. A later one wins.
func readEnv(dirs ...string) (map[string]string, error) {
	values := map[string]string{}
	for _, dir := range dirs {
		path := filepath.Join(dir, "service.env")
		text, err := vfs.ReadFile(vfs.OS, path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for i, line := range strings.Split(string(text), "\n") {
			if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
				continue
			}
			name, value, ok := strings.Cut(line, "=")
			if name = strings.TrimSpace(name); !ok || name == "" {
				return nil, fmt.Errorf("line %d of %s is not NAME=VALUE; correct it", i+1, path)
			}
			values[name] = strings.TrimSpace(value)
		}
	}
	return values, nil
}

func environment(home string, own map[string]string) []string {
	env := slices.DeleteFunc(os.Environ(), func(pair string) bool {
		name, _, _ := strings.Cut(strings.ToUpper(pair), "=")
		return !slices.Contains(inherited, name) && !strings.HasPrefix(name, "LC_")
	})
	env = append(env, "KEELQ_HOME="+home)
	for name, value := range own {
		env = append(env, name+"="+value)
	}
	return env
}

// process is a program that has been started, and its group.
type process struct {
	service object.ID
	pid     int
	handle  *os.Process
	exit    chan error
	// ended is closed once the program has, and gone once all of its group have.
	ended, gone chan struct{}
	terminated  bool
}

func (p *process) hasEnded() <-chan struct{} { return p.ended }
func (p *process) isGone() <-chan struct{}   { return p.gone }

// terminate asks the group to end, and kills one that has been asked before and has not.
func (p *process) terminate() {
	if p.terminated {
		p.kill()
	} else {
		p.terminated = true
		p.askToEnd()
	}
}

// awaitGroup looks, since nothing tells of the end of a process that is not our child.
func (p *process) awaitGroup() {
	for pause := time.Millisecond; p.groupLives(); pause = min(2*pause, 250*time.Millisecond) {
		time.Sleep(pause)
	}
}

func (l *launch) start() (*process, error) {
	cmd := &exec.Cmd{Path: l.path, Args: l.args, Env: l.env, Dir: string(filepath.Separator), SysProcAttr: ownGroup()}
	// These go past vfs because a child process needs a real descriptor.
	for _, output := range []struct {
		attribute, path string
		use             func(*os.File)
	}{{"STDOUT", l.stdout, func(f *os.File) { cmd.Stdout = f }}, {"STDERR", l.stderr, func(f *os.File) { cmd.Stderr = f }}} {
		if output.path == "" {
			continue
		}
		file, err := openOutput(output.path)
		if err != nil {
			return nil, fmt.Errorf("%w; correct its %s", err, output.attribute)
		}
		defer file.Close()
		output.use(file)
	}
	p := &process{exit: make(chan error, 1), ended: make(chan struct{}), gone: make(chan struct{})}
	started := make(chan error)
	go func() {
		runtime.LockOSThread() // Linux takes the end of this thread for that of the parent
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		if started <- err; err == nil {
			p.exit <- cmd.Wait()
		}
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("%w; check that path, and that a script begins with #! and may be executed", err)
	}
	p.pid, p.handle = cmd.Process.Pid, cmd.Process
	return p, nil
}
