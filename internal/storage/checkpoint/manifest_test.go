package checkpoint

import (
	"encoding/binary"
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/media"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/segment"
	"github.com/keelq/keelq/internal/storage/state"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/storage/wal"
)

type sampleStore struct {
	testing.TB
	*Store
	disk  *simdisk.Disk
	state *state.State
}

func newSampleStore(t testing.TB) *sampleStore {
	s := &sampleStore{TB: t, disk: simdisk.New(1), state: state.New()}
	s.Store = NewStore(s.disk, "/data", segment.NewStore(s.disk, 0, 4))
	s.state.ResidentBudget = 1 << 20
	s.state.Apply(&record.Entry{Type: record.Define, Def: &object.Def{ID: 1, Kind: object.QLocal, Name: "Q"}}, 0)
	s.state.Apply(&record.Entry{Type: record.Piece, Tx: 4}, wal.ExtentStart(2))
	s.must(vfs.MkdirAll(s.disk, "/data"))
	_, err := s.Begin(&Manifest{Cut: s.state.Freeze(nil)}, false)
	s.must(err)
	return s
}

func (s *sampleStore) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *sampleStore) putAndCheckpoint() {
	s.state.Apply(&record.Entry{Type: record.Commit, Ops: []record.Op{
		{Kind: record.Put, Queue: 1, Message: message.Message{Content: []byte("content")}},
		{Kind: record.Backout, Queue: 1, Key: record.Key{Seq: 1}, Count: 2},
	}}, 0)
	cut := s.state.Freeze(nil)
	_, err := s.Write(cut, Options{Now: time.Unix(0, 0)})
	s.must(err)
	s.state.Install(&cut.Objects[0])
	point := &media.Point{Index: 3, Resume: wal.ExtentStart(3), Open: cut.Open}
	catalog := media.Catalog{Images: map[object.ID]*media.Image{1: media.At(point, &cut.Objects[0], 5)}, Archived: wal.ArchiveMarks{Below: 1, Also: []uint64{3}}}
	s.must(s.Publish(Manifest{StoreID: [16]byte{1}, Clean: true, Cut: cut, Log: LogShape{Linear: true, ExtentPages: 64}, Media: catalog}, nil))
}

func TestTheOrderOfACheckpointsFileOperations(t *testing.T) {
	s := newSampleStore(t)
	s.putAndCheckpoint()
	var trace []string
	s.disk.SetHook(func(op simdisk.Op) error {
		if op.Kind != simdisk.OpRead && op.Kind != simdisk.OpAllocate {
			step := op.Kind.String() + " " + op.Path
			if op.Kind == simdisk.OpSyncDir {
				step = "sync a folder"
			}
			trace = append(trace, step)
		}
		return nil
	})
	s.putAndCheckpoint()
	const want = `create /data/queues/Q-1/0000000002.seg
write /data/queues/Q-1/0000000002.seg
sync /data/queues/Q-1/0000000002.seg
sync a folder
sync a folder
write /data/manifest.1
sync /data/manifest.1
write /data/manifest.2
sync /data/manifest.2
remove /data/queues/Q-1/0000000001.seg`
	if got := strings.Join(trace, "\n"); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestManifestRoundTripAndDamage(t *testing.T) {
	s := newSampleStore(t)
	s.putAndCheckpoint()
	want := s.Published()
	b := want.Bytes()
	if got, err := ParseManifest(b); err != nil || !reflect.DeepEqual(*got, want) {
		t.Fatalf("got %+v, %v; want %+v", got, err, want)
	}
	for i := range b {
		b[i] ^= 1
		if _, err := ParseManifest(b); !errors.Is(err, errBadCopy) {
			t.Errorf("with byte %d flipped: %v", i, err)
		}
		b[i] ^= 1
	}
}

func TestANewerManifestIsRefusedEvenBesideAnOlderOne(t *testing.T) {
	s := newSampleStore(t)
	b := new(s.Published()).Bytes()
	binary.LittleEndian.PutUint32(b[8:], FormatVersion+1)
	binary.LittleEndian.PutUint32(b[12:], checksum(b))
	s.must(vfs.WriteFileAtomic(s.disk, "/data/manifest.2", b))
	if _, _, err := s.Load(); !errors.Is(err, errNewer) || !strings.Contains(err.Error(), "manifest.2") {
		t.Errorf("got %v", err)
	}
}

func FuzzManifest(f *testing.F) {
	s := newSampleStore(f)
	s.putAndCheckpoint()
	f.Add(new(s.Published()).append(nil))
	f.Fuzz(func(t *testing.T, body []byte) {
		m, err := decodeManifest(body)
		if err != nil {
			return
		}
		if again, err := decodeManifest(m.append(nil)); err != nil || !reflect.DeepEqual(m, again) {
			t.Errorf("%+v came back as %+v, %v", m, again, err)
		}
	})
}
