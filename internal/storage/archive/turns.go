package archive

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/keelq/keelq/internal/storage/vfs"
)

// Members that share the folder take turns without a lock, which one that hangs would keep.
//
// A writer has a folder of its own, and a file gets its name in the archive only by a rename out
// of that. A member takes over by making a folder whose name sorts last, and removing the others.
// It then puts a copy in the place of the last extent. So the writer before it can name no file,
// and what it still writes goes to a file that has lost its name.

// readyName is in a writer's folder once the one before it can no longer reach the archive.
const readyName = "ready"

// ErrDisplaced means that another member writes the archive now.
var ErrDisplaced = errors.New("another member has taken over the archive")

func (f Folder) writerPath(turn string, file ...string) string {
	return filepath.Join(append([]string{f.Dir, writersFolder, turn}, file...)...)
}

// turns returns the writers' folders, oldest first.
func (f Folder) turns() (names []string, err error) {
	folders, err := f.list(writersFolder)
	for _, folder := range folders {
		if number, _ := parseTurn(folder.Name); number != 0 {
			names = append(names, folder.Name)
		}
	}
	return names, err
}

func (f Folder) lastTurn() (string, error) {
	turns, err := f.turns()
	if len(turns) == 0 {
		return "", err
	}
	return turns[len(turns)-1], err
}

// parseTurn reads NUMBER-RANDOM-MEMBER. The number is 0 for any other name.
func parseTurn(name string) (number uint64, member string) {
	parts := strings.SplitN(name, "-", 3)
	if len(parts) < 3 {
		return 0, ""
	}
	number, _ = strconv.ParseUint(parts[0], 10, 64)
	member, _ = url.PathUnescape(parts[2])
	return number, member
}

// takeTurn returns once no earlier writer can rename a file. Of two that try at once, at least
// one sees the other, and the later in order wins.
func (f Folder) takeTurn(member string) (string, error) {
	for _, below := range [...]string{activeFolder, writersFolder} {
		if err := vfs.MkdirAll(f.FS, filepath.Join(f.Dir, below)); err != nil {
			return "", err
		}
	}
	before, err := f.lastTurn()
	if err != nil {
		return "", err
	}
	number, _ := parseTurn(before)
	own := fmt.Sprintf("%09d-%.8s-%s", number+1, rand.Text(), url.PathEscape(member))
	if err := f.FS.Mkdir(f.writerPath(own)); err != nil {
		return "", err
	}
	turns, err := f.turns()
	if err != nil {
		return "", err
	} else if len(turns) == 0 || slices.Max(turns) != own {
		return "", ErrDisplaced
	}
	for _, earlier := range turns[:len(turns)-1] {
		if err := vfs.RemoveAll(f.FS, f.writerPath(earlier)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return "", err
		}
	}
	return own, f.FS.SyncDir(f.writerPath(""))
}

// View is an archive as a member sees it, whoever writes it.
type View struct {
	Tail
	// Writer is the member whose turn it is, or was last.
	Writer string
	// Settled means that all up to the Tail is durable, and that no change of writers can take it back.
	Settled bool

	turn string
}

// differs reports whether anyone has been at work since an earlier view.
func (v *View) differs(earlier *View) bool { return v.turn != earlier.turn || v.file != earlier.file }

// Look reads the archive only if it differs from an earlier view, which may be the zero value.
func (f Folder) Look(earlier View) (v View, err error) {
	if v.turn, err = f.lastTurn(); err != nil {
		return v, err
	}
	_, v.Writer = parseTurn(v.turn)
	ready := v.turn == "" || vfs.Exists(f.FS, f.writerPath(v.turn, readyName))
	if v.file, err = f.findLast(); err != nil {
		return v, err
	} else if earlier.Settled && !v.differs(&earlier) {
		return earlier, nil
	}
	if v.Tail, err = f.tail(); err != nil || v.Empty() {
		return v, err
	}
	// Its writer may have died between a rename and this.
	if err := errors.Join(f.FS.SyncDir(f.Dir), f.FS.SyncDir(filepath.Dir(v.file.path))); err != nil {
		return v, err
	}
	after, err := f.lastTurn()
	v.Settled = ready && after == v.turn && v.Damage == nil
	return v, err
}
