package tlog

import "slices"

// Queue is an asynchronous Write, for a caller that has too many logs to run a goroutine for each. It never
// blocks, and accepts only the common case: a small append to the live segment. If it returns false, nothing
// has changed and the caller should use Write.
//
// The write starts when the caller calls Store.Sync or Store.SyncInline, so several logs can be queued first.
// done runs on the goroutine that wrote the journal batch, which may be inside a Write or Remove of any log.
// All small writes wait while done runs. It may call Queue, but nothing that waits for a write.
func (l *Log) Queue(hard HardState, entries []Entry, done func(error)) bool {
	size := framesBytes(entries)
	if len(entries) == 0 || !l.store.journal.suits(size) || !l.writing.tryLock() {
		return false
	}
	common := !l.removed && !l.store.shut.Load() && l.end.Byte > 0 && entries[0].Index == l.end.Index &&
		!slices.ContainsFunc(entries, func(e Entry) bool { return e.beginsSegment() })
	if common && checkEntries(entries) == nil {
		l.store.markDirty(l, size)
		unlockAndReport := func(err error) {
			l.writing.unlock()
			done(err)
		}
		if l.addToJournal(hard, entries, unlockAndReport) == nil {
			return true
		}
	}
	l.writing.unlock()
	return false
}

// Sync starts writing what has been queued, and does not wait for the result.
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

// AfterSync registers a function that runs after each journal batch, once all of the batch's Queue callbacks
// have run.
func (s *Store) AfterSync(after func()) { s.afterBatch.Store(&after) }
