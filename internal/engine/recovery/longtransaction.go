package recovery

import (
	"fmt"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/engine/space"
	"github.com/keelq/keelq/internal/storage/wal"
)

// transactionWatch warns of a transaction that is on its way to being rolled back for the log.
// That can take less time than lies between two looks from outside.
type transactionWatch struct {
	lookedAt wal.Pos
	warnedOf uint64
}

// looksPerExtent spares most batches the search for the oldest transaction.
const looksPerExtent = 16

func (w *transactionWatch) look(p *Parts) {
	if !p.Txs.AnyLogged() || p.Config.LogBetween(w.lookedAt, p.end()) < p.Config.ExtentSize()/looksPerExtent {
		return
	}
	w.lookedAt = p.end()
	id, from := p.Txs.Oldest()
	tx := p.Txs.Logged(id)
	if tx == nil || id == w.warnedOf {
		return
	}
	if held := p.HeldPercent(from); held >= space.HeldWarning {
		w.warnedOf = id
		p.Errors.Rarely("long transaction of "+tx.Owner.String(), errlog.Entry{
			ID: "KLQ0650W", Text: fmt.Sprintf("The transaction of %v holds %d%% of the recovery log that it may.", tx.Owner, held),
			Explanation: fmt.Sprintf("No log from extent %s on is freed while it is open, whoever wrote that. At 100%% it is rolled back.", wal.ExtentName(from.Extent())),
			Action:      "Have that application commit, or end its connection with STOP CONN. If it needs this long, raise LogSecondaryFiles in qm.ini.",
		})
	}
}

// HeldPercent is how far a transaction whose first piece is at from has come towards being rolled back.
func (p *Parts) HeldPercent(from wal.Pos) int {
	return p.Budget.HeldPercent(from.Offset(), p.Config.LogBetween(from, p.end()))
}
