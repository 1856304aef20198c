package state

// sharedContents keeps the copies of a publication, which share its content, from being
// counted as if each had its own. Its zero value is ready for use.
type sharedContents struct {
	last contentID // that of the latest put, until it is released
	// further counts the slots that hold a content, besides the one that it is counted for.
	further map[contentID]int
}

// contentID tells contents apart by where they lie in memory.
type contentID struct {
	first *byte
	size  int
}

func idOf(content []byte) contentID { return contentID{&content[0], len(content)} }

// hold counts one more slot with that content, and returns the memory that this adds. It
// refuses if that is more than room. Copies are put one after the other.
func (s *sharedContents) hold(content []byte, room int64) (added int64, held bool) {
	switch size := int64(len(content)); {
	case size == 0:
	case idOf(content) == s.last:
		if s.further == nil {
			s.further = map[contentID]int{}
		}
		s.further[s.last]++
	case size > room:
		return 0, false
	default:
		s.last, added = idOf(content), size
	}
	return added, true
}

// release undoes hold, and returns the memory that this frees.
func (s *sharedContents) release(content []byte) (freed int64) {
	if len(content) == 0 {
		return 0
	}
	switch id := idOf(content); s.further[id] {
	case 0:
		if id == s.last {
			s.last = contentID{}
		}
		return int64(len(content))
	case 1:
		delete(s.further, id)
	default:
		s.further[id]--
	}
	return 0
}

// saved is what the further slots would take with contents of their own.
func (s *sharedContents) saved() (bytes int64) {
	for id, n := range s.further {
		bytes += int64(n) * int64(id.size)
	}
	return bytes
}
