// Package home keeps queue managers in a folder: their names, their qm.ini, and
// their making and removal.
//
//	mqs.ini                  the default queue manager, if one was chosen
//	qmgrs/QM1/qm.ini         a queue manager exists exactly while this does
//	qmgrs/QM1/errors/
//	log/QM1/active/          unless LogPath says otherwise
package home

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/keelq/keelq/internal/base/ini"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/storage/vfs"
)

// What errors about a queue manager's name match.
var (
	ErrNotFound  = errors.New("does not exist")
	ErrAmbiguous = errors.New("has several queue managers")
	ErrExists    = errors.New("already exists")
)

// StartOrStop marks an error that advises keelq start or keelq stop. Given another home, those would
// act on another queue manager, and only the command that shows the error knows how its home was chosen.
type StartOrStop struct{ Err error }

func (e StartOrStop) Error() string { return e.Err.Error() }
func (e StartOrStop) Unwrap() error { return e.Err }

const (
	iniName = "qm.ini"
	// lockName is held while a queue manager is made, changed or removed.
	lockName    = "home.lock"
	lockTimeout = 30 * time.Second
	lockRetry   = 10 * time.Millisecond
)

// Home is a folder of queue managers. It need not exist yet.
type Home struct {
	FS  vfs.FS
	Dir string // absolute
}

// Default is $KEELQ_HOME, or else keelq in the user's data folder. It is "" if
// the environment names neither.
func Default() string {
	if dir := os.Getenv("KEELQ_HOME"); dir != "" {
		return dir
	}
	variable, fallback := "XDG_DATA_HOME", ".local/share"
	switch runtime.GOOS {
	case "windows":
		variable, fallback = "LOCALAPPDATA", "AppData/Local"
	case "darwin":
		fallback = "Library/Application Support"
	}
	if dir := os.Getenv(variable); filepath.IsAbs(dir) {
		return filepath.Join(dir, "keelq")
	}
	user, err := os.UserHomeDir()
	if err != nil {
		return ""
	}
	return filepath.Join(user, fallback, "keelq")
}

// New returns the home in dir on the real disk, or in Default if dir is "".
func New(dir string) (Home, error) {
	if dir == "" {
		dir = Default()
	}
	if dir == "" {
		return Home{}, errors.New("this user has no home folder to keep queue managers in; set KEELQ_HOME or pass --home")
	}
	abs, err := filepath.Abs(dir)
	if err != nil {
		return Home{}, fmt.Errorf("find the home %s: %w", dir, err)
	}
	return Home{FS: vfs.OS, Dir: abs}, nil
}

// DataDir is the folder of the queue manager with a valid name. It is known
// even when Load fails.
func (h Home) DataDir(name string) string { return filepath.Join(h.Dir, "qmgrs", folderName(name)) }

func (h Home) iniPath(name string) string { return filepath.Join(h.DataDir(name), iniName) }

func (h Home) defaultLogPath(name string) string {
	return filepath.Join(h.Dir, "log", folderName(name))
}

