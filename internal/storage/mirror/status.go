package mirror

import (
	"fmt"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/human"
	"github.com/keelq/keelq/internal/storage/vfs"
)

// State is what an operator is told of a copy.
type State string

// The states. Only a copy that is Current has all confirmed work.
const (
	Current    State = "current"
	Rebuilding State = "rebuilding"
	Failed     State = "failed"
)

// Status is a snapshot of a mirrored log.
type Status struct {
	// Copies has the log's own folder and then the mirror's. It is empty if there is no mirror.
	Copies []CopyStatus
	// OneDisk says that both are current, and on the same filesystem.
	OneDisk bool
	// Failures counts the times that a copy was dropped, and Repairs the frames and files that
	// one was given from the other.
	Failures, Repairs uint64
}

// Err says why the log is on one disk only, although it is to be on two.
func (s Status) Err() error {
	for _, c := range s.Copies {
		switch c.State {
		case Rebuilding:
			return fmt.Errorf("the copy in %s is being rebuilt, and has %s of %s", c.Dir, human.Bytes(c.Copied), human.Bytes(c.ToCopy))
		case Failed:
			return fmt.Errorf("the copy in %s is not current: %s", c.Dir, c.Fault)
		case Current:
		}
	}
	return nil
}

// CopyStatus describes one folder.
type CopyStatus struct {
	Dir   string
	State State
	Since time.Time // when it became current, or ceased to be
	Fault string    // why it is not current
	// Copied of ToCopy bytes have been rebuilt.
	Copied, ToCopy int64
	Space          vfs.Space // zero unless it is current
}

// Status does no I/O, so it answers while a disk is stalled.
func (p *Pair) Status() (s Status) {
	if len(p.copies) == 1 {
		return s
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	s.Failures, s.Repairs, s.OneDisk = p.failures, p.repairs, p.oneDisk
	for _, c := range p.copies {
		described := c.CopyStatus
		described.Dir = c.dir
		s.Copies = append(s.Copies, described)
	}
	return s
}

func (p *Pair) describe(i int, change func(*CopyStatus)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change(&p.copies[i].CopyStatus)
}

func (p *Pair) report(e errlog.Entry) {
	if p.cfg.Errors != nil {
		p.cfg.Errors.Report(e)
	}
}

func (p *Pair) reportFailed(i int) {
	c := p.Status().Copies
	p.report(errlog.Entry{
		ID: "KLQ0600E", Text: fmt.Sprintf("The mirrored log has lost its copy in %s, and goes on in %s alone: %s.", c[i].Dir, c[1-i].Dir, c[i].Fault),
		Explanation: "Nothing is lost, but confirmed work is now on one disk only. The copy is rebuilt as soon as its folder can be written.",
		Action:      "Repair or replace that disk, or make room on it, and mount it where it was.",
	})
}

// ReportUnbuilt tells the error log why Rebuild has failed.
func (p *Pair) ReportUnbuilt(err error) {
	if p.cfg.Errors != nil {
		p.cfg.Errors.Rarely("mirror unbuilt", errlog.Entry{
			ID: "KLQ0601E", Text: "The mirrored log has only one copy: " + err.Error() + ".",
			Explanation: "It is tried again every few seconds.",
			Action:      "Put that right, or choose another folder with `keelq log migrate`.",
		})
	}
}

func (p *Pair) reportRebuilt(i int, written int64, took time.Duration) {
	p.report(errlog.Entry{
		ID:   "KLQ0602I",
		Text: fmt.Sprintf("The log is mirrored: its copy in %s has been rebuilt (%s written, in %v).", p.copies[i].dir, human.Bytes(written), took.Round(time.Millisecond)),
	})
}

func (p *Pair) reportHealed(i int, name string, frames int, first int64) {
	p.reportRepair(frames, errlog.Entry{
		ID: "KLQ0603W", Text: fmt.Sprintf("%s was damaged or incomplete from offset %d on, and has been healed from the other copy of the mirrored log (repairs: %d).", p.path(i, name), first, frames),
		Explanation: "Nothing is lost.", Action: "None after a crash, which can leave the last writes in one copy only. Otherwise check that disk.",
	})
}

func (p *Pair) reportPutBack(i int, name string) {
	p.reportRepair(1, errlog.Entry{
		ID: "KLQ0604W", Text: p.path(i, name) + " was missing, and has been put back from the other copy of the mirrored log.",
		Explanation: "Nothing is lost.", Action: "None after a crash. Otherwise find what deleted it. Under manual management, remove an old extent from both folders.",
	})
}

func (p *Pair) reportRepair(count int, e errlog.Entry) {
	p.mu.Lock()
	p.repairs += uint64(count)
	p.mu.Unlock()
	p.report(e)
}

func (p *Pair) reportRemoved() {
	p.report(errlog.Entry{
		ID: "KLQ0605I", Text: "The log in " + p.copies[0].dir + " is no longer mirrored.",
		Explanation: "What is left of the other copy is stale from now on, and may be deleted.",
	})
}
