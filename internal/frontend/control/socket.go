package control

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime"
)

const (
	socketName = "socket"
	// maxSocketPath fits the smallest sun_path, which is macOS's 104 bytes.
	maxSocketPath = 100
)

// Listen makes the socket in dir, and closes dir to all but its owner. The caller
// must hold a lock that keeps other servers out, for Listen replaces any socket
// that a killed one left.
func Listen(dir string) (net.Listener, error) {
	path := filepath.Join(dir, socketName)
	if err := os.Chmod(dir, 0o700); err != nil {
		return nil, err
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	l := &listener{path: path}
	err := withShortPath(dir, func(short string) (err error) {
		l.UnixListener, err = net.ListenUnix("unix", &net.UnixAddr{Name: short, Net: "unix"})
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("cannot make the socket %s: %w; keep the home on a local filesystem", path, err)
	}
	l.SetUnlinkOnClose(false) // the short path may lead elsewhere by then
	if err := os.Chmod(path, 0o600); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

type listener struct {
	*net.UnixListener
	path string
}

func (l *listener) Close() error {
	if err := l.UnixListener.Close(); err != nil {
		return err
	}
	return os.Remove(l.path)
}

func dial(dir string) (conn net.Conn, err error) {
	err = withShortPath(dir, func(short string) error {
		conn, err = net.Dial("unix", short)
		return err
	})
	return conn, err
}

// withShortPath calls use with a path to dir's socket that fits in a socket address.
func withShortPath(dir string, use func(path string) error) error {
	if path := filepath.Join(dir, socketName); len(path) <= maxSocketPath {
		return use(path)
	}
	if runtime.GOOS == "linux" {
		folder, err := os.Open(dir)
		if err != nil {
			return err
		}
		defer folder.Close()
		alias := fmt.Sprintf("/proc/self/fd/%d", folder.Fd())
		if _, err := os.Stat(alias); err == nil {
			return use(filepath.Join(alias, socketName))
		}
	}
	return withLink(dir, use)
}

// withLink reaches dir through a symbolic link in a private temporary folder.
func withLink(dir string, use func(path string) error) error {
	target, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	parent := "/tmp" // $TMPDIR may itself be long
	if runtime.GOOS == "windows" {
		parent = ""
	}
	temporary, err := os.MkdirTemp(parent, "keelq")
	if err != nil {
		return err
	}
	defer os.RemoveAll(temporary)
	link := filepath.Join(temporary, "d")
	if err := os.Symlink(target, link); err != nil {
		return err
	}
	return use(filepath.Join(link, socketName))
}
