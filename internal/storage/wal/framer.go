package wal

import "errors"

// Framer lays records out as the frames of a log that never runs, such as a group's archive.
// It does no I/O: its caller writes each frame, and syncs it before the next.
type Framer struct {
	cfg    Config
	packer packer
	seed   uint32
	frame  flight
}

// framerBytes is the largest frame, which is well within the distance that readers search past damage.
const framerBytes = 1 << 20

// NewFramer goes on from the cursor. It needs the header of that extent, from Begin or Resume.
func NewFramer(cfg Config, at Cursor) *Framer {
	return &Framer{cfg: cfg, packer: packer{at: at, epoch: max(at.epoch, 1), extentSize: cfg.extentSize()}}
}

// At is the place of the next frame.
func (f *Framer) At() Pos { return f.packer.at.Pos }

// Begin returns a first page for the extent of the next frame.
func (f *Framer) Begin() []byte {
	page := f.cfg.newHeader(f.At().Extent(), FormatVersion)
	_, f.seed, _ = decodeExtentHeader(page)
	return page
}

// Resume takes the first page that the extent has already.
func (f *Framer) Resume(page []byte) error {
	h, seed, ok := decodeExtentHeader(page)
	if !ok || h.number != f.At().Extent() || h.storeID != f.cfg.StoreID {
		return errors.New("the extent has been replaced")
	}
	f.seed = seed
	return nil
}

// Add queues a record, and keeps its payload until nothing is Pending.
func (f *Framer) Add(h Header, payload []byte) {
	f.packer.work.push(entry{Header: h, size: len(payload)}, [][]byte{payload})
}

// Pending reports whether there is anything for a frame.
func (f *Framer) Pending() bool { return !f.packer.work.empty() }

// Fits reports whether the next frame could hold a record of that size too, whole.
func (f *Framer) Fits(size int) bool {
	return frameHeaderSize+f.packer.work.bytes+recordHeaderSize+int64(size) <= f.space()
}

func (f *Framer) space() int64 { return min(framerBytes, f.cfg.extentSize()-f.At().Offset()) }

// Next returns the next frame, which is valid until the next call. With seal, it is an empty
// one that ends its extent, and nothing may be Pending.
func (f *Framer) Next(seal bool) []byte {
	at, work := f.At(), &f.packer.work
	f.packer.pack(&f.frame, job{space: f.space(), committed: AllCommitted, data: !seal, seal: seal}, at, f.seed)
	work.absorb(new(queue)) // which forgets what has been taken
	return f.frame.buffer[:f.frame.header.size()]
}

// ScanCopy delivers the records of an inspected log from extent n up to end, where a copy is
// known to be whole. It returns the place after the last sound frame, also with an error.
func (l *Log) ScanCopy(n uint64, end Pos, fn func(Record) error) (Cursor, error) {
	w := walker{log: l, at: Cursor{Pos: ExtentStart(n)}, records: assembler{cfg: &l.cfg, deliver: fn}}
	defer w.close()
	err := w.walk(end)
	if err == nil && w.at.Pos < end && w.tornEnd <= end {
		err = l.cfg.damage(w.at.Pos, "no valid frame is here, so this copy of the extent is incomplete or damaged")
	}
	return w.at, err
}

// CopyEnd is where a copy of extent n with that length is whole up to.
func CopyEnd(n uint64, extentSize, length int64) Pos {
	if length > extentSize {
		return makePos(n, SettledLength(extentSize, length))
	}
	return ExtentStart(n + 1)
}
