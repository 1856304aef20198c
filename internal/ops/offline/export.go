package offline

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/msgfile"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/wal"
)

// exporter writes the puts of committed transactions to a file for each queue.
type exporter struct {
	fs     vfs.FS
	dir    string
	reader *checkpoint.LogReader
	names  names

	// got hears of each committed get.
	got func(object.ID, record.Key)
	// wanted, if not nil, is asked about each put, in the order of their sequences.
	wanted func(*record.Op) bool
	// lostCount, if not nil, is told when wanted has missed some.
	lostCount func()

	open   map[uint64]*openTx
	queues map[object.ID]*SalvagedQueue
	files  map[object.ID]*exportFile // at most maxOpenFiles
	// repeated has the ids of puts to duplicate windows; true for one that came again.
	repeated   map[sentID]bool
	unreadable int // pieces
	faults     Findings
}

type sentID struct {
	queue object.ID
	id    record.Fingerprint
}

type openTx struct {
	pieces []wal.Pos
	// inDoubt means that its commit may have been among entries that are lost.
	inDoubt bool
}

type exportFile struct {
	*msgfile.Writer
	file vfs.File
}

func newExporter(fsys vfs.FS, dir string, log *wal.Log, n names) *exporter {
	return &exporter{
		fs: fsys, dir: dir, reader: &checkpoint.LogReader{Log: log}, names: n,
		open: map[uint64]*openTx{}, queues: map[object.ID]*SalvagedQueue{}, files: map[object.ID]*exportFile{}, repeated: map[sentID]bool{},
	}
}

// follow keeps track of names and open transactions, and exports nothing.
func (x *exporter) follow(pos wal.Pos, e *record.Entry) {
	for i := range e.Ops {
		if op := &e.Ops[i]; op.Once != nil && len(x.repeated) < maxTwins {
			_, seen := x.repeated[sentID{op.Queue, *op.Once}]
			x.repeated[sentID{op.Queue, *op.Once}] = seen
		}
	}
	switch e.Type {
	case record.Define:
		x.names[e.Def.ID] = e.Def.Name
	case record.Piece:
		tx := cmp.Or(x.open[e.Tx], &openTx{})
		tx.pieces, tx.inDoubt = append(tx.pieces, pos), false
		x.open[e.Tx] = tx
	case record.Commit, record.Rollback, record.Takeover:
		if delete(x.open, e.Tx); endsAllTransactions(e) {
			maps.DeleteFunc(x.open, func(_ uint64, tx *openTx) bool { return !tx.inDoubt })
		}
	}
}

// take is follow, and exports what the entry commits.
func (x *exporter) take(pos wal.Pos, e *record.Entry) error {
	tx := x.open[e.Tx]
	x.follow(pos, e)
	if e.Type != record.Commit {
		return nil
	}
	if tx != nil {
		tx.inDoubt = false
		if err := x.takePieces(tx); err != nil {
			return err
		}
	}
	return x.takeOps(e.Ops, false)
}

// doubtOpen follows lost entries.
func (x *exporter) doubtOpen() {
	for _, tx := range x.open {
		tx.inDoubt = true
	}
}

func (x *exporter) takePieces(tx *openTx) error {
	for _, pos := range tx.pieces {
		piece, err := x.reader.Entry(pos)
		if fault, ok := errors.AsType[*wal.DamageError](err); ok {
			x.unreadable++
			x.faults.inLog(fault)
			if x.lostCount != nil {
				x.lostCount()
			}
			continue
		}
		if err == nil {
			err = x.takeOps(piece.Ops, tx.inDoubt)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (x *exporter) takeOps(ops []record.Op, inDoubt bool) error {
	for i := range ops {
		switch op := &ops[i]; {
		case op.Kind == record.Remove && !inDoubt:
			x.got(op.Queue, op.Key)
		case op.Kind == record.Put && (x.wanted == nil || x.wanted(op)):
			if err := x.write(op.Queue, &op.Message); err != nil {
				return err
			}
			if inDoubt {
				x.row(op.Queue).InDoubt++
			}
			if op.Once != nil && x.repeated[sentID{op.Queue, *op.Once}] {
				x.row(op.Queue).Resent++
			}
		}
	}
	return nil
}

func (x *exporter) row(queue object.ID) *SalvagedQueue {
	if x.queues[queue] == nil {
		x.queues[queue] = &SalvagedQueue{}
	}
	return x.queues[queue]
}

func (x *exporter) rows() []SalvagedQueue {
	rows := []SalvagedQueue{}
	for id, row := range x.queues {
		row.Name, row.ExportedButGot = x.names.of(id), min(row.ExportedButGot, row.Exported)
		if *row != (SalvagedQueue{Name: row.Name}) {
			rows = append(rows, *row)
		}
	}
	slices.SortFunc(rows, func(a, b SalvagedQueue) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.File, b.File)) })
	return rows
}

func (x *exporter) write(queue object.ID, m *message.Message) error {
	if x.files[queue] == nil {
		if err := x.openFile(queue); err != nil {
			return err
		}
	}
	x.row(queue).Exported++
	return x.files[queue].Write(m, 0)
}

func (x *exporter) openFile(queue object.ID) error {
	if len(x.files) == maxOpenFiles {
		if err := x.closeFiles(); err != nil {
			return err
		}
	}
	row, open := x.row(queue), x.fs.Open
	if row.File == "" {
		if err := vfs.MkdirAll(x.fs, x.dir); err != nil {
			return err
		}
		row.File, open = filepath.Join(x.dir, exportName(x.names[queue], queue)), x.fs.Create
	}
	f, err := open(row.File)
	if err != nil {
		return err
	}
	size, err := f.Size()
	if err != nil {
		return errors.Join(err, f.Close())
	}
	x.files[queue] = &exportFile{msgfile.NewWriter(io.NewOffsetWriter(f, size), msgfile.JSONLines, "", x.names.of(queue)), f}
	return nil
}

// exportName ends in the queue's id, which keeps apart names that look alike here.
func exportName(name string, id object.ID) string {
	plain := strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' || r == '.' {
			return r
		}
		return '_'
	}, name)
	return fmt.Sprintf("%.100s-%x.jsonl", cmp.Or(strings.TrimLeft(plain, "."), "queue"), uint64(id))
}

func (x *exporter) closeFiles() (err error) {
	for _, f := range x.files {
		err = errors.Join(err, f.Flush(), f.file.Close())
	}
	clear(x.files)
	return err
}

// finish exports the transactions that are in doubt, and makes the files durable.
func (x *exporter) finish() error {
	for _, id := range slices.Sorted(maps.Keys(x.open)) {
		if tx := x.open[id]; tx.inDoubt {
			if err := x.takePieces(tx); err != nil {
				return err
			}
		}
	}
	if err := x.closeFiles(); err != nil || !exists(x.fs, x.dir) {
		return err
	}
	for _, row := range x.queues {
		if row.File == "" {
			continue
		}
		f, err := x.fs.Open(row.File)
		if err != nil {
			return err
		}
		if err := errors.Join(f.Sync(), f.Close()); err != nil {
			return err
		}
	}
	return x.fs.SyncDir(x.dir)
}
