package advice

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/keelq/keelq/internal/base/human"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/storage/vfs"
)

// Sizing is a recommendation, with its reasons. Its JSON is public.
type Sizing struct {
	Workload Workload `json:"workload"`
	// Present is nil if there is no queue manager yet.
	Present     *Log `json:"present,omitempty"`
	Recommended Log  `json:"recommended"`
	// Enough is set if the present log is as large as the recommended one.
	Enough bool `json:"enough"`

	// A restart after a crash: the usual one, and with the active log full.
	RestartSeconds      float64 `json:"restartSeconds"`
	WorstRestartSeconds float64 `json:"worstRestartSeconds"`

	Inputs []Step   `json:"inputs"`
	Steps  []Step   `json:"steps"`
	Notes  []string `json:"notes"`
	// To apply it: run Before, put QMIni in the Log stanza, and run After.
	Before []string `json:"before"`
	QMIni  []string `json:"qmIni"`
	After  []string `json:"after"`
}

// Step is a line of arithmetic.
type Step struct {
	Name    string `json:"name"`
	Result  string `json:"result"`
	Working string `json:"working"`
}

const (
	mebibyte = 1 << 20

	// The limits of qm.ini.
	mostExtents    = 511
	largestExtent  = 65535 * vfs.PageSize
	largestFile    = 32 << 30 // of a syncpoint log
	leastBuffer    = 512
	mostBuffer     = 4096
	leastPrimaries = 3
	leastSecondary = 2

	// An extent's size is kept while it gives keptPrimaries or fewer, since a
	// change takes a migration. A new size aims at idealPrimaries.
	keptPrimaries, idealPrimaries = 64, 32
	usualExtent                   = 16 * mebibyte

	// imageRatio is how much other log there should be for each byte of image.
	imageRatio = 4
	// syncpointRatio is SonicMQ's: a file's size to that of all its queues.
	syncpointRatio = 2.5
)

var sprintf = fmt.Sprintf

func bytes(n float64) string { return human.Bytes(int64(min(n, 1<<62))) }

// units is how many of that size it takes to hold n.
func units(n float64, size int64) int64 { return int64(math.Ceil(min(n, 1<<60) / float64(size))) }

// Size recommends a log of the type that base has. It stays near base, which is
// the queue manager's present log, or else the defaults.
func Size(w Workload, base Log, present *Log, shell Shell) Sizing {
	s := &Sizing{Workload: w, Present: present, Recommended: Log{Type: base.Type, Member: base.Member}, Notes: []string{}}
	s.listInputs()
	if base.Type == home.Syncpoint {
		s.sizeSyncpoint()
	} else {
		s.sizeExtents(base.ExtentBytes)
	}
	s.sizeBuffer()
	if base.Type == home.Linear {
		s.sizeImages(base.FilesystemBytes)
	} else {
		s.Recommended.FilesystemBytes = units(s.activeBytes()*1.25, mebibyte) * mebibyte
		s.step("Log filesystem", human.Bytes(s.Recommended.FilesystemBytes), "all files, %s, and a quarter to spare", bytes(s.activeBytes()))
	}
	if have := base.FilesystemBytes; have > 0 && have < s.Recommended.FilesystemBytes {
		move := "move the log with keelq log migrate --log-path"
		if base.Member {
			move = "replace the member with one that is created with another --log-path"
		}
		s.note("The log's filesystem has only %s. Enlarge it first, or %s.", human.Bytes(have), move)
	}
	if base.Member {
		s.note("Ask on the active member, which sees the work, and give every member the same sizes. Change one at a time, once keelq group status shows the others in sync.")
	}
	if w.Idle {
		s.note("No persistent message has been put since the start. Ask again after the busiest hour, or describe it with --rate and --message-size.")
	}
	s.estimateRestart()
	s.writeLines(shell)
	return *s
}

func (s *Sizing) step(name string, result any, format string, args ...any) {
	s.Steps = append(s.Steps, Step{name, fmt.Sprint(result), sprintf(format, args...)})
}

func (s *Sizing) note(format string, args ...any) {
	s.Notes = append(s.Notes, sprintf(format, args...))
}

func (s *Sizing) activeBytes() float64 {
	r := &s.Recommended
	return float64((r.Primaries + r.Secondaries) * r.ExtentBytes)
}

