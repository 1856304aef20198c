package record

import (
	"encoding/binary"

	"github.com/keelq/keelq/internal/base/wire"
)

// UndoLevel is the format level that has a Purge and an Undo.
const UndoLevel = 2

// Purge has the state remember which messages a Clear or a Delete removes.
type Purge struct {
	// NonPersistent is the number of those that no log has, and so no other member knows of.
	NonPersistent uint64
}

// Undo says that the puts of a Commit bring back what the entry of index Purge removed.
type Undo struct {
	Purge uint64
	// Next is, for each lane, the old sequence below which all have then been dealt with.
	Next [Waiting + 1]uint64
}

func (u *Undo) bound() int {
	if u == nil {
		return 0
	}
	return 1 + binary.MaxVarintLen64*(1+len(u.Next))
}

func (e *Entry) appendPurge(b []byte) []byte {
	if e.Purge != nil {
		b = binary.AppendUvarint(append(b, opPurge), e.Purge.NonPersistent)
	}
	if e.Undo != nil {
		b = wire.AppendUvarints(binary.AppendUvarint(append(b, opUndo), e.Undo.Purge), e.Undo.Next[:]...)
	}
	return b
}

// readPurge reports false, and reads nothing, unless kind is that of a Purge or an Undo.
func (e *Entry) readPurge(kind OpKind, r *wire.Reader) bool {
	switch {
	case kind == opPurge && (e.Type == Clear || e.Type == Delete):
		e.Purge = &Purge{r.Uvarint()}
	case kind == opUndo && e.Type == Commit:
		e.Undo = &Undo{Purge: r.Uvarint()}
		for lane := range e.Undo.Next {
			e.Undo.Next[lane] = r.Uvarint()
		}
	default:
		return false
	}
	return true
}
