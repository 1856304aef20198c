package cli

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/ops/offline"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/wal"
)

// defaultBodyBytes is how much of each body a dump shows.
const defaultBodyBytes = 80

func logCommand(a *app) *cobra.Command {
	return parent(&cobra.Command{
		Use:   "log",
		Short: "Size the recovery log; dump, migrate or salvage a stopped one",
		Example: `  keelq log dump --queue ORDERS
  keelq log migrate --log-type linear`,
	}, sizeCommand(a), dumpCommand(a), migrateCommand(a), salvageCommand(a))
}

func dumpCommand(a *app) *cobra.Command {
	o := offline.DumpOptions{BodyBytes: defaultBodyBytes}
	var dir string
	var whole bool
	cmd := a.qmgrCommand(&cobra.Command{
		Use:   "dump [QM]",
		Short: "Show the records of the log",
		Long: `Show the records of a stopped queue manager's log, or with --dir those in an archive,
which needs no queue manager.

Ranges include both of their ends. The dump goes on past damage, and then fails. It also
fails if it does not have all of the range, or cannot tell which entries concern --queue.`,
		Example: `  keelq log dump QM1 --queue 'APP.*' --since '2030-01-31 09:00:00'
  keelq log dump --dir /archive/QM1 --from-extent S0000012.LOG --json`,
		RunE: func(*cobra.Command, []string) error {
			if whole {
				o.BodyBytes = -1
			}
			return dumpLog(a, dir, o)
		},
	})
	f := cmd.Flags()
	f.Var(criterion(&o.Queue), "queue", "only what concerns this `queue`; it may end in *")
	f.Var(bound(&o.Indexes.From, parseIndex), "from", "the first entry's `index`")
	f.Var(bound(&o.Indexes.To, parseIndex), "to", "the last entry's `index`")
	f.Var(bound(&o.Extents.From, parseExtent), "from-extent", "the first `extent`")
	f.Var(bound(&o.Extents.To, parseExtent), "to-extent", "the last `extent`")
	f.Var(instant(&o.Since), "since", "only entries from this time on")
	f.Var(instant(&o.Until), "until", "only entries up to this time")
	f.StringVar(&dir, "dir", "", "read the extents in this `folder`, such as an archive")
	f.StringVar(&o.Backup, "backup", "", "take the names of queues from the backup in this `folder`")
	f.Var(number(&o.BodyBytes, 0), "body-bytes", "how much of each body to show")
	f.BoolVar(&whole, "whole-bodies", false, "show all of each body")
	f.Lookup("json").Usage = "write a line of JSON for each record"
	cmd.MarkFlagsMutuallyExclusive("body-bytes", "whole-bodies")
	_ = cmd.MarkFlagDirname("dir")
	_ = cmd.MarkFlagDirname("backup")
	return cmd
}

// dumpLog reads the folder dir, or if that is empty the queue manager's own log.
func dumpLog(a *app, dir string, o offline.DumpOptions) error {
	w := bufio.NewWriter(a.stdout)
	lines := json.NewEncoder(w)
	lines.SetEscapeHTML(false)
	found, err := readLog(a, dir, o, func(r *offline.Record) error {
		if a.asJSON {
			return lines.Encode(r)
		}
		_, err := w.WriteString(r.String())
		return err
	})
	if err = cmp.Or(err, w.Flush()); errors.Is(err, syscall.EPIPE) {
		return nil // whoever reads it has seen enough
	} else if err != nil {
		return err
	}
	if a.printFaults(found.Findings); len(found.Faults) > 0 {
		err = reason.ObjectDamaged.Errorf("the log is damaged, so the dump may lack records; see keelq log salvage --help")
	}
	for _, shortfall := range found.Shortfalls {
		err = errors.Join(err, fmt.Errorf("the dump may lack records: %s", shortfall))
	}
	return err
}

func readLog(a *app, dir string, o offline.DumpOptions, show func(*offline.Record) error) (*offline.Dumped, error) {
	if err := absolute(&dir); err != nil {
		return nil, err
	}
	if dir != "" {
		h, err := a.home()
		if err != nil {
			h = home.Home{FS: vfs.OS, Dir: dir} // with no home there is no queue manager to ask for names
		}
		return offline.DumpFolder(interruptible(), h, dir, o, show)
	}
	qm, err := a.load()
	if err != nil {
		return nil, err
	}
	return offline.Dump(interruptible(), qm, o, show)
}

// parseIndex also reads DISKLSN's four parts of 16 bits.
func parseIndex(text string) (index uint64, err error) {
	parts, bits := strings.Split(strings.Trim(text, "<>"), ":"), 64
	if len(parts) == 4 {
		bits = 16
	}
	for _, part := range parts {
		n, err := strconv.ParseUint(part, 10, bits)
		if err != nil || len(parts)*bits != 64 {
			return 0, errors.New("write an entry's index, such as 1200 or 0:0:0:1200")
		}
		index = index<<16 | n
	}
	return index, nil
}

func parseExtent(text string) (uint64, error) {
	if n, ok := wal.ParseExtentName(strings.ToUpper(text)); ok {
		return n, nil
	}
	if n, err := strconv.ParseUint(text, 10, 28); err == nil {
		return n, nil
	}
	return 0, errors.New("write an extent's name or number, such as S0000012.LOG or 12")
}
