package recovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/keelq/keelq/internal/base/chans"
	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/engine/commit"
	"github.com/keelq/keelq/internal/engine/config"
	"github.com/keelq/keelq/internal/engine/monitor"
	"github.com/keelq/keelq/internal/storage/archive"
	"github.com/keelq/keelq/internal/storage/history"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/replay"
	"github.com/keelq/keelq/internal/storage/wal"
)

const (
	// passesPerDelay is how often a member looks at the archive within LogArchiveDelay. It takes
	// over from a writer that has done nothing during patientPasses of them.
	passesPerDelay = 5
	patientPasses  = 2
	// gapDelays is for how many LogArchiveDelays it waits for a member that may have entries that it lacks.
	gapDelays = 10
	// A stop waits for the archive for lastPassTime at most, and one in a hurry for hurriedPassTime.
	lastPassTime    = 30 * time.Second
	hurriedPassTime = time.Second
)

// groupArchiver is the goroutine that takes the archiver's place on a member, and on a queue
// manager that has been one. It writes entries to LogArchivePath, unless another member does.
// Either way, it lets the log go only as far as it has seen the archive reach.
//
// The folder may be shared and hang, so nothing waits for this goroutine for long.
type groupArchiver struct {
	*Parts
	strategy strategy
	alarm    monitor.Alarm
	folder   archive.Folder
	last     chan bool // has the last pass begin, and says whether in a hurry
	done     chan struct{}
	ctx      context.Context
	abandon  context.CancelFunc

	// These are the goroutine's alone.
	noted   config.GroupArchive
	view    archive.View
	checked record.EntryID  // the archive's last entry, when the log was last compared with it
	writer  *archive.Writer // nil unless it is this member's turn
	watch   writerWatch
	// Since when passes have failed, and the archive has waited for entries that the log lacks.
	failingSince, lackingSince time.Time

	indexedFor uint64 // the archive's last extent, when it was last indexed

	indexing sync.Mutex
	indexed  uint64 // under indexing: the next extent to look at

	progress archiveProgress // under the lock
}

// archiveProgress is what the last pass found.
type archiveProgress struct {
	at     time.Time
	index  uint64    // the last entry that is archived
	oldest time.Time // of the work after it; zero if there was none
	writer string
	gap    record.ArchiveGap
	err    error
}

// applied is how far the member had come when a pass began.
type applied struct {
	replay.Span
	resume wal.Pos
	owner  [16]byte // its group, or else its log
	member string   // empty once it is standalone
	serves bool
}

func newGroupArchiver(a *archiver, noted config.GroupArchive) *groupArchiver {
	g := &groupArchiver{
		Parts: a.Parts, strategy: a.strategy, alarm: a.alarm, folder: archive.Folder{FS: a.Config.FS, Dir: a.Config.LogArchivePath},
		last: make(chan bool, 1), done: make(chan struct{}), noted: noted, progress: archiveProgress{at: a.Meter.Started},
	}
	g.ctx, g.abandon = context.WithCancel(context.Background())
	return g
}

func (g *groupArchiver) status(lastBackup time.Time) ArchiveStatus {
	p := &g.progress
	s := ArchiveStatus{Err: p.err, OfGroup: true, Writer: p.writer}
	if since := cmp.Or(p.oldest, p.at); g.State.Index > p.index {
		s.Lag = max(0, time.Since(since))
	}
	if p.gap.Last != 0 && time.UnixMilli(p.gap.Time).After(lastBackup) {
		s.Gap = gapError(g.folder.Dir, p.gap)
	}
	return s
}

func gapError(dir string, gap record.ArchiveGap) error {
	return fmt.Errorf("the archive in %s lacks entries %d to %d, which no member could supply", dir, gap.First, gap.Last)
}

func (g *groupArchiver) period() time.Duration { return g.Config.LogArchiveDelay / passesPerDelay }

