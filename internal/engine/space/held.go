package space

// The HeldPercent from which a transaction deserves a warning, and an alarm.
const HeldWarning, HeldCritical = 50, 80

// HeldPercent is the share that a transaction holds of the log that it can hold before it is
// rolled back. Its first piece lies at offset in its extent, and held bytes have been written since.
//
// LOGINUSE cannot tell this: it is measured against the primaries, while the rollback comes when
// the secondaries or the disk run out, which may be at under 100.
func (b *Budget) HeldPercent(offset, held int64) int {
	l := b.Log
	if l.forSyncpoint(0) > 0 {
		return 0 // a syncpoint copies open transactions, and rolls none back
	}
	left := b.limits.Total - offset - held
	if disk := b.Disk.log; disk.Total > 0 {
		left = min(left, b.view.Log.Room()+disk.Free)
	}
	return int(100 * held / max(held+max(left-l.margin-l.reserved, 0), 1))
}
