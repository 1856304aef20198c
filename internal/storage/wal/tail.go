package wal

// Tailer reads a running log frame by frame, and can go on once more has been written.
// It holds no extent, so its error may be ErrReleased.
type Tailer struct {
	walker walker
	end    Pos // of what was durable before the walker last read ahead
}

// Tail returns a reader that passes fn each record which starts in the frame at from, or later.
// A payload is valid only during fn.
func (l *Log) Tail(from Pos, fn func(Record) error) *Tailer {
	// What lies further ahead may not be written yet, and would be read twice.
	return &Tailer{walker{log: l, beyond: 2 * pageSize, at: Cursor{Pos: from}, records: assembler{cfg: &l.cfg, deliver: fn}}, from}
}

// Next reads a frame, and returns the index that it calls committed. It reports false if all that is durable has been read.
func (t *Tailer) Next() (committed uint64, read bool, err error) {
	w := &t.walker
	if w.at.Pos >= t.end {
		w.log.mu.Lock()
		t.end, w.ahead = w.log.end, w.ahead[:0]
		w.log.mu.Unlock()
		if w.at.Pos >= t.end {
			return 0, false, nil
		}
	}
	h, frame, err := w.frameAt(w.at.Pos)
	if err == nil && frame == nil {
		err = w.log.cfg.damage(w.at.Pos, "no valid frame is here, but the log is on disk up to %v", t.end)
	}
	if err != nil {
		return 0, false, w.log.explain(w.at.Pos, err)
	}
	w.at.Pos, w.at.epoch = h.following(w.log.cfg.extentSize()), h.epoch
	return h.committed, true, w.records.add(&h, frame, w.extent.seed)
}

// Close lets go of the extent that is being read.
func (t *Tailer) Close() { t.walker.close() }
