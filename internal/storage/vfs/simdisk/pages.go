package simdisk

import (
	"bytes"
	"slices"

	"github.com/keelq/keelq/internal/storage/vfs"
)

const (
	pageSize   = vfs.PageSize
	sectorSize = 512
)

// A page never changes once it is in an image, so images share them. Nil is zeros.
type page [pageSize]byte

var zeroPage page

func (p *page) bytes() []byte {
	if p == nil {
		return zeroPage[:]
	}
	return p[:]
}

// with returns a page that is p with b at offset.
func (p *page) with(offset int64, b []byte) *page {
	old := p.bytes()
	if bytes.Equal(old[offset:][:len(b)], b) {
		return p
	}
	if len(b) == pageSize {
		if bytes.Equal(b, zeroPage[:]) {
			return nil
		}
		return (*page)(bytes.Clone(b))
	}
	changed := (*page)(bytes.Clone(old))
	copy(changed[offset:], b)
	if *changed == zeroPage {
		return nil
	}
	return changed
}

// image is the contents of a file. Bytes beyond size, and beyond pages, are zero.
type image struct {
	pages []*page
	size  int64
}

func roundUp(size int64) int64 { return (size + pageSize - 1) / pageSize * pageSize }

func (m *image) clone() image { return image{slices.Clone(m.pages), m.size} }

func (m *image) page(i int64) *page {
	if i < int64(len(m.pages)) {
		return m.pages[i]
	}
	return nil
}

func (m *image) setPage(i int64, p *page) {
	if missing := i + 1 - int64(len(m.pages)); missing > 0 {
		if p == nil {
			return
		}
		m.pages = append(m.pages, make([]*page, missing)...)
	}
	m.pages[i] = p
}

func (m *image) read(b []byte, offset int64) int {
	b = b[:max(0, min(int64(len(b)), m.size-offset))]
	for done := 0; done < len(b); {
		at := offset + int64(done)
		done += copy(b[done:], m.page(at / pageSize).bytes()[at%pageSize:])
	}
	return len(b)
}

// put stores b and leaves the size to its caller.
func (m *image) put(b []byte, offset int64) {
	for len(b) > 0 {
		i, within := offset/pageSize, offset%pageSize
		n := min(int64(len(b)), pageSize-within)
		m.setPage(i, m.page(i).with(within, b[:n]))
		b, offset = b[n:], offset+n
	}
}

func (m *image) resize(size int64) {
	m.size = size
	if keep := roundUp(size) / pageSize; keep < int64(len(m.pages)) {
		clear(m.pages[keep:])
		m.pages = m.pages[:keep]
	}
	m.put(zeroPage[:roundUp(size)-size], size)
}