// run is called without the lock, as are the methods that it calls.
func (g *groupArchiver) run() {
	defer close(g.done)
	defer g.closeWriter()
	for serving := g.Monitor.Serving(); serving.Err() == nil; {
		began := time.Now()
		wait := g.period()
		if err := g.pass(serving, false); err != nil {
			wait = min(wait, archiveRetry)
		}
		// Under load, each new extent rings the alarm.
		chans.Wait(serving.Done(), time.Until(began.Add(min(wait, time.Second))))
		select {
		case <-g.alarm:
		case <-time.After(time.Until(began.Add(wait))):
		case <-serving.Done():
		}
	}
	if hurried := <-g.last; !hurried || g.writer != nil {
		_ = g.pass(g.ctx, true) // it is reported, and left for the next start
	}
}

// finish has the rest archived, for as long as ctx allows.
func (g *groupArchiver) finish(ctx context.Context) {
	defer g.abandon()
	g.last <- ctx.Err() != nil
	ctx, cancel := context.WithTimeout(ctx, lastPassTime)
	defer cancel()
	select {
	case <-g.done:
	case <-ctx.Done():
		chans.Wait(g.done, hurriedPassTime)
	}
}

func (g *groupArchiver) closeWriter() {
	if g.writer != nil {
		g.writer.Close()
		g.writer = nil
	}
}

func (g *groupArchiver) applied() applied {
	g.Monitor.Lock()
	defer g.Monitor.Unlock()
	s := g.State
	now := applied{Span: replay.Span{Through: s.Index, Term: s.Term}, resume: g.end(), owner: g.StoreID, serves: !g.Commits.Following()}
	if end := g.Log.End().Pos; g.Log.RecordsEnd() <= now.resume {
		now.resume = end // only a mark lies between, which may have filled its extent
	}
	if s.Members != nil {
		now.owner = s.Members.Group
	}
	if group := g.Commits.Group(); group != nil {
		now.member = group.Node
	}
	return now
}

func (g *groupArchiver) pass(ctx context.Context, last bool) error {
	began, now := time.Now(), g.applied()
	err := g.look(ctx, &now)
	if behind := g.view.Last.Index < now.Through || !g.view.Empty() && (!g.view.IsOf(now.owner) || g.view.Damage != nil); err == nil {
		overdue := g.watch.overdue(&g.view, &now, behind, patientPasses*g.period(), began)
		if behind && (last || overdue || g.writer != nil || g.view.Writer == "" || g.view.Writer == now.member || now.member == "") {
			err = g.write(ctx, &now, last)
		}
	}
	if errors.Is(err, archive.ErrDisplaced) {
		err = nil
	}
	if g.view.Settled && g.view.IsOf(now.owner) && g.ctx.Err() == nil {
		err = cmp.Or(err, g.release(&now))
	}
	if ctx.Err() == nil {
		g.publish(ctx, &now, began, err)
	}
	return err
}

// look leaves a view that is not Settled if it fails.
func (g *groupArchiver) look(ctx context.Context, now *applied) error {
	view, err := g.folder.Look(g.view)
	if g.writer != nil && (err != nil || !g.writer.Owns(&view)) {
		g.closeWriter()
	}
	if err == nil {
		err = g.accept(ctx, &view.Tail, now)
	}
	if g.view.Settled = false; err == nil {
		g.view = view
	}
	return err
}

// accept refuses an archive that this log does not continue.
func (g *groupArchiver) accept(ctx context.Context, t *archive.Tail, now *applied) error {
	const remedy = "give this queue manager a new LogArchivePath, and take a backup"
	switch {
	case t.Empty():
		return nil
	case !t.IsOf(now.owner) && !t.IsOf(g.StoreID) && !g.noted.Is(t.StoreID()):
		return errors.New("it holds the extents of another queue manager, or of a group that has been dissolved; " + remedy)
	case t.Last.Index > now.Through && g.Config.Replicator == nil && now.serves: // a standby may be behind another
		return fmt.Errorf("it goes on to entry %d, and this queue manager left its group at an earlier one; %s", t.Last.Index, remedy)
	case t.Last.Index > now.Through || t.Last == g.checked || t.Last == record.EntryID{Index: t.Last.Index}:
		return nil
	}
	span := now.UpTo(t.Last.Index)
	span.After = t.Last.Index - 1
	err := g.readEntries(ctx, span, func(rec *wal.Record) error {
		if archive.IDOf(rec) != t.Last {
			return fmt.Errorf("its entry %d is not the one in this log, so two histories have parted; %s", rec.Index, remedy)
		}
		return nil
	})
	if err == nil {
		g.checked = t.Last
	}
	return err
}

