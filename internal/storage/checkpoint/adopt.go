package checkpoint

import (
	"errors"
	"path/filepath"
	"strings"

	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/segment"
	"github.com/keelq/keelq/internal/storage/state"
)

// Register tells segments where the manifest's queue files are, given their data folder.
func (m *Manifest) Register(segments *segment.Store, dir string) {
	for _, f := range m.Files {
		segments.Register(f.ID, filepath.Join(dir, filepath.FromSlash(f.Path)))
	}
}

// QueueFiles lists the queue files that are on disk, whether or not a manifest
// names them, as paths below the data folder with forward slashes.
func (s *Store) QueueFiles() ([]string, error) {
	found, err := s.listFiles()
	for folder := range s.folders {
		entries, listErr := s.fs.List(s.abs(folder))
		err = errors.Join(err, listErr)
		for _, e := range entries {
			if strings.HasSuffix(e.Name, fileSuffix+KeptSuffix) {
				found = append(found, folder+"/"+e.Name)
			}
		}
	}
	if _, missing := s.fs.Stat(s.abs(reserveName)); missing == nil {
		found = append(found, reserveName)
	}
	return found, err
}

// Adoption says where Adopt reads, and hears how it goes.
type Adoption struct {
	From *segment.Store
	// Copied follows each message. Its error ends the work.
	Copied  func(bytes int) error
	Damaged func(*object.Def, *segment.DamageError)
	// Lost names each message that damage has cost.
	Lost func(object.ID, record.Key)
}

// Adopt copies the persistent messages of another folder's manifest into new,
// durable files of this store, verifying each. It returns the cut that they make up.
func (s *Store) Adopt(cut *state.Cut, a Adoption) (*state.Cut, error) {
	cut = durable(cut, nil)
	ad := adopter{Adoption: a, state: state.Restore(cut), runs: map[laneOf][]state.Run{}}
	ad.writer = s.newWriter(nil, &Result{}, false)
	if err := ad.copyAll(cut); err != nil {
		ad.writer.discardFiles()
		return nil, err
	}
	for _, f := range ad.writer.written {
		s.track(f)
	}
	adopted := ad.state.Freeze(nil)
	for _, oc := range adopted.Objects {
		for i := range oc.Lanes {
			oc.Lanes[i].Runs = ad.runs[laneOf{oc.Def.ID, oc.Lanes[i].ID}]
		}
	}
	adopted.Open = cut.Open
	return adopted, nil
}

type laneOf struct {
	queue object.ID
	lane  record.Lane
}

type adopter struct {
	Adoption
	writer *writer
	state  *state.State // the cut, less what is lost
	runs   map[laneOf][]state.Run
}

func (a *adopter) copyAll(cut *state.Cut) error {
	var shallow []*state.ObjectCut
	for i := range cut.Objects {
		oc := &cut.Objects[i]
		switch q := a.state.Object(oc.Def.ID).Queue; {
		case q == nil || q.Depth == 0:
		case q.Bytes < shallowBytes:
			shallow = append(shallow, oc)
		default:
			if err := a.copyTo(folderOf(oc.Def), oc); err != nil {
				return err
			}
		}
	}
	if len(shallow) > maxOwnFiles {
		if err := a.copyTo(sharedFolder, shallow...); err != nil {
			return err
		}
		shallow = nil
	}
	for _, oc := range shallow {
		if err := a.copyTo(folderOf(oc.Def), oc); err != nil {
			return err
		}
	}
	return a.writer.finishFiles()
}

func (a *adopter) copyTo(folder string, queues ...*state.ObjectCut) error {
	a.writer.folder = folder
	for _, oc := range queues {
		for i := range oc.Lanes {
			if err := a.copyLane(oc.Def, &oc.Lanes[i]); err != nil {
				return err
			}
		}
	}
	return a.writer.closeFile()
}

func (a *adopter) copyLane(def *object.Def, lc *state.LaneCut) error {
	b := &runBuilder{w: a.writer, queue: def.ID, lane: lc}
	q := a.state.Object(def.ID).Queue
	lane := q.Lane(lc.ID)
	var next uint64 // all live messages below it have been copied or given up
	giveUpBelow := func(limit uint64) {
		for seq, ok := lane.NextLive(next); ok && seq < limit; seq, ok = lane.NextLive(seq + 1) {
			key := record.Key{Lane: lc.ID, Seq: seq}
			a.state.Lose(q, key)
			a.Lost(def.ID, key)
		}
		next = limit + 1
	}
	copyMessage := func(e segment.Entry, m *message.Message) error {
		giveUpBelow(e.Seq)
		if err := b.add(e.Seq, e.After, m); err != nil {
			return err
		}
		return a.Copied(len(m.Content))
	}
	for i := range lc.Runs {
		if err := a.From.Salvage(&lc.Runs[i].Ref, lc.Live.Has, copyMessage, func(fault *segment.DamageError) { a.Damaged(def, fault) }); err != nil {
			return err
		}
	}
	giveUpBelow(lc.Next)
	err := b.endRun()
	a.runs[laneOf{def.ID, lc.ID}] = b.runs
	return err
}
