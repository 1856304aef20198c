package server

import (
	"bytes"
	"slices"
	"testing"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/frontend/amqp/frame"
	"github.com/keelq/keelq/internal/model/codec"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/testkit"
)

// worker has a coordinator, a producer to OUT and a consumer of IN, which holds a, b and c.
type worker struct {
	*peer
	coordinator, to, from uint32
}

func newWorker(t *testing.T, properties ...codec.Pair) *worker {
	r := newRig(t)
	r.fill("IN", "a", "b", "c")
	w := &worker{peer: r.peerWith(&frame.Open{ContainerID: "worker", Properties: properties})}
	w.attachCoordinator(frame.OutcomeAccepted, frame.OutcomeRejected)
	w.to, w.from = w.producer("OUT"), w.consumer("IN", 0)
	return w
}

func (w *worker) attachCoordinator(outcomes ...symbol) {
	w.Helper()
	reply := w.attach(&frame.Attach{Source: &frame.Source{Outcomes: outcomes}, Coordinator: &frame.Coordinator{}})
	if reply.Coordinator.Capabilities[0] != frame.LocalTransactions || next[*frame.Flow](w.peer).LinkCredit.Value < 2 {
		w.Fatalf("got %+v, want local transactions and credit", reply)
	}
	w.coordinator = reply.Handle
}

func (w *worker) control(c frame.Control) *frame.Transfer {
	return w.transfer(w.coordinator, c.AppendMessage(nil), nil)
}

func (w *worker) declare() []byte {
	w.Helper()
	return w.call(w.control(&frame.Declare{}), frame.Declared).TxnID
}

func (w *worker) commit(tx []byte) {
	w.Helper()
	w.call(w.control(&frame.Discharge{TxnID: tx}), frame.Accepted)
}

func (w *worker) failedCommit(tx []byte) *frame.Error {
	w.Helper()
	return w.call(w.control(&frame.Discharge{TxnID: tx}), frame.Rejected).Error
}

func (w *worker) rollback(tx []byte) {
	w.Helper()
	w.call(w.control(&frame.Discharge{TxnID: tx, Fail: true}), frame.Accepted)
}

func (w *worker) putIn(tx []byte, body string, want frame.StateKind) {
	w.Helper()
	if state := w.call(w.transfer(w.to, text(body), tx), want); !state.Transactional || !bytes.Equal(state.TxnID, tx) {
		w.Fatalf("got %+v, want a state of transaction %x", state, tx)
	}
}

func (w *worker) acceptIn(tx []byte, id uint32, settled bool) {
	w.Helper()
	d := settling(id, id, frame.State{Kind: frame.Accepted, Transactional: true, TxnID: tx})
	d.Settled = settled
	w.write(d)
}

func TestCommitMovesMessageAtomically(t *testing.T) {
	w := newWorker(t)
	tx := w.declare()
	w.acceptIn(tx, w.drain(w.from, 1, "a")[0], true)
	w.putIn(tx, "A", frame.Accepted)
	w.holds("OUT")
	if depth := w.Queue("IN").Depth; depth != 3 {
		t.Fatalf("depth %d before the commit", depth)
	}

	stalled, resume := testkit.StallSyncs(w.TB, w.Disk, "")
	put, discharge, declare := w.transfer(w.to, text("B"), tx), w.control(&frame.Discharge{TxnID: tx}), w.control(&frame.Declare{})
	w.write(put, discharge, declare)
	w.outcome(put.DeliveryID.Value, frame.Accepted)
	<-stalled
	w.quiet()
	resume()
	w.outcome(discharge.DeliveryID.Value, frame.Accepted)
	w.outcome(declare.DeliveryID.Value, frame.Declared)
	w.vanish()
	w.powerCut()
	w.holds("IN", "b", "c")
	w.holds("OUT", "A", "B")
}

func TestEmptyTransactionsStayOffTheDisk(t *testing.T) {
	w := newWorker(t)
	testkit.StallSyncs(w.TB, w.Disk, "")
	w.commit(w.declare())
	w.rollback(w.declare())
}

func TestRollbackAsJMSDoesIt(t *testing.T) {
	w := newWorker(t)
	tx := w.declare()
	ids := w.drain(w.from, 9, "a", "b", "c")
	w.acceptIn(tx, ids[0], true)
	w.putIn(tx, "A", frame.Accepted)
	w.rollback(tx)
	w.write(settling(ids[1], ids[2], released))
	w.drain(w.from, 9, "a!", "b", "c")
	w.holds("OUT")
}

