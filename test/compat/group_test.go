package compat

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"flag"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/cluster/replica"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/ops/offline"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
)

var writeGroup = flag.String("write-group", "", "write a new archive of a group to this file")

var peers = []roster.Peer{{Name: "a", Address: "a:1"}, {Name: "b", Address: "b:1"}, {Name: "c", Address: "c:1"}}

// groupArchive is shared by the linear members, of which the oldest groups have none.
const groupArchive = "/archive"

// payments are on a queue with a duplicate window.
var payments = []stored{{name: "in the manifest"}, {name: "in the log"}, {name: "sent twice at once", size: 100 << 10}}

// group is three members with their homes on one disk, and the network between them.
type group struct {
	members sync.Map // by address
	cut     atomic.Bool
}

func (g *group) reach(address string) *replica.Member {
	if m, ok := g.members.Load(address); ok && !g.cut.Load() {
		return m.(*replica.Member)
	}
	return nil
}

func (g *group) Send(address string, _ bool, parts [][]byte) bool {
	to, frame := g.reach(address), bytes.Join(parts, nil)
	if to != nil {
		time.AfterFunc(time.Microsecond, func() { to.Receive(frame) })
	}
	return to != nil
}

func (g *group) Dial(_ context.Context, address string) (net.Conn, error) {
	to := g.reach(address)
	if to == nil {
		return nil, errors.New("no route")
	}
	near, far := net.Pipe()
	go to.Serve(far)
	return near, nil
}

// runGroup calls work on the active member, cuts the power, and returns the disk.
// The clock begins at the same time in every run, so the window never ends. Only when
// founding may a member copy the queues, which would hide files that it cannot read.
func runGroup(t *testing.T, disk *simdisk.Disk, founding bool, work func(*client)) (after *simdisk.Disk) {
	synctest.Test(t, func(t *testing.T) {
		g := &group{}
		for _, p := range peers {
			q := testkit.Must(home.Home{FS: disk, Dir: "/" + p.Name}.Load("QM1"))
			member := testkit.Must(replica.Start(replica.Config{QMgr: q.Config(), Node: p.Name, Peers: peers, Network: g}))
			g.members.Store(p.Address, member)
			defer member.Close(t.Context())
		}
		defer func() { g.cut.Store(true); after = disk.PowerCut() }()
		time.Sleep(time.Minute)
		var active *engine.Manager
		for _, p := range peers {
			member := g.reach(p.Address)
			if s := member.Status(); s.Reachable != len(peers) || !founding && s.Snapshots > 0 || s.Role != roster.Active && s.Role != roster.Replica {
				t.Fatalf("%+v, %v", s, member.Err())
			}
			if m, serves := member.Manager(); serves {
				active = m
			}
		}
		work(&client{t, &home.Running{Manager: active}, testkit.Must(active.Connect(engine.Client{Trusted: true}))})
		time.Sleep(10 * time.Second)
	})
	return after
}

func (c *client) fillGroup() {
	ctx, s := c.Context(), c.session
	testkit.Check(c.T, c.Define(ctx, object.QLocal, "PAYMENTS", func(*object.Def) (map[string]string, error) {
		return map[string]string{"DUPWINDOW": "3600"}, nil
	}))
	p := testkit.Must(s.OpenProducer(ctx, "PAYMENTS"))
	c.commit(c.putIn(s.Begin(), p, payments[0]))
	testkit.Check(c.T, c.Recovery().Checkpoint(ctx))
	c.commit(c.putIn(s.Begin(), p, payments[1]))
	second := c.putIn(s.Begin(), p, payments[2])
	c.commit(c.putIn(s.Begin(), p, payments[2]))
	c.commit(second)
}

func (c *client) verifyGroup() {
	ctx, s := c.Context(), c.session
	browse := engine.ConsumerOptions{Browse: true}
	c.expect(testkit.Must(s.OpenConsumer(ctx, "PAYMENTS", browse)), payments...)
	p, all := testkit.Must(s.OpenProducer(ctx, "PAYMENTS")), append(slices.Clone(payments), stored{name: "new"})
	for _, m := range all {
		c.commit(c.putIn(s.Begin(), p, m))
	}
	c.expect(testkit.Must(s.OpenConsumer(ctx, "PAYMENTS", browse)), all...)
}

func buildGroup(t *testing.T) []byte {
	disk := simdisk.New(1)
	for _, p := range peers {
		s := home.Settings{LogFilePages: 64, LogType: home.Linear, LogArchivePath: groupArchive, LogArchiveSeconds: 5}
		if p.Name == "c" {
			s = settings["CIRCULAR"]
		}
		testkit.Must(home.Home{FS: disk, Dir: "/" + p.Name}.Create("QM1", s))
	}
	disk = runGroup(t, disk, true, (*client).fillGroup)
	var archive bytes.Buffer
	zipped := testkit.Must(gzip.NewWriterLevel(&archive, gzip.BestCompression))
	w := tar.NewWriter(zipped)
	for _, p := range peers {
		addTree(w, disk, "/", p.Name)
	}
	addTree(w, disk, "/", groupArchive[1:])
	if err := errors.Join(w.Close(), zipped.Close()); err != nil {
		t.Fatal(err)
	}
	return archive.Bytes()
}

func TestAStoredGroupStartsWhole(t *testing.T) {
	if *writeGroup != "" {
		writeNew(t, *writeGroup, buildGroup(t))
	}
	archives := testkit.Must(filepath.Glob("testdata/groups/*.tar.gz"))
	if len(archives) == 0 {
		t.Fatal("there is no archive in testdata/groups")
	}
	for _, archive := range archives {
		t.Run(strings.TrimSuffix(filepath.Base(archive), ".tar.gz"), func(t *testing.T) {
			disk := simdisk.New(1)
			r := tar.NewReader(testkit.Must(gzip.NewReader(bytes.NewReader(testkit.Must(os.ReadFile(archive))))))
			for header, err := r.Next(); err == nil; header, err = r.Next() {
				path := "/" + header.Name
				testkit.Must(0, errors.Join(vfs.MkdirAll(disk, filepath.Dir(path)), vfs.WriteFileAtomic(disk, path, testkit.Must(io.ReadAll(r)))))
			}
			var last uint64
			disk = runGroup(t, disk, false, func(c *client) { c.verifyGroup(); last = c.Manager.Status().LogIndex })
			if h := (home.Home{FS: disk, Dir: "/a"}); testkit.Must(h.Load("QM1")).Settings.LogArchivePath != "" {
				verifyGroupArchive(t, h, last)
			}
		})
	}
}

// verifyGroupArchive requires the stored archive to have been carried on, with each entry once.
func verifyGroupArchive(t *testing.T, h home.Home, last uint64) {
	var at uint64
	dumped := testkit.Must(offline.DumpFolder(t.Context(), h, groupArchive, offline.DumpOptions{}, func(r *offline.Record) error {
		if r.Index != 0 {
			if at++; r.Index != at {
				t.Fatalf("entry %d of the archive is %v", at, r)
			}
		}
		return nil
	}))
	if at < last || len(dumped.Faults)+len(dumped.Shortfalls) > 0 {
		t.Errorf("the archive has %d of %d entries: %v, %v", at, last, dumped.Faults, dumped.Shortfalls)
	}
}