func (g *groupArchiver) write(ctx context.Context, now *applied, last bool) (err error) {
	if g.writer == nil {
		g.writer, err = g.folder.Take(archive.Claim{
			Member: now.member, Owner: now.owner, ExtentPages: g.Config.LogFilePages,
			Accept: func(t *archive.Tail) error { return g.accept(ctx, t, now) },
		})
		if err != nil {
			g.writer = nil
			return err
		} else if g.writer.Kept != "" {
			g.Errors.Report(errlog.Entry{
				ID: "KLQ0613W", Text: "The archive's last extent was damaged, and has been kept as " + g.writer.Kept + ".",
				Explanation: "The archive goes on from before the damage, with entries from the members' logs.", Action: "Check that disk, then delete the file.",
			})
		}
	}
	lacking := g.catchUp(ctx, now, last)
	if err := g.writer.Flush(); err != nil {
		g.closeWriter()
		return err
	}
	g.view = g.writer.View()
	g.checked = g.view.Last
	g.indexAside(ctx)
	return lacking
}

// indexAside has the complete extents indexed, and holds up no pass for that.
func (g *groupArchiver) indexAside(ctx context.Context) {
	last := g.view.LastExtent()
	if !g.Config.IndexHistory || last == g.indexedFor || !g.indexing.TryLock() {
		return
	}
	g.indexedFor = last
	go func(cfg wal.Config) {
		defer g.indexing.Unlock()
		if source, err := history.Archive(cfg); err == nil { // a trace makes what is missing
			defer source.Close()
			g.indexed = g.indexArchive(ctx, source, g.indexed)
		}
	}(g.view.Config())
}

// catchUp adds entries from the log, and those that it lacks from the other members.
func (g *groupArchiver) catchUp(ctx context.Context, now *applied, last bool) error {
	for w := g.writer; w.Last() < now.Through; {
		span, lacksThrough := now.Span, now.Through
		span.After = w.Last()
		err := g.readEntries(ctx, span, func(rec *wal.Record) error {
			if rec.Index != w.Last()+1 {
				lacksThrough = rec.Index - 1
				return errLacking
			}
			return w.Add(rec)
		})
		if err != nil && !errors.Is(err, errLacking) {
			return err
		} else if w.Last() == now.Through {
			break
		} else if last && g.Config.Replicator != nil {
			return nil // the others may not be asked now
		} else if err := g.fill(ctx, lacksThrough); err != nil {
			return err
		}
	}
	g.lackingSince = time.Time{}
	return nil
}

var errLacking = errors.New("the log lacks the next entry")

// fill takes the archive some way towards that entry: with entries from other members, or else with a gap.
func (g *groupArchiver) fill(ctx context.Context, through uint64) (err error) {
	w, began := g.writer, g.writer.Last()
	// A new archive begins with what the members' logs have, and is no copy of their archives.
	isNew, patience := began == 0 && g.noted.Folder != g.folder.Dir, gapDelays*g.Config.LogArchiveDelay
	if isNew {
		patience = g.period()
	}
	var found commit.Fetched
	if group := g.Config.Replicator; group != nil {
		if found, err = group.FetchEntries(ctx, commit.WantedEntries{After: began, Through: through, Archived: !isNew}, w.Add); err != nil {
			return err
		}
	}
	if w.Last() > began {
		g.lackingSince = time.Time{}
		return nil
	}
	if g.lackingSince = cmp.Or(g.lackingSince, time.Now()); found.Unanswered != nil && time.Since(g.lackingSince) < patience {
		return fmt.Errorf("it needs entries %d to %d, which this member's log lacks: %w", began+1, through, found.Unanswered)
	}
	if found.Later != 0 {
		through = found.Later - 1
	}
	if isNew {
		w.BeginAfter(through)
		return nil
	}
	g.Errors.Report(errlog.Entry{
		ID: "KLQ0614E", Text: "There is a gap: " + gapError(g.folder.Dir, record.ArchiveGap{First: began + 1, Last: through}).Error() + ".",
		Explanation: "No message is lost from the queues. But no earlier backup can be rolled forward past the gap, and a trace cannot see into it.",
		Action:      "Take a new backup now.",
	})
	return w.Skip(through, time.Now())
}