func TestUnsettledGets(t *testing.T) {
	w := newWorker(t)
	tx, ids := w.declare(), w.drain(w.from, 3, "a", "b", "c")
	for _, id := range ids {
		w.acceptIn(tx, id, false)
	}
	w.acceptIn(tx, ids[2], true)
	w.rollback(tx)
	w.holds("IN", "c!")
	w.write(settling(ids[1], ids[1], released))

	tx = w.declare()
	w.acceptIn(tx, ids[0], false)
	discharge := w.control(&frame.Discharge{TxnID: tx})
	w.write(discharge)
	w.outcome(ids[0], frame.Accepted)
	w.outcome(discharge.DeliveryID.Value, frame.Accepted)
	w.holds("IN", "b!", "c!")
}

func TestOtherOutcomesWaitForTheCommit(t *testing.T) {
	w := newWorker(t)
	tx, ids := w.declare(), w.drain(w.from, 1, "a")
	w.write(settling(ids[0], ids[0], frame.State{Kind: frame.Released, Transactional: true, TxnID: tx}))
	w.quiet()
	w.holds("IN", "b", "c")
	w.commit(tx)
	w.holds("IN", "a", "b", "c")
}

func TestLostWorkFailsTheCommit(t *testing.T) {
	for name, spoil := range map[string]func(w *worker, tx []byte){
		"refused put": func(w *worker, tx []byte) {
			w.Define(object.QLocal, "OUT", "PUT=DISABLED")
			w.putIn(tx, "B", frame.Rejected)
		},
		"malformed put": func(w *worker, tx []byte) { w.call(w.transfer(w.to, []byte{0xff}, tx), frame.Rejected) },
		"pre-settled put, whose link stays": func(w *worker, tx []byte) {
			put := w.transfer(w.to, []byte{0xff}, tx)
			put.Settled = true
			w.write(put)
			w.putIn(tx, "B", frame.Accepted)
		},
		"unfinished put": func(w *worker, tx []byte) {
			part := w.transfer(w.to, text("B"), tx)
			part.More = true
			w.write(part)
		},
		"put on a link that the server has detached": func(w *worker, tx []byte) {
			w.write(&frame.Transfer{Handle: w.to}, w.transfer(w.to, text("B"), tx))
			next[*frame.Detach](w.peer)
		},
		"get of a message that another consumer has since": func(w *worker, tx []byte) {
			id := w.drain(w.from, 1, "b")[0]
			w.leave(w.from, true)
			w.drain(w.consumer("IN", 0), 1, "b")
			w.acceptIn(tx, id, true)
		},
		"get beyond MAXUMSGS": func(w *worker, tx []byte) {
			w.Define(object.QMgr, "", "MAXUMSGS=2")
			w.acceptIn(tx, w.drain(w.from, 1, "b")[0], true)
			w.drain(w.from, 1, "c")
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorker(t)
			tx := w.declare()
			w.acceptIn(tx, w.drain(w.from, 1, "a")[0], true)
			w.putIn(tx, "A", frame.Accepted)
			spoil(w, tx)
			w.is(w.failedCommit(tx), frame.TransactionRollback, reason.BackedOut)
			w.close()
			w.holds("OUT")
			if s := w.Queue("IN"); s.Available != 3 {
				t.Fatalf("IN: %+v", s)
			}
		})
	}
}

func TestGetOnALinkThatTheServerDetachedIsApplied(t *testing.T) {
	w := newWorker(t)
	tx, id := w.declare(), w.drain(w.from, 1, "a")[0]
	w.write(w.transfer(w.from, text("wrong way"), nil))
	next[*frame.Detach](w.peer)
	w.acceptIn(tx, id, true)
	w.commit(tx)
	w.holds("IN", "b", "c")
}

func TestGetThatHasBeenForgottenFailsTheCommit(t *testing.T) {
	w := newWorker(t)
	tx, id := w.declare(), w.drain(w.from, 1, "a")[0]
	w.leave(w.from, true)
	many := slices.Repeat([]string{"x"}, maxReturned)
	w.fill("MANY", many...)
	from := w.consumer("MANY", maxReturned)
	w.gets(many...)
	w.leave(from, true)
	w.acceptIn(tx, id, true)
	w.is(w.failedCommit(tx), frame.TransactionRollback, reason.BackedOut)
}

func TestWorkOnASessionThatTheServerEndedFailsTheCommit(t *testing.T) {
	w := newWorker(t)
	for i, kind := range []string{"put", "get"} {
		tx, channel := w.declare(), uint16(i+1)
		var work frame.Body = w.transfer(0, text("A"), tx)
		if kind == "get" {
			work = settling(0, 0, frame.State{Kind: frame.Accepted, Transactional: true, TxnID: tx})
		}
		w.writeBytes(work.Append((&frame.Detach{}).Append((&frame.Begin{}).Append(nil, channel), channel), channel))
		next[*frame.Begin](w.peer)
		next[*frame.End](w.peer)
		w.is(w.failedCommit(tx), frame.TransactionRollback, reason.BackedOut)
	}
}

