package home

import (
	"fmt"
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/base/ini"
)

// key is one setting of qm.ini.
type key struct {
	stanza, name string
	field
	// alsoIn is another stanza in which the key counts, or anyStanza.
	alsoIn string
}

const anyStanza = "*"

// keys is every setting that acts, in the order in which Create writes them.
// A new one needs a row here, a field in Settings, and a row in docs/reference/qm-ini.md.
var keys = []key{
	{"QueueManager", "AutoCreateQueues", yesNo(func(s *Settings) *bool { return &s.AutoCreateQueues }, "Yes", "No"), anyStanza},
	{"QueueManager", "AllowServices", yesNo(func(s *Settings) *bool { return &s.AllowServices }, "Yes", "No"), ""},

	{"Log", "LogType", oneOf(func(s *Settings) *string { return &s.LogType }, Circular, Linear, Syncpoint), ""},
	{"Log", "LogManagement", oneOf(func(s *Settings) *string { return &s.LogManagement }, Manual, Automatic, Archive), ""},
	{"Log", "LogPrimaryFiles", number(func(s *Settings) *int { return &s.LogPrimaryFiles }, 2, 510), ""},
	{"Log", "LogSecondaryFiles", number(func(s *Settings) *int { return &s.LogSecondaryFiles }, 1, 509), ""},
	{"Log", "LogFilePages", number(func(s *Settings) *int { return &s.LogFilePages }, 64, 65535), ""},
	{"Log", "LogBufferPages", number(func(s *Settings) *int { return &s.LogBufferPages }, 0, 4096), ""},
	{"Log", "LogPath", filePath(func(s *Settings) *string { return &s.LogPath }), ""},
	{"Log", "LogMirrorPath", filePath(func(s *Settings) *string { return &s.LogMirrorPath }), ""},
	{"Log", "LogArchivePath", filePath(func(s *Settings) *string { return &s.LogArchivePath }), ""},
	{"Log", "LogArchiveDelay", number(func(s *Settings) *int { return &s.LogArchiveSeconds }, 2, 24*60*60), ""},
	{"Log", "MaxLogFileSize", optional(byteSize(func(s *Settings) *int64 { return &s.MaxLogFileSize }, 1<<20, 32<<30)), ""},
	{"Log", "AutoRecover", yesNo(func(s *Settings) *bool { return &s.NoAutoRecover }, "No", ""), ""},

	{"TuningParameters", "CheckPointLogRecdMax", number(func(s *Settings) *int { return &s.CheckpointRecords }, 1, 999_999_999), ""},
	{"TuningParameters", "CheckPointWaitTime", number(func(s *Settings) *int { return &s.CheckpointMinutes }, 1, 7*24*60), ""},
	{"TuningParameters", "CheckPointLogRecdMin", number(func(s *Settings) *int { return &s.CheckpointMinRecords }, 1, 999_999_999), ""},
	{"TuningParameters", "TailMemory", byteSize(func(s *Settings) *int64 { return &s.TailMemory }, 64<<10, 1<<40), ""},
	{"TuningParameters", "CacheMemory", byteSize(func(s *Settings) *int64 { return &s.CacheMemory }, 64<<10, 1<<40), ""},

	{"QMErrorLog", "ErrorLogSize", byteSize(func(s *Settings) *int64 { return &s.ErrorLogSize }, 32<<10, 2<<30), ""},
	{"QMErrorLog", "Format", errorLogFormat, "DiagnosticMessages"},

	{"Listeners", "AMQP", address(func(s *Settings) *string { return &s.AMQP }), ""},
	{"Listeners", "HTTP", address(func(s *Settings) *string { return &s.HTTP }), ""},
	{"Listeners", "AllowPlaintext", yesNo(func(s *Settings) *bool { return &s.AllowPlaintext }, "Yes", ""), ""},

	{"TLS", "CertFile", filePath(func(s *Settings) *string { return &s.TLSCertFile }), ""},
	{"TLS", "KeyFile", filePath(func(s *Settings) *string { return &s.TLSKeyFile }), ""},
	{"TLS", "ClientCAFile", filePath(func(s *Settings) *string { return &s.TLSClientCAFile }), ""},
	{"TLS", "LDAPCAFile", filePath(func(s *Settings) *string { return &s.LDAPCAFile }), ""},
	{"TLS", "RequireClientCert", yesNo(func(s *Settings) *bool { return &s.TLSRequireClientCert }, "Yes", ""), ""},

	{"Group", "Node", memberName(func(s *Settings) *string { return &s.Group.Node }), ""},
	{"Group", "Peers", peerList(func(s *Settings) *string { return &s.Group.Peers }), ""},
	{"Group", "PeerBind", address(func(s *Settings) *string { return &s.Group.Bind }), ""},
	{"Group", "PeerCertFile", filePath(func(s *Settings) *string { return &s.Group.CertFile }), ""},
	{"Group", "PeerKeyFile", filePath(func(s *Settings) *string { return &s.Group.KeyFile }), ""},
	{"Group", "PeerCAFile", filePath(func(s *Settings) *string { return &s.Group.CAFile }), ""},

	{"Standby", "StandbyBind", address(func(s *Settings) *string { return &s.Group.StandbyBind }), ""},
	{"Standby", "Follow", addressList(func(s *Settings) *string { return &s.Group.Follow }), ""},

	{"AutoConfig", "MQSCConfig", filePath(func(s *Settings) *string { return &s.StartupMQSC }), ""},
}

