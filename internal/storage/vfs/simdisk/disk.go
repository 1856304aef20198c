// Package simdisk is a disk in memory that loses power, fills up, fails and
// stalls. It promises what package vfs promises, and as little more as it can.
//
// Given the same seed and the same order of operations, it does the same things.
package simdisk

import (
	"errors"
	"io/fs"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/keelq/keelq/internal/storage/vfs"
)

// DefaultCapacity is the size of a new disk.
const DefaultCapacity = 1 << 40

var (
	// ErrPowerCut matches the error of any operation after PowerCut or Kill.
	ErrPowerCut = errors.New("simulated power cut or kill")
	// ErrIO is for a hook to return.
	ErrIO = errors.New("simulated I/O error")
	// ErrSkip, from the hook of an OpSync or OpSyncDir, makes it report success
	// and do nothing.
	ErrSkip = errors.New("simulated skipped sync")
)

// OpKind says what an operation does.
type OpKind uint8

// The operations that a hook sees.
const (
	OpRead OpKind = iota
	OpWrite
	OpSync
	OpSyncDir
	OpCreate
	OpRename
	OpRemove
	OpMkdir
	OpTruncate
	OpAllocate
)

func (k OpKind) String() string {
	return [...]string{"read", "write", "sync", "syncdir", "create", "rename", "remove", "mkdir", "truncate", "allocate"}[k]
}

// Op is an operation that is about to happen.
type Op struct {
	Kind OpKind
	// Path is the name by which a file was opened; for OpRename, the new name.
	Path string
	// Length is the new size for OpTruncate and OpAllocate.
	Offset, Length int64
}

// machine is what outlives a process: the medium and the page cache.
type machine struct {
	mu          sync.Mutex // guards everything but the hook; never held while one runs
	random      *rand.Rand
	root        *node
	nameChanges []nameChange // unsynced folder operations, oldest first
	clock       uint64       // numbers unsynced changes, so a sync covers only earlier ones
	capacity    int64
	used        int64
}

// Disk is one process's view of the simulated disk. It is safe for concurrent use.
type Disk struct {
	*machine
	hook      atomic.Pointer[func(Op) error]
	openFiles int
	next      *Disk // set once this one is dead
	killed    bool  // it died by Kill
}

var _ vfs.FS = (*Disk)(nil)

// New returns an empty disk. Relative names start at its root.
func New(seed uint64) *Disk {
	return &Disk{machine: &machine{
		random:   rand.New(rand.NewPCG(seed, 0x6b65656c71)),
		root:     newFolder(),
		capacity: DefaultCapacity,
	}}
}

// SetHook has hook called before each operation, with no lock held; nil removes
// it. A hook may block, or call PowerCut or Kill. An error that it returns fails
// the operation. A sync covers only what was written before its hook began.
//
// The pages of a failed Sync stay readable but never become durable, until
// DropCache forgets them or they are written again. The failure is also that of the
// next Sync of each File that was open on the same file.
func (d *Disk) SetHook(hook func(Op) error) { d.hook.Store(&hook) }

// SetCapacity sets the size of the disk, which may be less than is in use.
// SetCapacity(Used()) fills it, and SetCapacity(DefaultCapacity) ends that.
// A full disk also refuses new files and folders.
func (d *Disk) SetCapacity(bytes int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.capacity = bytes
}

// Used is the space that files take, in whole pages. A removed file counts
// until it is closed.
func (d *Disk) Used() int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.used
}

// OpenFiles counts the files opened through d and not closed, without locks.
func (d *Disk) OpenFiles() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.openFiles
}

// PowerCut ends d, and returns the disk as found after a reboot: with the same
// capacity and no hook. Calling it again returns that same disk.
func (d *Disk) PowerCut() *Disk {
	d.mu.Lock()
	defer d.mu.Unlock()
	for d.killed {
		d = d.next
	}
	if d.next == nil {
		d.losePower()
		d.end()
	}
	return d.next
}

// Kill is kill -9: it ends d with its files and locks, and returns the disk as
// the next process finds it, with no hook. What was unsynced is readable and
// still unsynced. If d has ended already, it returns d's successor.
func (d *Disk) Kill() *Disk {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.next == nil {
		d.killed = true
		d.end()
	}
	return d.next
}

func (d *Disk) end() {
	d.next = &Disk{machine: d.machine}
	d.used = 0
	d.root.walk(func(n *node) {
		n.holders, n.locked = 1, false
		d.used += n.claimed
	})
}

// do runs the hook, and then action under the lock.
func (d *Disk) do(op Op, action func() error) error {
	_, hookErr := d.announce(op)
	return d.locked(op.Kind.String(), op.Path, func() error {
		if hookErr != nil {
			return hookErr
		}
		return action()
	})
}

// announce runs the hook, and returns the clock from before it.
func (d *Disk) announce(op Op) (began uint64, err error) {
	d.mu.Lock()
	began, alive := d.clock, d.next == nil
	d.mu.Unlock()
	if hook := d.hook.Load(); alive && hook != nil && *hook != nil {
		err = (*hook)(op)
	}
	return began, err
}

// locked runs action if d is alive, and adds the path to its error.
func (d *Disk) locked(verb, path string, action func() error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	err := ErrPowerCut
	if d.next == nil {
		err = action()
	}
	if err != nil {
		return &fs.PathError{Op: verb, Path: path, Err: err}
	}
	return nil
}

func (m *machine) tick() uint64 {
	m.clock++
	return m.clock
}

// free is the space left, in whole pages.
func (m *machine) free() int64 { return max(m.capacity-m.used, 0) / pageSize * pageSize }

// claim takes space for the first size bytes of n, and returns how many it covers.
func (m *machine) claim(n *node, size int64) int64 {
	if more := min(roundUp(size)-n.claimed, m.free()); more > 0 {
		n.claimed += more
		m.used += more
	}
	return min(size, n.claimed)
}

// release drops a name or a handle of n; its space returns with the last.
func (m *machine) release(n *node) {
	if n.holders--; n.holders == 0 {
		m.used -= n.claimed
	}
}