func (s *Sizing) listInputs() {
	w := &s.Workload
	if w.TransactionBytes.Source == "" {
		w.TransactionBytes = Figure{w.TransactionSeconds.Value * w.LogRate.Value, "its length x the peak rate"}
	}
	if w.WriteBytes.Source == "" {
		w.WriteBytes = Figure{assumedWriteSeconds * w.LogRate.Value, "a write of " + human.Seconds(assumedWriteSeconds) + " at the peak rate"}
	}
	perSecond := func(n float64) string { return bytes(n) + "/s" }
	seconds := func(n float64) string {
		if n == 0 {
			return "none"
		}
		return human.Seconds(n)
	}
	add := func(name string, f Figure, show func(float64) string) {
		s.Inputs = append(s.Inputs, Step{name, show(f.Value), f.Source})
	}
	add("Peak log rate", w.LogRate, perSecond)
	if s.Recommended.Type != home.Syncpoint {
		add("Longest checkpoint", w.CheckpointSeconds, seconds)
		add("Longest transaction", w.TransactionSeconds, seconds)
		add("Log that it holds", w.TransactionBytes, bytes)
	}
	add("Largest message", w.MessageBytes, bytes)
	add("Largest log write", w.WriteBytes, bytes)
	switch s.Recommended.Type {
	case home.Linear:
		add("Queues at their peaks", w.QueueBytes, bytes)
	case home.Syncpoint:
		add("Queues at their largest", w.QueueMaxBytes, bytes)
	}
	add("Replay speed", w.ReplayRate, perSecond)
}

// sizeExtents follows the engine: a checkpoint begins when half of the primaries
// are in use, so the other half must last until it ends.
func (s *Sizing) sizeExtents(extent int64) {
	w, r := &s.Workload, &s.Recommended
	flow := 2 * w.LogRate.Value * (w.CheckpointSeconds.Value + 1)
	space := flow + w.TransactionBytes.Value + 2*w.MessageBytes.Value
	s.step("Primary space", bytes(space), "2 x %s/s x (%s + 1s) + %s for the transaction + 2 x %s for the message",
		bytes(w.LogRate.Value), human.Seconds(w.CheckpointSeconds.Value), bytes(w.TransactionBytes.Value), bytes(w.MessageBytes.Value))

	why := sprintf("no other is needed up to %d primaries", keptPrimaries)
	if r.Member {
		why = "a member of a group keeps its own"
	} else if units(space, extent) >= keptPrimaries && extent < largestExtent {
		extent = idealExtent(space, extent)
		why = sprintf("doubled from %s towards %d primaries or fewer", human.Bytes(usualExtent), idealPrimaries)
	}
	r.ExtentBytes = extent
	s.step("Extent size", human.Bytes(extent), "%s", why)

	count := func(extent int64) (primaries, secondaries int64) {
		return max(units(space, extent)+1, leastPrimaries), max(units(w.TransactionBytes.Value, extent), leastSecondary)
	}
	r.Primaries, r.Secondaries = count(extent)
	if all := r.Primaries + r.Secondaries; all > mostExtents {
		remedy := "Shorten the transactions, or share the work among queue managers."
		larger := idealExtent(space, extent)
		if primaries, secondaries := count(larger); r.Member && primaries+secondaries <= mostExtents {
			remedy = sprintf("Replace the members one at a time: stop and delete one, and create it with the same --node and --peers, and --max-log-file-size %s --log-primary-files %d --log-secondary-files %d. "+
				"Until then, the lines below give the most that this one can have.", sizeText(larger), primaries, secondaries)
		}
		s.note("The workload asks for %d extents, and a log has %d at most. %s", all, mostExtents, remedy)
		r.Primaries = min(r.Primaries, mostExtents-leastSecondary)
		r.Secondaries = mostExtents - r.Primaries
	}
	s.step("Primaries", r.Primaries, "%s / %s + 1 being written; at least %d", bytes(space), human.Bytes(extent), leastPrimaries)
	s.step("Secondaries", r.Secondaries, "%s / %s, for a transaction twice as long; at least %d", bytes(w.TransactionBytes.Value), human.Bytes(extent), leastSecondary)
}

// idealExtent is the size to change to, from present, for that much primary space.
func idealExtent(space float64, present int64) int64 {
	extent := max(present, usualExtent)
	for units(space, extent) >= idealPrimaries && extent < largestExtent {
		extent = min(2*extent, largestExtent)
	}
	return extent
}

func (s *Sizing) sizeSyncpoint() {
	w, r := &s.Workload, &s.Recommended
	size, working := syncpointRatio*w.QueueMaxBytes.Value, sprintf("%v x %s", syncpointRatio, bytes(w.QueueMaxBytes.Value))
	// A message must fit beside a full state, and each file has the definitions twice.
	if least := 5*w.MessageBytes.Value + 8*float64(w.ManifestBytes); size < least {
		size = least
		working += sprintf(", raised to 5 x %s for the message + 8 x %s for the definitions", bytes(w.MessageBytes.Value), human.Bytes(w.ManifestBytes))
	}
	if size > largestFile {
		s.note("The queues ask for files of %s, and the largest is %s. Lower their MAXFSIZE, or use a linear log.", bytes(size), human.Bytes(largestFile))
		size = largestFile
	}
	r.Primaries, r.ExtentBytes = 2, max(units(size, mebibyte), 1)*mebibyte
	s.step("MaxLogFileSize", human.Bytes(r.ExtentBytes), "%s, in whole MiB", working)
	if room := float64(r.ExtentBytes) - w.QueueMaxBytes.Value; room > 0 && room < w.LogRate.Value {
		s.note("At the peak rate the files would switch every %s, and each switch copies all queues. For once a second, use %s.",
			human.Seconds(room/w.LogRate.Value), bytes(w.QueueMaxBytes.Value+w.LogRate.Value))
	}
}

