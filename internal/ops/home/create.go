package home

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/storage/vfs"
)

// Create makes a queue manager by writing its qm.ini, durably and atomically.
// The first Open formats the log. Relative paths in s start at the current
// folder. If the name is taken, the error matches ErrExists.
func (h Home) Create(name string, s Settings) (*QMgr, error) {
	if err := CheckName(name); err != nil {
		return nil, err
	}
	s, err := s.normalized()
	if err != nil {
		return nil, err
	}
	for _, path := range []*string{&s.LogPath, &s.LogMirrorPath, &s.LogArchivePath, &s.StartupMQSC} {
		if *path == "" {
			continue
		}
		if *path, err = filepath.Abs(*path); err != nil {
			return nil, err
		}
	}
	if s.LogPath == h.defaultLogPath(name) {
		s.LogPath = "" // written out, it would tie a copy of the home to this log
	}
	f, err := newIni(h.iniPath(name), s)
	if err != nil {
		return nil, err
	}
	q, err := h.interpret(name, f)
	if err != nil {
		return nil, err
	}

	lock, err := h.lock()
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	if err := h.makeWay(q); err != nil {
		return nil, err
	}
	if err = vfs.MkdirAll(h.FS, q.DataDir); err == nil {
		err = vfs.WriteFileAtomic(h.FS, q.IniPath, f.Bytes())
	}
	if err != nil {
		return nil, fmt.Errorf("create queue manager %s: %w", name, err)
	}
	return q, nil
}

// makeWay makes sure that q would inherit nothing from another queue manager.
func (h Home) makeWay(q *QMgr) error {
	if vfs.Exists(h.FS, q.IniPath) {
		// Its creator may have been killed just short of this.
		if err := h.FS.SyncDir(q.DataDir); err != nil {
			return err
		}
		return reason.ObjectExists.Errorf("queue manager %s %w in %s; choose another name, or delete it first", q.Name, ErrExists, h.Dir)
	}
	if vfs.Exists(h.FS, h.tombstone(q.Name)) {
		if err := h.delete(q.Name); err != nil {
			return err
		}
	}
	if vfs.Exists(h.FS, h.unfinished(q.Name)) {
		return fmt.Errorf("cannot create queue manager %s: %s", q.Name, unfinishedAdvice(q.Name))
	}
	if h.holdsData(q.Name) {
		return fmt.Errorf("cannot create queue manager %s: %s", q.Name, h.lostIniAdvice(q.Name))
	}
	if err := q.refuseIBMLog(); err != nil {
		return err
	}
	for key, dir := range q.logDirs() {
		files, err := list(h.FS, dir)
		if err != nil {
			return fmt.Errorf("cannot use the log's folder: %w; choose another %s", err, key)
		}
		for _, file := range files {
			if extentName.MatchString(file.Name) {
				return fmt.Errorf("cannot create queue manager %s: %s already holds a log (%s); move it away, or choose another %s", q.Name, dir, file.Name, key)
			}
		}
	}
	if err := q.checkLogIsItsOwn(); err != nil {
		return fmt.Errorf("cannot create queue manager %s: %w", q.Name, err)
	}
	return nil
}

// holdsData says whether a queue manager was ever started in name's folder.
func (h Home) holdsData(name string) bool {
	files, _ := h.FS.List(h.DataDir(name)) // what cannot be listed cannot be used either
	for _, file := range files {
		if file.Name == "queues" || strings.HasPrefix(file.Name, "manifest.") {
			return true
		}
	}
	return false
}

func (h Home) lostIniAdvice(name string) string {
	return fmt.Sprintf("%s holds its data but no qm.ini; restore that file, or write one with the same Log stanza, or discard the data with \"keelq delete %s\"", h.DataDir(name), name)
}
