package home

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/ini"
	"github.com/keelq/keelq/internal/storage/vfs"
)

const (
	formatVersion = 1
	versionKey    = "FormatVersion"
	versionStanza = "QueueManager"

	// maxWarnings bounds what one qm.ini adds to the error log at each start.
	maxWarnings = 50
)

// readIni parses a file whose format version is in the given stanza.
func readIni(fsys vfs.FS, path, stanza string) (*ini.File, error) {
	file, err := fsys.OpenRead(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return parseIni(path, io.NewSectionReader(file, 0, math.MaxInt64), stanza)
}

func parseIni(path string, r io.Reader, stanza string) (*ini.File, error) {
	f, err := ini.Parse(path, r)
	if f != nil {
		// A newer version explains any other fault.
		err = cmp.Or(checkVersion(f, stanza), err)
	}
	return f, err
}

func checkVersion(f *ini.File, stanza string) error {
	s, ok := f.Lookup(stanza, versionKey)
	if !ok {
		return nil
	}
	switch version, err := strconv.Atoi(s.Value); {
	case err != nil || version < 1:
		return faultAt(f, s.Line, fmt.Errorf("%s is %.80q; set it to %d", versionKey, s.Value, formatVersion))
	case version > formatVersion:
		return faultAt(f, s.Line, fmt.Errorf("the file has format version %d, and this keelq reads up to %d; run the release that wrote it, or a later one", version, formatVersion))
	}
	return nil
}

func faultAt(f *ini.File, line int, problem error) error {
	return &ini.Error{Path: f.Path, Line: line, Problem: problem.Error()}
}

// Load reads a queue manager's qm.ini. A fault in it is an *ini.Error.
func (h Home) Load(name string) (*QMgr, error) {
	if err := CheckName(name); err != nil {
		return nil, err
	}
	f, err := readIni(h.FS, h.iniPath(name), versionStanza)
	if errors.Is(err, fs.ErrNotExist) {
		names, _ := h.List() // only to suggest one
		return nil, h.notFound(name, names)
	} else if err != nil {
		return nil, err
	}
	return h.interpret(name, f)
}

func (h Home) interpret(name string, f *ini.File) (*QMgr, error) {
	r := reading{file: f, settings: defaults(), inEffect: map[string]ini.Setting{}}
	for s := range f.Settings() {
		if err := r.take(s); err != nil {
			return nil, faultAt(f, s.Line, err)
		}
	}
	if err := r.finish(); err != nil {
		return nil, err
	}
	q := &QMgr{Name: name, DataDir: h.DataDir(name), IniPath: f.Path, Settings: r.settings, Warnings: r.warnings, File: f, home: h}
	if err := r.readIssuers(q); err != nil {
		return nil, err
	}
	s := &q.Settings
	for _, path := range []*string{&s.LogPath, &s.LogMirrorPath, &s.LogArchivePath, &s.StartupMQSC, &s.TLSCertFile, &s.TLSKeyFile, &s.TLSClientCAFile, &s.LDAPCAFile, &s.Group.CertFile, &s.Group.KeyFile, &s.Group.CAFile} {
		*path = resolve(q.DataDir, *path)
	}
	q.LogDir = h.logDir(name, q.Settings.LogPath)
	if s.LogMirrorPath != "" {
		q.LogMirrorDir = h.logDir(name, s.LogMirrorPath)
	}
	if q.Settings.LogArchivePath == q.LogDir {
		return nil, faultAt(f, r.inEffect["LogArchivePath"].Line, errors.New("LogArchivePath is the folder of the active log; choose another, at best on another disk"))
	}
	return q, nil
}

// resolve takes a relative path from the folder of qm.ini, never from wherever
// the command happens to run.
func resolve(dataDir, path string) string {
	switch {
	case path == "":
		return ""
	case filepath.IsAbs(path):
		return filepath.Clean(path)
	}
	return filepath.Join(dataDir, path)
}

func (h Home) logDir(name, logPath string) string {
	if logPath == "" {
		logPath = h.defaultLogPath(name)
	}
	return filepath.Join(logPath, "active")
}

// reading gathers what a qm.ini says.
type reading struct {
	file     *ini.File
	settings Settings
	inEffect map[string]ini.Setting // by the key's proper name
	issuers  []issuerLines
	ignored  []string
	warnings []errlog.Entry
}

func (r *reading) take(s ini.Setting) error {
	k := keyNamed(s.Key)
	switch {
	case k != nil && k.countsIn(s.Stanza):
		if before, ok := r.inEffect[k.name]; ok && !strings.EqualFold(before.Value, s.Value) && !strings.EqualFold(s.Stanza, "DiagnosticMessages") {
			r.warnOfRepeat(k.name, s, before)
		}
		r.inEffect[k.name] = s
		return k.apply(&r.settings, s.Value)
	case strings.EqualFold(s.Stanza, versionStanza) && strings.EqualFold(s.Key, versionKey):
	case strings.EqualFold(s.Stanza, issuerStanza):
		r.takeIssuerKey(s)
	case k != nil:
		r.unknown(s, fmt.Sprintf("It belongs in the %s stanza.", k.stanza))
	case isIgnoredKey(s.Stanza, s.Key):
		r.ignore(s.Key)
	case containsFold(ignoredStanzas, s.Stanza):
		r.ignore(s.Stanza + ":")
	default:
		r.unknown(s, suggestKey(s.Key))
	}
	return nil
}

func (r *reading) warnOfRepeat(name string, s, before ini.Setting) {
	r.warn("KLQ0102W", s.Line, fmt.Sprintf("%s was already set on line %d.", name, before.Line), "The later value is used.", "Remove one of the two lines.")
}

func suggestKey(name string) string {
	var names []string
	stanzas := map[string]string{}
	for _, key := range issuerKeys {
		names, stanzas[key] = append(names, key), issuerStanza
	}
	for _, k := range keys {
		names, stanzas[k.name] = append(names, k.name), k.stanza
	}
	if near := nearest(name, names); near != "" {
		return fmt.Sprintf("Did you mean %s, in the %s stanza?", near, stanzas[near])
	}
	return ""
}

func (r *reading) unknown(s ini.Setting, hint string) {
	place := fmt.Sprintf("in stanza %.60s", s.Stanza)
	if s.Stanza == "" {
		place = "outside a stanza"
	}
	r.warn("AMQ7075W", s.Line, strings.TrimSpace(fmt.Sprintf("%.60s is not a known key %s. %s", s.Key, place, hint)),
		"The line has no effect.", "Correct or remove it, then start the queue manager again.")
}

func (r *reading) ignore(name string) {
	if !containsFold(r.ignored, name) {
		r.ignored = append(r.ignored, name)
	}
}

func (r *reading) warn(id string, line int, text, explanation, action string) {
	if len(r.warnings) == maxWarnings {
		return
	}
	if len(r.warnings) == maxWarnings-1 {
		text += " Later lines are not reported."
	}
	r.warnings = append(r.warnings, errlog.Entry{
		ID: id, Text: fmt.Sprintf("%s, line %d: %s", r.file.Path, line, text), Explanation: explanation, Action: action,
	})
}

// finish judges the keys together.
func (r *reading) finish() error {
	if err := r.settings.checkFileCount(); err != nil {
		return faultAt(r.file, max(r.inEffect["LogPrimaryFiles"].Line, r.inEffect["LogSecondaryFiles"].Line), err)
	}
	_, managed := r.inEffect["LogManagement"]
	r.settings.complete(managed)
	if key, needs := r.settings.idleKey(); key != "" {
		r.warn("KLQ0103W", r.inEffect[key].Line, fmt.Sprintf("%s has no effect without %s.", key, needs),
			"The line is ignored.", "Remove the line, or change the log with keelq log migrate.")
	}
	if len(r.ignored) > 0 {
		r.warnings = append(r.warnings, errlog.Entry{
			ID:          "KLQ0101I",
			Text:        fmt.Sprintf("%s has IBM MQ settings that have no effect in keelq: %s", r.file.Path, strings.Join(r.ignored, ", ")),
			Explanation: "Exits, services, channel limits and TLS or security rules in these stanzas are not applied.",
		})
	}
	return nil
}

const iniBanner = `# Settings of a keelq queue manager, read when it starts.
# LogFilePages is fixed by the first start. Without LogPath, the log is in the
# home's log folder and moves with the home.
`

// newIni returns a qm.ini that says s, which has been normalized.
func newIni(path string, s Settings) (*ini.File, error) {
	f, err := ini.Parse(path, strings.NewReader(iniBanner))
	if err != nil {
		return nil, err
	}
	if s.LogType != Linear {
		s.LogManagement = ""
	}
	if s.LogType == Syncpoint {
		s.LogPrimaryFiles, s.LogSecondaryFiles, s.LogFilePages = 0, 0, 0
	}
	err = f.Set(versionStanza, versionKey, strconv.Itoa(formatVersion))
	for _, k := range keys {
		if text := k.format(&s); text != "" && err == nil {
			err = f.Set(k.stanza, k.name, text)
		}
	}
	return f, err
}