func TestCommitWaitsForHeldPuts(t *testing.T) {
	w := newWorker(t)
	w.Define(object.QLocal, "OUT", "MAXDEPTH=1", "FULLWAIT=60000")
	tx := w.declare()
	w.putIn(tx, "A", frame.Accepted)
	put, discharge := w.transfer(w.to, text("B"), tx), w.control(&frame.Discharge{TxnID: tx})
	w.write(put, discharge)
	w.quiet()
	w.Define(object.QLocal, "OUT", "MAXDEPTH=2")
	w.outcome(put.DeliveryID.Value, frame.Accepted)
	w.outcome(discharge.DeliveryID.Value, frame.Accepted)
	w.holds("OUT", "A", "B")
}

func TestFailedCommitForQpidJMS(t *testing.T) {
	w := newWorker(t, pair("product", "QpidJMS"))
	tx := w.declare()
	w.call(w.transfer(w.to, []byte{0xff}, tx), frame.Rejected)
	w.is(w.failedCommit(tx), frame.PreconditionFailed, reason.BackedOut)
}

func TestTransactionTimeout(t *testing.T) {
	w := newWorker(t)
	w.Define(object.QMgr, "", "UOWTIMEOUT=1")
	tx := w.declare()
	w.putIn(tx, "A", frame.Accepted)
	testkit.Eventually(w.TB, "it has timed out", func() bool { return w.Queue("OUT").Uncommitted == 0 })
	w.is(w.failedCommit(tx), frame.TransactionTimeout, reason.BackedOut)
}

func TestTransactionEndsWithItsCoordinator(t *testing.T) {
	for name, end := range map[string]func(*worker){
		"detach": func(w *worker) { w.leave(w.coordinator, true) },
		"end":    func(w *worker) { w.write(&frame.End{}); next[*frame.End](w.peer) },
		"close":  (*worker).close,
		"loss":   (*worker).vanish,
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorker(t)
			tx, ids := w.declare(), w.drain(w.from, 2, "a", "b")
			w.acceptIn(tx, ids[0], true)
			w.acceptIn(tx, ids[1], false)
			w.putIn(tx, "A", frame.Accepted)
			w.leave(w.from, true)
			end(w)
			w.holds("IN", "a!", "b!", "c")
			if s := w.Queue("OUT"); s.Depth != 0 || s.Uncommitted != 0 {
				t.Fatalf("OUT: %+v", s)
			}
		})
	}
}

func TestWorkOutlivesItsLinks(t *testing.T) {
	w := newWorker(t)
	tx, ids := w.declare(), w.drain(w.from, 2, "a", "b")
	w.acceptIn(tx, ids[0], true)
	w.acceptIn(tx, ids[1], false)
	w.putIn(tx, "A", frame.Accepted)
	w.leave(w.from, true)
	w.leave(w.to, true)
	w.commit(tx)
	w.holds("IN", "c")
	w.holds("OUT", "A")
}

func TestWhatTheCoordinatorRefuses(t *testing.T) {
	w := newWorker(t)
	unknown := []byte("nonesuch")
	w.is(w.failedCommit(unknown), frame.TransactionUnknownID, reason.SyncpointUnavailable)
	w.is(w.call(w.control(&frame.Declare{GlobalID: codec.AppendString(nil, "xid")}), frame.Rejected).Error, frame.NotImplemented, reason.NotSupported)
	w.is(w.call(w.transfer(w.coordinator, text("?"), nil), frame.Rejected).Error, frame.DecodeError, 0)

	w.write(w.transfer(w.to, text("A"), unknown))
	w.is(next[*frame.Detach](w.peer).Error, frame.TransactionUnknownID, 0)
	ids := w.drain(w.from, 2, "a", "b")
	w.write(settling(ids[0], ids[1], frame.State{Kind: frame.Accepted, Transactional: true, TxnID: unknown}))
	w.is(next[*frame.Detach](w.peer).Error, frame.TransactionUnknownID, 0)
	if s := w.Queue("IN"); s.Available != 3 {
		t.Fatalf("IN: %+v", s)
	}

	acquire := w.linkFlow(w.consumer("IN", 0), 1, false)
	acquire.Properties = codec.Map{pair("txn-id", w.declare())}
	w.write(acquire)
	w.is(next[*frame.Detach](w.peer).Error, frame.NotImplemented, reason.NotSupported)

	w.attachCoordinator(frame.OutcomeAccepted)
	w.write(w.control(&frame.Discharge{TxnID: unknown}))
	w.is(next[*frame.Detach](w.peer).Error, frame.TransactionUnknownID, 0)
}
