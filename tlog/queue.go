package tlog

import "slices"

// Queue is Write for a caller that has many logs and no goroutine to spare for each. It never waits, and takes only
// the usual write: a few bytes that carry on the live segment. If it reports false, nothing has happened.
//
// The write reaches the disk once the caller has called Store.Sync or Store.SyncInline, so that it can queue
// others first. done runs on whichever goroutine wrote the batch, which may be in a Write or Remove of
// any log. It holds up all small writes, and may call Queue but nothing that waits for a write.
func (l *Log) Queue(hard HardState, entries []Entry, done func(error)) bool {
	size := framesBytes(entries)
	if len(entries) == 0 || !l.store.journal.suits(size) || !l.writing.tryLock() {
		return false
	}
	usual := !l.removed && !l.store.shut.Load() && l.end.Byte > 0 && entries[0].Index == l.end.Index &&
		!slices.ContainsFunc(entries, func(e Entry) bool { return e.beginsSegment() })
	if usual && checkEntries(entries) == nil {
		l.store.markDirty(l, size)
		if l.addToJournal(hard, entries, func(err error) { l.writing.unlock(); done(err) }) == nil {
			return true
		}
	}
	l.writing.unlock()
	return false
}

// Sync sees to it that what has been queued is written. It does not wait.
func (s *Store) Sync() {
	if s.journal.claim() {
		s.journal.wakeRunner()
	}
}

// SyncInline is Sync on the caller's goroutine, which saves waking a thread. If another goroutine is writing
// the journal it returns at once. Otherwise it calls beforeWait, and then writes and syncs one batch.
func (s *Store) SyncInline(beforeWait func()) {
	if s.journal.claim() {
		beforeWait()
		s.journal.writeOne()
	}
}

// AfterSync names a function to call after each round of the done functions given to Queue.
func (s *Store) AfterSync(after func()) { s.afterBatch.Store(&after) }
