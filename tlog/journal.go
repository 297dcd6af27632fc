package tlog

import (
	"errors"
	"strconv"
	"sync"

	"github.com/tlogfs/tlogfs/tlog/disk"
	"github.com/tlogfs/tlogfs/tlog/notify"
)

var errJournalFull = errors.New("the journal is full")

// journal is the write-ahead log that lets small writes of all logs share a sync. It alternates between two
// files, which are filled with zeros beforehand so that a sync changes no metadata. Batches follow a label.
//
// Records collect in the open batch while the previous batch is being written. Only the goroutine that has
// claimed the journal writes batches. That is a caller that would otherwise wait, which saves waking a
// thread, or else the journal's own goroutine.
type journal struct {
	store     *Store
	files     [2]disk.File
	fileBytes int
	wake      notify.Signal // hands the claim to the journal's own goroutine
	stopped   chan struct{}
	// Only the goroutine that has claimed the journal uses these two fields.
	scratch []byte
	writing journalBatch

	mu      sync.Mutex
	open    journalBatch
	running bool // some goroutine has claimed the journal
	file    int
	offset  int
	lastIn  [2]uint64 // the newest batch in each file
	synced  uint64
	flushed uint64
}

type journalBatch struct {
	number  uint64
	logs    []ID
	body    []byte
	waiting []func(batch uint64, err error)
}

func journalName(file int) string { return "journal." + strconv.Itoa(file) }

// openJournal starts an empty journal whose first batch follows flushed.
func openJournal(s *Store, flushed uint64) (*journal, error) {
	j := &journal{
		store: s, fileBytes: s.options.JournalBytes, offset: disk.BlockBytes, synced: flushed, flushed: flushed,
		wake: notify.NewSignal(), stopped: make(chan struct{}),
	}
	j.scratch = disk.Aligned(j.fileBytes / 8)
	j.open.number = flushed + 1
	for i := range j.files {
		if err := j.openFile(i); err != nil {
			return nil, errors.Join(err, j.close())
		}
	}
	if err := s.fs.SyncDir(); err != nil {
		return nil, errors.Join(err, j.close())
	}
	go j.run()
	return j, nil
}

func (j *journal) openFile(i int) error {
	err := j.store.retryWhileFull(func() (err error) {
		j.files[i], err = j.store.fs.Open(journalName(i), disk.Write)
		return err
	})
	if err != nil {
		return err
	}
	if err := j.store.retryWhileFull(func() error { return j.fillFile(i) }); err != nil {
		return err
	}
	return j.files[i].Sync()
}

// fillFile gives a file its full size and its label.
func (j *journal) fillFile(i int) error {
	file := j.files[i]
	size, err := file.Size()
	size = disk.RoundDown(size)
	for ; err == nil && size < int64(j.fileBytes); size += int64(len(j.scratch)) {
		_, err = file.WriteAt(j.scratch, size)
	}
	if err == nil {
		_, err = file.WriteAt(label{j.store.salt, j.store.journalRow.Generation, uint32(i)}.encode(disk.Aligned(disk.BlockBytes)), 0)
	}
	return err
}

func (j *journal) close() (err error) {
	close(j.stopped)
	for _, file := range j.files {
		if file != nil {
			err = errors.Join(err, file.Close())
		}
	}
	return err
}

// directBytes is the size from which a write goes straight to its segment. At that size a sync of its own
// costs less than writing the data twice.
const directBytes = 128 << 10

// suits reports whether a write of this size should go through the journal.
func (j *journal) suits(bytes int64) bool { return bytes < min(directBytes, int64(len(j.scratch)/4)) }

// add puts a record in the open batch, which stays unwritten until a goroutine claims the journal. It never
// waits for space, because the flush that frees space may be waiting for the caller.
func (j *journal) add(record *journalRecord, done func(batch uint64, err error)) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	b := &j.open
	if batchBytes(len(b.logs)+1, len(b.body)+record.maxBytes()) > len(j.scratch) || len(b.logs) == 0 && !j.makeRoom() {
		return errJournalFull
	}
	b.logs = append(b.logs, record.log)
	b.body = record.append(b.body)
	b.waiting = append(b.waiting, done)
	return nil
}

// await calls add to queue a record, writes the open batch unless another goroutine has claimed the journal,
// and returns the error that is passed to done.
func (j *journal) await(add func(done func(error)) error) error {
	result := make(chan error, 1)
	if err := add(func(err error) { result <- err }); err != nil {
		return err
	}
	if j.claim() {
		j.writeOne()
	}
	return <-result
}

// claim makes the caller the journal's writer, if there is an open batch and no writer. If it returns true,
// the caller must call writeOne or wakeRunner.
func (j *journal) claim() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.running || len(j.open.logs) == 0 {
		return false
	}
	j.running = true
	return true
}

func (j *journal) wakeRunner() { j.wake.Raise() }

// writeOne writes one batch, and leaves any further batches to the journal's own goroutine.
func (j *journal) writeOne() {
	if j.writeBatch() {
		j.wakeRunner()
	}
}

func (j *journal) run() {
	for {
		select {
		case <-j.wake:
		case <-j.stopped:
			return
		}
		for j.writeBatch() {
		}
	}
}

// makeRoom ensures that the largest batch fits at the current offset.
func (j *journal) makeRoom() bool {
	if j.offset+len(j.scratch) <= j.fileBytes {
		return true
	}
	j.store.flushNow.Raise()
	if j.lastIn[1-j.file] > j.flushed {
		return false
	}
	j.file, j.offset = 1-j.file, disk.BlockBytes
	return true
}

// writeBatch writes the open batch and runs its callbacks. If more records have arrived meanwhile, it returns
// true and the caller keeps its claim on the journal.
func (j *journal) writeBatch() (more bool) {
	j.mu.Lock()
	file, offset := j.files[j.file], j.offset
	// The two batches swap places, so that their memory is reused.
	j.writing, j.open = j.open, j.writing
	b := &j.writing
	j.open = journalBatch{b.number + 1, j.open.logs[:0], j.open.body[:0], j.open.waiting[:0]}
	j.lastIn[j.file] = b.number
	j.offset += batchBytes(len(b.logs), len(b.body))
	j.mu.Unlock()

	err := j.store.writeAndSync(file, b.encode(j.scratch, j.store.salt), int64(offset))
	if err == nil {
		j.mu.Lock()
		j.synced = b.number
		j.mu.Unlock()
	}
	for _, done := range b.waiting {
		done(b.number, err)
	}
	clear(b.waiting)
	if after := j.store.afterBatch.Load(); after != nil {
		(*after)()
	}

	j.mu.Lock()
	defer j.mu.Unlock()
	j.running = len(j.open.logs) > 0
	return j.running
}

func (j *journal) lastSynced() uint64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.synced
}

// release allows the batches up to number to be overwritten.
func (j *journal) release(number uint64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.flushed = number
}