// List returns the names of the queue managers, sorted.
func (h Home) List() ([]string, error) {
	folders, err := list(h.FS, filepath.Join(h.Dir, "qmgrs"))
	if err != nil {
		return nil, fmt.Errorf("list the queue managers: %w; check --home and KEELQ_HOME", err)
	}
	var names []string
	for _, folder := range folders {
		name, ok := nameOfFolder(folder.Name)
		if !ok {
			continue
		}
		// One that cannot be read is listed, so that using it names the fault.
		if _, err := h.FS.Stat(h.iniPath(name)); err == nil || errors.Is(err, fs.ErrPermission) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names, nil
}

// Choose returns name if that queue manager exists. For "" it returns the only
// queue manager, or the default one.
func (h Home) Choose(name string) (string, error) {
	names, err := h.List()
	switch {
	case err != nil:
		return "", err
	case slices.Contains(names, name):
		return name, nil
	case name != "":
		return "", h.notFound(name, names)
	case len(names) == 0:
		return "", reason.QMgrNameError.Errorf("a queue manager %w yet in %s; make one with \"keelq run\" or \"keelq create QM1\", or check --home and KEELQ_HOME", ErrNotFound, h.Dir)
	case len(names) == 1:
		return names[0], nil
	}
	if name, err = h.DefaultName(); err != nil {
		return "", err
	}
	if !slices.Contains(names, name) {
		return "", reason.QMgrNameError.Errorf("%s %w (%s); name the one that you mean", h.Dir, ErrAmbiguous, strings.Join(names, ", "))
	}
	return name, nil
}

func (h Home) notFound(name string, names []string) error {
	if fault := nameFault(name); fault != nil {
		return reason.QMgrNameError.Errorf("the queue manager %w: %w", ErrNotFound, fault)
	}
	advice := fmt.Sprintf("make it with \"keelq create %s\", or check --home and KEELQ_HOME", name)
	if vfs.Exists(h.FS, h.tombstone(name)) {
		advice = fmt.Sprintf("its deletion was interrupted, and \"keelq delete %s\" finishes it", name)
	} else if vfs.Exists(h.FS, h.unfinished(name)) {
		advice = unfinishedAdvice(name)
	} else if h.holdsData(name) {
		advice = h.lostIniAdvice(name)
	} else if near := nearest(name, names); near != "" {
		advice = fmt.Sprintf("did you mean %s?", near)
	}
	return reason.QMgrNameError.Errorf("queue manager %s %w in %s; %s", name, ErrNotFound, h.Dir, advice)
}

func (h Home) mqsIniPath() string { return filepath.Join(h.Dir, "mqs.ini") }

func (h Home) readMQSIni() (*ini.File, error) {
	f, err := readIni(h.FS, h.mqsIniPath(), "AllQueueManagers")
	if errors.Is(err, fs.ErrNotExist) {
		f = &ini.File{Path: h.mqsIniPath()}
		err = f.Set("AllQueueManagers", versionKey, fmt.Sprint(formatVersion))
	}
	return f, err
}

// DefaultName returns the name given to SetDefault, or "".
func (h Home) DefaultName() (string, error) {
	f, err := h.readMQSIni()
	if err != nil {
		return "", err
	}
	setting, _ := f.Lookup("DefaultQueueManager", "Name")
	return setting.Value, nil
}

// SetDefault makes name the queue manager that Choose picks among several.
// With "" there is none.
func (h Home) SetDefault(name string) error {
	lock, err := h.lock()
	if err != nil {
		return err
	}
	defer lock.Close()
	if name != "" {
		if _, err := h.Choose(name); err != nil {
			return err
		}
	}
	return h.writeDefault(name)
}

func (h Home) writeDefault(name string) error {
	f, err := h.readMQSIni()
	if err != nil {
		return err
	}
	if err := f.Set("DefaultQueueManager", "Name", name); err != nil {
		return err
	}
	return vfs.WriteFileAtomic(h.FS, f.Path, f.Bytes())
}

// lock waits its turn to change the home. The queue managers' own locks would
// not do: they are removed with their folders, and held while they run.
func (h Home) lock() (io.Closer, error) {
	if err := vfs.MkdirAll(h.FS, h.Dir); err != nil {
		return nil, fmt.Errorf("make the home: %w; check --home and KEELQ_HOME", err)
	}
	for deadline := time.Now().Add(lockTimeout); ; time.Sleep(lockRetry) {
		lock, err := h.FS.Lock(filepath.Join(h.Dir, lockName))
		if !errors.Is(err, vfs.ErrLocked) {
			return lock, err
		}
		if time.Now().After(deadline) {
			return nil, fmt.Errorf("another command has been changing %s for over %v; try again when it has ended", h.Dir, lockTimeout)
		}
	}
}

// list takes a missing folder for an empty one.
func list(fsys vfs.FS, dir string) ([]vfs.Info, error) {
	entries, err := fsys.List(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return entries, err
}
