package offline

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/storage/record"
)

// successor has the original's qm.ini, but folders of its own, and no group.
func successor(h home.Home, d *description, o RestoreOptions) (*home.QMgr, error) {
	q, err := h.Parse(cmp.Or(o.Name, d.QueueManager), []byte(d.Ini))
	if err != nil {
		return nil, err
	}
	archive := o.LogArchivePath
	if archive == "" && d.LogArchivePath != "" {
		// Extents are numbered on from the backup, so their names may be the original's too.
		archive = filepath.Join(h.Dir, "archive", filepath.Base(q.DataDir)+"-"+strings.ToLower(rand.Text()[:6]))
	}
	taken := append([]string{d.LogDir, d.LogArchivePath, q.LogMirrorDir}, o.RollForward...)
	keys := home.Group{}.Keys()
	keys["LogPath"], keys["LogMirrorPath"], keys["LogArchivePath"] = o.LogPath, o.LogMirrorPath, archive
	if q, err = q.With(keys); err != nil {
		return nil, err
	}
	isTaken := func(dir string) bool {
		return slices.ContainsFunc(taken, func(other string) bool { return withoutActive(other) == withoutActive(dir) })
	}
	if o.LogPath != "" && isTaken(q.LogDir) {
		return nil, reason.OptionsError.Errorf("%s holds the original's log or its archive; choose another --log-path, or leave it out", o.LogPath)
	}
	if o.LogMirrorPath != "" && isTaken(q.LogMirrorDir) {
		return nil, reason.OptionsError.Errorf("%s holds the original's log or its archive; choose another --log-mirror-path, or leave it out", o.LogMirrorPath)
	}
	// The original's archive may be mounted elsewhere here, so its path alone does not tell.
	if archive != "" && (isTaken(q.Settings.LogArchivePath) || hasExtents(h.FS, archive)) {
		return nil, reason.OptionsError.Errorf("%s holds the original's extents or another log's, whose names the new ones may have too; choose another --log-archive-path, or leave it out", archive)
	}
	return q, nil
}

// LeftOut lists what a copy has not taken from its original, as qm.ini or MQSC spells it.
type LeftOut struct {
	// Ports are the addresses, the certificates that go with them, and the listeners and channels that start by themselves.
	Ports         []string `json:"ports,omitempty"`
	StartupMQSC   string   `json:"startupMqsc,omitempty"`
	AllowServices bool     `json:"allowServices,omitempty"`
	// LogMirrorPath is left out by any restore that is given none.
	LogMirrorPath string `json:"logMirrorPath,omitempty"`
}

// anyLocalPort is set rather than nothing, since the original may have the default ports.
const anyLocalPort = "127.0.0.1:0"

// fromIni returns q without the keys by which it would stand in the original's place.
func (l *LeftOut) fromIni(q *home.QMgr, o RestoreOptions) (*home.QMgr, error) {
	s, keys := &q.Settings, map[string]string{}
	if !o.KeepStartupMQSC {
		l.StartupMQSC, keys["MQSCConfig"] = s.StartupMQSC, ""
	}
	if l.AllowServices = s.AllowServices; s.AllowServices {
		keys["AllowServices"] = "No"
	}
	if o.KeepPorts {
		return q.With(keys)
	}
	replace := func(key, was, now string) {
		if was != now {
			keys[key] = now
			l.Ports = append(l.Ports, key+"="+cmp.Or(was, "(the default)"))
		}
	}
	replace("AMQP", s.AMQP, anyLocalPort)
	replace("HTTP", s.HTTP, anyLocalPort)
	if s.AllowPlaintext {
		replace("AllowPlaintext", "Yes", "No")
	}
	// Where certificates are required, they may be all that guards the messages.
	if !s.TLSRequireClientCert {
		replace("CertFile", s.TLSCertFile, "")
		replace("KeyFile", s.TLSKeyFile, "")
		replace("ClientCAFile", s.TLSClientCAFile, "")
	}
	return q.With(keys)
}

// fromListeners leaves each of the rebuild's listeners to be started by hand.
func (l *LeftOut) fromListeners(r *rebuild) {
	var automatic []*object.Def
	for o := range r.state.Objects() {
		if o.Def.Kind == object.Listener && o.Def.Text("CONTROL") != "MANUAL" {
			automatic = append(automatic, o.Def)
		}
	}
	slices.SortFunc(automatic, func(a, b *object.Def) int { return cmp.Compare(a.Name, b.Name) })
	for _, was := range automatic {
		l.Ports = append(l.Ports, fmt.Sprintf("CONTROL(%s) of LISTENER(%s)", was.Text("CONTROL"), was.Name))
		def := *was
		def.Attrs = maps.Clone(was.Attrs)
		delete(def.Attrs, "CONTROL")
		r.state.Apply(&record.Entry{Type: record.Define, Def: &def}, 0)
	}
}

// fromChannels stops those that could call, or the copy would send the original's messages again, or fetch its new ones.
func (l *LeftOut) fromChannels(r *rebuild) {
	var calling []*object.Def
	for o := range r.state.Objects() {
		if o.Def.Kind == object.Channel && o.Def.Text("CONNAME") != "" && o.Def.Text(object.ChannelState) != object.ChannelStopped {
			calling = append(calling, o.Def)
		}
	}
	slices.SortFunc(calling, func(a, b *object.Def) int { return cmp.Compare(a.Name, b.Name) })
	for _, def := range calling {
		l.Ports = append(l.Ports, fmt.Sprintf("the start of CHANNEL(%s) (now STOPPED)", def.Name))
		r.state.Apply(&record.Entry{Type: record.Define, Def: def.With(map[string]string{object.ChannelState: object.ChannelStopped})}, 0)
	}
}

// keepDefault makes a home's only queue manager its default, so that commands which
// name none still reach it once there is a second. It returns the name that it set.
func keepDefault(h home.Home) (string, error) {
	names, err := h.List()
	if err != nil || len(names) != 1 {
		return "", err
	}
	if current, err := h.DefaultName(); err != nil || current == names[0] {
		return "", err
	}
	return names[0], h.SetDefault(names[0])
}