// release marks the extents that have nothing more for the archive.
func (g *groupArchiver) release(now *applied) error {
	if id := g.view.StoreID(); g.view.Last.Index > 0 && (!g.noted.Is(id) || g.noted.Folder != g.folder.Dir) {
		noted, err := g.Config.NoteGroupArchive(id)
		if err == nil { // or else at the next pass, since a full disk needs its log freed
			g.noted = noted
		}
	}
	log := g.Log.Status()
	if log.AwaitingArchive.Extents == 0 {
		return nil
	}
	below, err := replay.Seek(g.Log, slices.DeleteFunc(g.Log.Written(), func(n uint64) bool { return n < log.OldestUnarchived }), g.view.Last.Index)
	if g.view.Last.Index >= now.Through {
		below = max(below, now.resume.Extent())
	}
	if err != nil || below <= log.OldestUnarchived {
		return err
	}
	err = g.Log.MarkArchivedThrough(below - 1)
	g.Monitor.Lock()
	defer g.Monitor.Unlock()
	g.strategy.announce()
	return err
}

// publish keeps quiet about a fault for two passes, since a look may meet another member's work half done.
func (g *groupArchiver) publish(ctx context.Context, now *applied, at time.Time, err error) {
	before := g.progress // which only this goroutine changes
	p := archiveProgress{at: at, index: g.view.Last.Index, oldest: before.oldest, writer: g.view.Writer, gap: g.view.Gap}
	if p.index >= now.Through {
		p.oldest = time.Time{}
	} else if p.index != before.index || p.oldest.IsZero() {
		p.oldest = cmp.Or(g.firstWork(ctx, now, p.index), before.at)
	}
	if err == nil {
		g.failingSince = time.Time{}
	} else if g.failingSince = cmp.Or(g.failingSince, at); at.Sub(g.failingSince) >= min(g.period(), archiveRetry) {
		p.err = fmt.Errorf("the log could not be archived in %s: %w", g.folder.Dir, err)
		reportArchiveFailure(g.Parts, p.err)
	}
	g.Monitor.Lock()
	defer g.Monitor.Unlock()
	g.progress = p
}

// firstWork returns the time of the first entry above after that has one.
func (g *groupArchiver) firstWork(ctx context.Context, now *applied, after uint64) (at time.Time) {
	span := now.Span
	span.After = after
	var e record.Entry
	_ = g.readEntries(ctx, span, func(rec *wal.Record) error { // failing that, the time of the last pass will do
		if e.Decode(record.Type(rec.Type), rec.Version, rec.Payload) != nil || e.Time == 0 {
			return nil
		}
		at = time.UnixMilli(e.Time)
		return io.EOF
	})
	return at
}

// writerWatch decides when a member takes the archive over from another. It does no I/O.
type writerWatch struct {
	last archive.View
	// The archive has lacked entry wanted since behindSince, and has had no new entry or writer since stillSince.
	wanted                  uint64
	behindSince, stillSince time.Time
	// changes counts its writers meanwhile. Each doubles the patience, so that on a slow disk one gets to finish.
	changes int
}

const maxPatienceDoublings = 6

// overdue has a replica take over only from a writer that does nothing. The active member, which is
// never behind, also takes over from one that does too little.
func (w *writerWatch) overdue(v *archive.View, now *applied, behind bool, patience time.Duration, at time.Time) bool {
	if v.Last != w.last.Last || v.Writer != w.last.Writer {
		w.stillSince = at
	}
	if !behind || w.behindSince.IsZero() || v.Last.Index >= w.wanted && v.Damage == nil && v.IsOf(now.owner) {
		w.wanted, w.behindSince, w.changes = now.Through, at, 0
	} else if v.Writer != w.last.Writer {
		w.changes++
	}
	if w.last = *v; !behind {
		w.behindSince = time.Time{}
		return false
	}
	patience = patience<<min(w.changes, maxPatienceDoublings) - patience/20 // passes are not quite evenly spaced
	return at.Sub(w.behindSince) >= patience && (now.serves || at.Sub(w.stillSince) >= patience)
}
