package metrics

import (
	"errors"
	"io/fs"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/procfs"

	"github.com/keelq/keelq/internal/base/chans"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/ops/status"
)

// hostSample is what the machine says. A pointer is nil for what is not known.
type hostSample struct {
	disk     status.Disk
	cpu      *cpuUse
	fdcFiles *int
}

func (s *hostSample) hasCPU() bool  { return s.cpu != nil }
func (s *hostSample) hasDisk() bool { return s.disk.TotalBytes > 0 }

func percentFree(d status.Disk) float64 {
	return 100 * float64(d.FreeBytes) / float64(max(d.TotalBytes, 1))
}

var hostMetrics = table[hostSample]{
	gauge("ibmmq_qmgr_user_cpu_time_percentage", "Per cent of the host's processors in programs.", func(s *hostSample) float64 { return s.cpu.user }).when((*hostSample).hasCPU),
	gauge("ibmmq_qmgr_system_cpu_time_percentage", "Per cent of them in the kernel.", func(s *hostSample) float64 { return s.cpu.system }).when((*hostSample).hasCPU),
	gauge("ibmmq_qmgr_queue_manager_file_system_in_use_bytes", "Bytes used on the data folder's filesystem.", func(s *hostSample) int64 { return s.disk.UsedBytes() }).when((*hostSample).hasDisk),
	gauge("ibmmq_qmgr_mq_errors_file_system_free_space_percentage", "Per cent free there, where the error log is too.", func(s *hostSample) float64 { return percentFree(s.disk) }).when((*hostSample).hasDisk),
	gauge("ibmmq_qmgr_mq_fdc_file_count", "Diagnostic files in the folder errors.", func(s *hostSample) int { return *s.fdcFiles }).when(func(s *hostSample) bool { return s.fdcFiles != nil }),
}

// host keeps what one scrape leaves for the next.
type host struct {
	listing atomic.Bool

	mu sync.Mutex
	// Use is measured from before. marked takes its place once it is cpuWindow old.
	before, marked procfs.CPUStat
	markedAt       time.Time
}

type cpuUse struct{ user, system float64 }

const (
	// cpuWindow keeps scrapes that come close together from measuring over no time.
	cpuWindow = 10 * time.Second
	// listTimeout is how long a scrape waits for a disk that stalls.
	listTimeout = 100 * time.Millisecond
)

func (h *host) write(p *page, name labels, q *status.QMgr) {
	platform := "UNIX"
	if runtime.GOOS == "windows" {
		platform = "WINDOWS"
	}
	sample := hostSample{q.DataDisk, h.cpu(), h.fdcFiles(&q.Config)}
	hostMetrics.write(p, []hostSample{sample}, func(*hostSample) labels { return label("platform", platform) + "," + name })
}

// cpu needs Linux. Until there is an earlier reading, it gives the use since the host started.
func (h *host) cpu() *cpuUse {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return nil
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	stat, err := proc.Stat()
	if err != nil {
		return nil
	}
	if time.Since(h.markedAt) >= cpuWindow {
		h.before, h.marked, h.markedAt = h.marked, stat.CPUTotal, time.Now()
	}
	return useBetween(h.before, stat.CPUTotal)
}

func useBetween(from, to procfs.CPUStat) *cpuUse {
	user := to.User + to.Nice - from.User - from.Nice
	system := to.System + to.IRQ + to.SoftIRQ - from.System - from.IRQ - from.SoftIRQ
	all := user + system + to.Idle + to.Iowait + to.Steal - from.Idle - from.Iowait - from.Steal
	if all <= 0 {
		return nil
	}
	return &cpuUse{100 * user / all, 100 * system / all}
}

// fdcFiles has one listing under way at most.
func (h *host) fdcFiles(c *engine.Config) *int {
	if h.listing.Swap(true) {
		return nil
	}
	var count *int
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer h.listing.Store(false)
		files, err := c.FS.List(filepath.Join(c.DataDir, "errors"))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return
		}
		count = new(0)
		for _, f := range files {
			if filepath.Ext(f.Name) == ".FDC" {
				*count++
			}
		}
	}()
	if !chans.Wait(done, listTimeout) {
		return nil
	}
	return count
}