// sonicNames are SonicMQ's for two of the keys.
var sonicNames = map[string]string{"MAX_LOG_FILE_SIZE": "MaxLogFileSize", "LOG_PATH": "LogPath"}

// ignoredKeys are IBM's that have no effect here, in stanzas where others do.
var ignoredKeys = map[string][]string{
	"Log":        {"LogWriteIntegrity"},
	"QMErrorLog": {"ExcludeMessage", "SuppressMessage", "SuppressInterval"},
	"AutoConfig": {"IniConfig", "ConfigTimeout"},
	"TuningParameters": {
		"DefaultQBufferSize", "DefaultPQBufferSize", "ImplSyncOpenOutput", "ExpiryInterval", "SuppressDspAuthFail",
		"UniformClusterName", "OAMLdapConnectTimeout", "OAMLdapQueryTimeLimit", "OAMLdapResponseWarningTime",
		"LivenessHeartBeatLen", "FileLockHeartBeatLen", "ECHeartBeatLen", "ClusterCacheType", "IgnoreSeqNumberMismatch",
	},
}

// ignoredStanzas are IBM's whose keys, whatever they are, have no effect here.
var ignoredStanzas = []string{
	"ApiExitCommon", "ApiExitLocal", "ApiExitTemplate", "AutoCluster", "Broker", "Channels", "Connection",
	"DiagnosticMessages", "ExitPath", "ExitPropertiesLocal", "Filesystem", "InstanceData", "LU62",
	"NativeHAInstance", "NativeHALocalInstance", "NativeHARecoveryGroup", "NETBIOS", "RestrictedMode", "Security",
	"Service", "ServiceComponent", "SPX", "SSL", "Subpool", "TCP", "Variables", "XAResourceManager",
}

func (k *key) countsIn(stanza string) bool {
	return strings.EqualFold(stanza, k.stanza) || k.alsoIn == anyStanza || k.alsoIn != "" && strings.EqualFold(stanza, k.alsoIn)
}

// inEffect finds the key's last line, in whichever stanza and spelling. If f has none,
// its Line is 0.
func (k *key) inEffect(f *ini.File) ini.Setting {
	last := ini.Setting{Stanza: k.stanza, Key: k.name}
	for s := range f.Settings() {
		if keyNamed(s.Key) == k && k.countsIn(s.Stanza) {
			last = s
		}
	}
	return last
}

func (k *key) apply(s *Settings, text string) error {
	if !k.parse(s, text) {
		return fmt.Errorf("%s is %.80q; set it to %s", k.name, text, k.allowed)
	}
	return nil
}

// keyNamed returns the key of that name, whatever its stanza, or nil.
func keyNamed(name string) *key {
	if ours, ok := sonicNames[strings.ToUpper(name)]; ok {
		name = ours
	}
	for i := range keys {
		if strings.EqualFold(keys[i].name, name) {
			return &keys[i]
		}
	}
	return nil
}

func containsFold(words []string, word string) bool {
	return slices.ContainsFunc(words, func(w string) bool { return strings.EqualFold(w, word) })
}

func isIgnoredKey(stanza, name string) bool {
	for known, names := range ignoredKeys {
		if strings.EqualFold(known, stanza) {
			return containsFold(names, name)
		}
	}
	return false
}