func (s *Sizing) sizeBuffer() {
	w, r := &s.Workload, &s.Recommended
	write := max(w.WriteBytes.Value, w.MessageBytes.Value)
	for r.BufferPages = leastBuffer; r.BufferPages < min(units(2*write, vfs.PageSize), mostBuffer); {
		r.BufferPages *= 2
	}
	s.step("Buffer pages", r.BufferPages, "2 x %s / 4 KiB, up to a power of two from %d to %d", bytes(write), leastBuffer, mostBuffer)
}

// sizeImages weighs the cost of imaging against the log that waits for it.
func (s *Sizing) sizeImages(filesystem int64) {
	r, queues := &s.Recommended, s.Workload.QueueBytes.Value
	primaries := float64(r.Primaries * r.ExtentBytes)
	wanted := units(imageRatio*max(queues, primaries), mebibyte)
	r.ImageLogMB = min(wanted, 999_999_999)
	working := sprintf("%d x the larger of the queues, %s, and the primaries, %s", imageRatio, bytes(queues), bytes(primaries))
	if third := max(filesystem/3/mebibyte, 1); filesystem > 0 && r.ImageLogMB > third {
		r.ImageLogMB = third
		working += ", cut to a third of the filesystem's " + human.Bytes(filesystem)
	}
	s.step("IMGLOGLN", sprintf("%d MB", r.ImageLogMB), "%s", working)
	length := float64(wanted) * mebibyte
	r.FilesystemBytes = units(3*length+2*queues+s.activeBytes(), mebibyte) * mebibyte
	s.step("Log filesystem", human.Bytes(r.FilesystemBytes), "3 x %s between images + 2 x %s of images + %s of active log", bytes(length), bytes(queues), bytes(s.activeBytes()))
}

func (s *Sizing) estimateRestart() {
	r, speed := &s.Recommended, s.Workload.ReplayRate.Value
	usual := float64(r.Primaries*r.ExtentBytes) / 2
	s.RestartSeconds, s.WorstRestartSeconds = usual/speed, s.activeBytes()/speed
	s.step("Restart after a crash", human.Seconds(s.RestartSeconds), "%s, where a checkpoint begins, / %s/s", bytes(usual), bytes(speed))
	s.step("Restart at worst", human.Seconds(s.WorstRestartSeconds), "%s, the whole active log, / %s/s", bytes(s.activeBytes()), bytes(speed))
}

func (s *Sizing) writeLines(shell Shell) {
	r, p := &s.Recommended, s.Present
	s.QMIni = []string{"LogType=" + r.Type}
	flags := []string{"--log-type", strings.ToLower(r.Type), "--max-log-file-size", sizeText(r.ExtentBytes)}
	if r.Type == home.Syncpoint {
		s.QMIni = append(s.QMIni, sprintf("MaxLogFileSize=%d", r.ExtentBytes))
	} else {
		s.QMIni = append(s.QMIni, sprintf("LogPrimaryFiles=%d", r.Primaries), sprintf("LogSecondaryFiles=%d", r.Secondaries), sprintf("LogFilePages=%d", r.ExtentBytes/vfs.PageSize))
		flags = append(flags, "--log-primary-files", strconv.FormatInt(r.Primaries, 10), "--log-secondary-files", strconv.FormatInt(r.Secondaries, 10))
	}
	s.QMIni = append(s.QMIni, sprintf("LogBufferPages=%d", r.BufferPages))

	switch {
	case p == nil:
		create := append([]string{"keelq", "create", quote(shell.QMgr)}, flags...)
		if shell.Home != "" {
			create = append(create, "--home", quote(shell.Home))
		}
		s.Before = []string{sprintf("%s --log-buffer-pages %d", strings.Join(create, " "), r.BufferPages)}
	case p.Type != r.Type || p.ExtentBytes != r.ExtentBytes && r.Type != home.Syncpoint:
		s.Before = []string{shell.Keelq("stop"), shell.Keelq("log migrate", flags...)}
	default:
		s.Before = []string{shell.Keelq("stop")}
	}
	s.After = []string{shell.Keelq("start")}
	if r.Type == home.Linear {
		s.After = append(s.After, shell.mqsc("ALTER QMGR IMGSCHED(AUTO) IMGLOGLN(%d)", r.ImageLogMB))
	}
	s.Enough = p != nil && p.Type == r.Type && p.BufferPages >= r.BufferPages && p.ImageLogMB >= r.ImageLogMB &&
		p.Primaries*p.ExtentBytes >= r.Primaries*r.ExtentBytes && float64((p.Primaries+p.Secondaries)*p.ExtentBytes) >= s.activeBytes()
}

// sizeText is exact, for a flag.
func sizeText(n int64) string {
	if n%mebibyte == 0 {
		return sprintf("%dMiB", n/mebibyte)
	}
	return sprintf("%dKiB", n>>10)
}
