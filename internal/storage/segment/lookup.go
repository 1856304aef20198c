package segment

import "slices"

// CachedPage is Page without I/O. It reports ok false if Page would need any.
func (s *Store) CachedPage(ref *Ref, from uint64, want Want) (entries []Entry, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f := s.files[ref.File]
	if ref.Count == 0 || from > ref.Last {
		return nil, f != nil
	}
	r := s.cache.run(f, ref)
	if r == nil {
		return nil, false
	}
	page, ok := r.choosePage(from, want, func(number int) []byte {
		if it := s.cache.part(r, number); it != nil {
			return it.bytes
		}
		return nil
	})
	if !ok || page == len(r.pages) {
		return nil, ok
	}
	if it := s.cache.part(r, page); it != nil {
		return it.entries, true
	}
	return nil, false
}

// Page returns the first index page that has an entry with Seq >= from and that
// may hold want, or nil if there is none. The page may also have entries below
// from, and may turn out not to hold want. It is shared: do not change it.
func (s *Store) Page(ref *Ref, from uint64, want Want) ([]Entry, error) {
	if entries, ok := s.CachedPage(ref, from, want); ok {
		return entries, nil
	}
	r, err := s.loadRun(ref)
	if r == nil {
		return nil, err
	}
	page, _ := r.choosePage(from, want, func(number int) []byte {
		var it *item
		if it, err = s.loadBlock(r, number); err != nil {
			return nil
		}
		return it.bytes
	})
	if err != nil || page == len(r.pages) {
		return nil, err
	}
	it, err := s.loadBlock(r, page)
	if err != nil {
		return nil, err
	}
	return it.entries, nil
}

// Pages summarizes the run's index pages, in order.
func (s *Store) Pages(ref *Ref) ([]PageInfo, error) {
	r, err := s.loadRun(ref)
	if r == nil {
		return nil, err
	}
	return slices.Clone(r.pages), nil
}

// loadRun returns nil, and no error, for a run of no messages.
func (s *Store) loadRun(ref *Ref) (*run, error) {
	s.mu.Lock()
	r := s.cache.run(s.files[ref.File], ref)
	s.mu.Unlock()
	if r != nil || ref.Count == 0 {
		return r, nil
	}
	src, err := s.acquire(ref)
	if err != nil {
		return nil, err
	}
	defer s.release(src)
	d, err := src.directory()
	if err != nil {
		return nil, err
	}
	r = newRun(src, d)
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.cache.addRun(r), nil
}

// loadBlock returns an index page or a filter block.
func (s *Store) loadBlock(r *run, number int) (*item, error) {
	s.mu.Lock()
	it := s.cache.part(r, number)
	s.mu.Unlock()
	if it != nil {
		return it, nil
	}
	src, err := s.acquire(&r.ref)
	if err != nil {
		return nil, err
	}
	defer s.release(src)
	b, err := src.fetch(r.blocks[number])
	if err != nil {
		return nil, err
	}
	if number < len(r.pages) {
		it = &item{entries: make([]Entry, r.entriesIn(number))}
		err = src.page(it.entries, b, r.directory, number)
	} else {
		it = &item{bytes: b}
		err = src.filterBlock(b, r.directory, number)
	}
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cache.addPart(r, number, it)
	return it, nil
}
