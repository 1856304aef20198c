package home

import (
	"bytes"
	"fmt"
	"maps"
	"slices"

	"github.com/keelq/keelq/internal/base/ini"
	"github.com/keelq/keelq/internal/storage/mirror"
	"github.com/keelq/keelq/internal/storage/vfs"
)

// Parse describes the queue manager that h would have, if text were its qm.ini.
func (h Home) Parse(name string, text []byte) (*QMgr, error) {
	if err := CheckName(name); err != nil {
		return nil, err
	}
	f, err := parseIni(h.iniPath(name), bytes.NewReader(text), versionStanza)
	if err != nil {
		return nil, err
	}
	return h.interpret(name, f)
}

// With returns q as it would be with these keys changed, and writes nothing. An
// empty path means the default.
func (q *QMgr) With(values map[string]string) (*QMgr, error) {
	f, err := ini.Parse(q.IniPath, bytes.NewReader(q.File.Bytes()))
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if err := setKey(f, keyNamed(name), values[name]); err != nil {
			return nil, err
		}
	}
	changed, err := q.home.interpret(q.Name, f)
	if err == nil {
		changed.given = slices.Collect(maps.Keys(values))
	}
	return changed, err
}

// WasGiven reports whether the With that made q has set that key, if only to the value that it had.
func (q *QMgr) WasGiven(key string) bool { return slices.Contains(q.given, key) }

func setKey(f *ini.File, k *key, value string) error {
	if err := k.apply(new(Settings), value); err != nil {
		return err
	}
	at := k.inEffect(f)
	if value == "" && at.Line == 0 {
		return nil
	}
	return f.Set(at.Stanza, at.Key, value)
}

// Save replaces qm.ini, durably, with what With has made.
func (q *QMgr) Save() error {
	lock, err := q.home.lock()
	if err != nil {
		return err
	}
	defer lock.Close()
	if _, err := q.home.FS.Stat(q.IniPath); err != nil {
		return err // it has been deleted meanwhile
	}
	return vfs.WriteFileAtomic(q.home.FS, q.IniPath, q.File.Bytes())
}

// CheckLogFolder refuses a LogPath or a LogMirrorPath that is IBM MQ's or another queue manager's.
func (q *QMgr) CheckLogFolder() error {
	if err := q.refuseIBMLog(); err != nil {
		return err
	}
	return q.checkLogIsItsOwn()
}

func (q *QMgr) checkLogIsItsOwn() error {
	if err := q.checkMirror(); err != nil {
		return err
	}
	names, err := q.home.List()
	for _, name := range names {
		switch other, err := q.home.Load(name); {
		case err != nil || name == q.Name:
		case other.LogDir == q.LogDir || q.isSame(q.LogDir, other.LogMirrorDir):
			return fmt.Errorf("%s keeps its log in %s; choose another LogPath", name, q.LogDir)
		case q.isSame(q.LogMirrorDir, other.LogDir, other.LogMirrorDir) || q.isSame(q.Settings.LogMirrorPath, other.DataDir, other.Settings.LogArchivePath):
			return fmt.Errorf("%s keeps its log or its data in %s; choose another LogMirrorPath", name, q.Settings.LogMirrorPath)
		case q.Settings.LogArchivePath != "" && other.Settings.LogArchivePath == q.Settings.LogArchivePath:
			return fmt.Errorf("%s archives its log in %s; choose another LogArchivePath", name, q.Settings.LogArchivePath)
		}
	}
	return err
}

// checkMirror refuses a LogMirrorPath that is in use for anything else of this queue manager's.
func (q *QMgr) checkMirror() error {
	if archive := q.Settings.LogArchivePath; q.isSame(archive, q.Settings.LogMirrorPath, q.LogMirrorDir) {
		return fmt.Errorf("LogArchivePath %s is the folder of the log's mirror; give each its own", archive)
	}
	return q.Config().LogCopies(nil).CheckPlaces()
}

// isSame reports whether dir is one of the others, also through a link. An empty path is none.
func (q *QMgr) isSame(dir string, others ...string) bool {
	return dir != "" && slices.ContainsFunc(others, func(other string) bool {
		return other != "" && mirror.Resolve(q.home.FS, other) == mirror.Resolve(q.home.FS, dir)
	})
}
