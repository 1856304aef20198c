package engine

import (
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/wal"
)

// CreateLog makes an empty log for the manifest, and points the manifest at it.
// Its extents are numbered from first on, or from the next even number, with which
// a syncpoint log begins.
func (c Config) CreateLog(m *checkpoint.Manifest, first uint64) (err error) {
	c = c.withDefaults()
	log := c.log(m.StoreID)
	log.FirstExtent = first + first%2
	m.Log = c.shape()
	m.Resume, err = wal.Create(log)
	return err
}
