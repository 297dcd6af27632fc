package tlog

import (
	"errors"
	"strconv"
	"sync"

	"github.com/tlogfs/tlogfs/tlog/disk"
)

var errJournalFull = errors.New("the journal is full")

// journal lets small writes of all logs share a sync. It is two files, written
// once with zeros so that a sync changes no metadata, and used in turn.
//
// Records gather in the open batch while the one before is written. One
// goroutine at a time writes batches: a caller that has nothing better to do,
// which saves waking a thread, or else the journal's own.
type journal struct {
	store     *Store
	files     [2]disk.File
	fileBytes int
	wake      chan struct{}
	stopped   chan struct{}
	// These belong to whoever set running.
	scratch []byte
	writing journalBatch

	mu      sync.Mutex
	open    journalBatch
	running bool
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
	j := &journal{store: s, fileBytes: s.options.JournalBytes, synced: flushed, flushed: flushed, wake: make(chan struct{}, 1), stopped: make(chan struct{})}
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
	file, err := j.store.fs.Open(journalName(i), disk.Write)
	if err != nil {
		return err
	}
	j.files[i] = file
	size, err := file.Size()
	for size = disk.RoundDown(size); err == nil && size < int64(j.fileBytes); size += int64(len(j.scratch)) {
		_, err = file.WriteAt(j.scratch, size)
	}
	return errors.Join(err, file.Sync())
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

// From this size a write is cheaper in its own segment than written twice through the journal.
const directBytes = 128 << 10

func (j *journal) suits(bytes int64) bool { return bytes < min(directBytes, int64(len(j.scratch)/4)) }

// add puts a record in the open batch, which stays unwritten until somebody claims the journal.
// It never waits for room, because the flush that makes room may be waiting for the caller.
func (j *journal) add(record *journalRecord, done func(batch uint64, err error)) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	b := &j.open
	if batchBytes(len(b.logs)+1, len(b.body)+record.maxBytes()) > len(j.scratch) || len(b.logs) == 0 && !j.makeRoom() {
		return errJournalFull
	}
	b.logs, b.body, b.waiting = append(b.logs, record.log), record.append(b.body), append(b.waiting, done)
	return nil
}

// await has a record added, writes the open batch unless another goroutine is going to, and returns what done is told.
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

// claim reports whether there is a batch that nobody was going to write. The caller must then call writeOne or wakeRunner.
func (j *journal) claim() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.running || len(j.open.logs) == 0 {
		return false
	}
	j.running = true
	return true
}

func (j *journal) wakeRunner() { j.wake <- struct{}{} }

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
	j.store.flushSoon()
	if j.lastIn[1-j.file] > j.flushed {
		return false
	}
	j.file, j.offset = 1-j.file, 0
	return true
}

// writeBatch writes the open batch and tells its writers. It keeps the claim, and says so, if another has begun.
func (j *journal) writeBatch() (more bool) {
	j.mu.Lock()
	file, offset, b := j.files[j.file], j.offset, &j.writing
	*b, j.open = j.open, journalBatch{j.open.number + 1, b.logs[:0], b.body[:0], b.waiting[:0]}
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

// release frees the batches up to number.
func (j *journal) release(number uint64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.flushed = number
}
