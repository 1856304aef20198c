package offline

import (
	"context"
	"errors"
	"path/filepath"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/replay"
	"github.com/keelq/keelq/internal/storage/segment"
	"github.com/keelq/keelq/internal/storage/state"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/wal"
)

// Verified says what was checked, and what is wrong.
type Verified struct {
	// Messages are those in queue files. More recent ones are among the log's Records.
	Messages int64 `json:"messages"`
	Extents  int   `json:"extents"`
	Records  int64 `json:"records"`
	Bytes    int64 `json:"bytes"`
	// TornWrite means that the log ends in a write that was never confirmed, as after a power cut.
	TornWrite bool `json:"tornWrite,omitempty"`
	Findings
}

type verifier struct {
	ctx   context.Context
	meter meter
	Verified
}

// Verify checks every checksum of a stopped queue manager's manifests, queue
// files and log. Faults are in the result, and are no error. The next start is told of
// those in queue files, and in one copy of a mirrored log.
func Verify(ctx context.Context, q *home.QMgr, progress func(Progress)) (*Verified, error) {
	cfg := q.Config()
	unlock, err := lockWhole(cfg)
	if err != nil {
		return nil, err
	}
	defer unlock()
	v := &verifier{ctx: ctx, meter: meter{report: progress}}
	cfg.FS = pastBadSectors{cfg.FS, v.add}
	manifest, err := v.data(cfg.FS, q.DataDir)
	if err != nil {
		return nil, err
	}
	extents, err := v.copies(cfg, manifest)
	_ = cfg.NoteDamage(append(extents, v.queueFiles...)) // on a disk that takes no writes, the scrub finds it again
	return &v.Verified, err
}

// VerifyBackup is Verify for the backup in dir.
func VerifyBackup(ctx context.Context, fsys vfs.FS, dir string, progress func(Progress)) (*Verified, *Backup, error) {
	d, err := readDescription(fsys, dir)
	if err != nil {
		return nil, nil, err
	}
	v := &verifier{ctx: ctx, meter: meter{report: progress}}
	m, err := v.data(pastBadSectors{fsys, v.add}, filepath.Join(dir, backupData))
	if m != nil && len(v.Faults) == 0 {
		_, err = d.manifest(fsys, dir)
	}
	return &v.Verified, &d.Backup, err
}

func (v *verifier) data(fsys vfs.FS, dir string) (*checkpoint.Manifest, error) {
	manifest, err := checkpoint.Inspect(fsys, dir, v.inManifest)
	if manifest == nil {
		return nil, err
	}
	files := openQueueFiles(fsys, dir, manifest)
	defer files.Close()
	var total int64
	for run := range manifest.Cut.Runs {
		total += run.Ref.Length
	}
	v.meter.begin("verifying queue files", total)
	for run, queue := range manifest.Cut.Runs {
		if err := v.run(files, queue.Name, run); err != nil {
			return nil, err
		}
	}
	return manifest, nil
}

func (v *verifier) run(files *segment.Store, queue string, run *state.Run) error {
	err := files.Verify(&run.Ref)
	if first, ok := errors.AsType[*segment.DamageError](err); ok {
		v.inQueue(queue, first)
		err = files.Salvage(&run.Ref, nil, func(segment.Entry, *message.Message) error { return nil },
			func(fault *segment.DamageError) { v.inQueue(queue, fault) })
	}
	if err != nil {
		return err
	}
	v.Messages += int64(run.Live)
	v.Bytes += run.Ref.Length
	v.meter.add(int(run.Ref.Length))
	return context.Cause(v.ctx)
}

func (v *verifier) log(cfg engine.Config, m *checkpoint.Manifest) error {
	log, err := inspectLog(cfg, m, cfg.LogDir)
	if err != nil {
		return err
	}
	defer log.Close()
	if v.Extents = len(log.Extents()); v.Extents == 0 {
		v.add(noExtents(cfg.LogDir))
		return nil
	}
	v.meter.begin("verifying the log", 0)
	if m != nil {
		h, err := historyAfter(v.ctx, m, func() (*wal.Log, error) { return inspectLog(cfg, m, cfg.LogDir) })
		if err == nil {
			err = v.restart(log, h, m)
		}
		if err != nil {
			return err
		}
	}
	var entry record.Entry
	return log.Survey(wholeLog(log, m), func(rec wal.Record) error {
		v.Records++
		v.Bytes += int64(len(rec.Payload))
		v.meter.add(len(rec.Payload))
		if rec.Index != 0 {
			if err := replay.Decode(log, &rec, &entry); err != nil {
				return err
			}
		}
		return context.Cause(v.ctx)
	}, v.inLog)
}

// restart reads the log as a restart would, which shows that it goes on from the manifest.
func (v *verifier) restart(log *wal.Log, h *history, m *checkpoint.Manifest) error {
	err := h.replay(log, m, func(*wal.Record, *record.Entry) error { return context.Cause(v.ctx) })
	if fault, ok := errors.AsType[*wal.DamageError](err); ok {
		v.inLog(fault)
		return nil
	}
	v.TornWrite = err == nil && log.Status().TornTail
	return err
}
