package tlog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tlogfs/tlogfs/tlog/disk"
	"github.com/tlogfs/tlogfs/tlog/notify"
)

// ID identifies a log. An ID is never reused.
type ID uint64

// ErrClosed reports use of a store that was closed, or of a log that was removed.
var ErrClosed = errors.New("the log store is closed")

// DefaultMaxOpenFiles is how many segment files a store keeps open, unless it is told otherwise.
const DefaultMaxOpenFiles = 128

// Options tune a Store. Zero values take the defaults.
type Options struct {
	MaxOpenFiles int // DefaultMaxOpenFiles
	JournalBytes int // of each of its two files: 16 MiB; a multiple of 32 KiB
	IndexBytes   int // between the points of a segment's index: 256 KiB
	// DespiteLoss opens a store that has a LossError, unless the loss is of its table. See Store.AcceptLoss.
	DespiteLoss bool
	// CanRepair is asked, if Open finds that only sealed segments are lost, whether to open the store and leave them
	// to the owner. It may use Store.Get. If it is nil the answer is no.
	CanRepair func(*Store) bool
	// Watch stops the store, with a LossError, soon after a file that it writes to is removed or replaced.
	Watch bool
	// OnSync is called with the duration of each write and its sync.
	OnSync func(time.Duration)
	// Logger is told what the store waits for. It is slog.Default if it is nil.
	Logger *slog.Logger
	// Patience, if set, has the effect of StopWaitingForRoom when it ends, and so can also end a wait in Open.
	Patience context.Context
}

// Store is all the logs on one disk.
//
// The first write or sync that fails stops the store for good: after a failed
// sync the kernel may have dropped the data, and a retry would report success.
type Store struct {
	fs         disk.FS
	options    Options
	salt       uint64
	loss       *LossError // what the store was opened in spite of
	gaps       []Gap
	journalRow journalRow
	files      *fileCache
	journal    *journal
	raising    chanMutex // held while the version is raised, and taken before committing
	committing chanMutex // serialises commits to the table
	version    atomic.Uint32
	afterBatch atomic.Pointer[func()]

	// committing guards the fields in this group.
	generation uint64 // how many commits the table has had
	stamp      *stamp
	tombstones []disk.Row // deletions of erasedKey rows, which wait for the next commit

	flusher  sync.WaitGroup
	flushNow notify.Signal
	closing  chan struct{} // closed to stop the flusher
	shut     atomic.Bool   // new writes are refused

	// Writes to a full disk wait for space until spaceWait is cancelled.
	spaceWait       context.Context
	cancelSpaceWait context.CancelFunc

	failOnce sync.Once
	failed   chan struct{}
	err      error // set before failed is closed

	mu    sync.Mutex
	logs  map[ID]*Log
	dirty map[*Log]struct{}
	room
}

// Open recovers the logs on a disk. The store owns fs from here on. If the disk may lack something that was
// acknowledged, Open changes nothing and returns a LossError.
func Open(fs disk.FS, options Options) (*Store, error) {
	options.MaxOpenFiles = cmp.Or(options.MaxOpenFiles, DefaultMaxOpenFiles)
	options.JournalBytes = cmp.Or(options.JournalBytes, 16<<20)
	options.IndexBytes = cmp.Or(options.IndexBytes, 256<<10)
	s := &Store{
		fs: fs, options: options, files: newFileCache(fs, options.MaxOpenFiles), raising: newChanMutex(), committing: newChanMutex(),
		flushNow: notify.NewSignal(), closing: make(chan struct{}), failed: make(chan struct{}),
		logs: map[ID]*Log{}, dirty: map[*Log]struct{}{},
	}
	s.initRoom()
	if err := s.start(); err != nil {
		s.files.closeAll()
		return nil, errors.Join(s.explainRefusal(err), s.stamp.close(), fs.Close())
	}
	s.flusher.Go(s.flushPeriodically)
	if options.Watch {
		s.flusher.Go(s.watch)
	}
	return s, nil
}

// Close waits for the writes that are under way, refuses others, and flushes every log.
func (s *Store) Close() error {
	close(s.closing)
	s.StopWaitingForRoom()
	s.flusher.Wait()
	// Open reads neither the journal nor the segments' tails after a clean shutdown, so no write may follow
	// the last flush.
	s.shut.Store(true)
	for _, l := range s.Logs() {
		l.writing.lock()
		l.writing.unlock()
	}
	err := s.flush(true)
	if errors.Is(err, ErrGaveUp) {
		err = nil
	}
	s.stop(ErrClosed)
	s.files.closeAll()
	return errors.Join(err, s.journal.close(), s.stamp.close(), s.fs.Close())
}

// Failed is closed when the store has stopped, and Err then says why.
func (s *Store) Failed() <-chan struct{} { return s.failed }

// Err is nil while the store works.
func (s *Store) Err() error {
	select {
	case <-s.failed:
		return s.err
	default:
		return nil
	}
}

// stop records why the store has stopped. Only the first call has an effect.
func (s *Store) stop(cause error) {
	s.failOnce.Do(func() {
		s.err = cause
		close(s.failed)
	})
}

// failIf stops the store if err is not nil, and then returns the error that first stopped it.
func (s *Store) failIf(err error) error {
	if err == nil {
		return nil
	}
	if loss, lost := errors.AsType[*LossError](asLoss(err)); lost {
		return s.stopForLoss(loss)
	}
	if !errors.Is(err, ErrGaveUp) {
		err = fmt.Errorf("the disk failed: %w", err)
	}
	s.stop(err)
	return s.err
}

// durably runs a change to the disk. It waits for any resource that has run out, and stops the store on any
// other error.
func (s *Store) durably(change func() error) error { return s.failIf(s.retryWhileFull(change)) }

func (s *Store) writeAndSync(file disk.File, blocks []byte, offset int64) error {
	began := time.Now()
	err := s.durably(func() error {
		_, err := file.WriteAt(blocks, offset)
		return err
	})
	if err == nil {
		err = s.failIf(file.Sync())
	}
	if s.options.OnSync != nil {
		s.options.OnSync(time.Since(began))
	}
	return err
}

// Log returns a log, or nil if the store does not hold it.
func (s *Store) Log(id ID) *Log {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.logs[id]
}

// Logs returns every log, in order of id.
func (s *Store) Logs() []*Log {
	s.mu.Lock()
	logs := slices.Collect(maps.Values(s.logs))
	s.mu.Unlock()
	slices.SortFunc(logs, func(a, b *Log) int { return cmp.Compare(a.id, b.id) })
	return logs
}

// Create returns the log with this id, and makes a blank one if there is none. A new log is persisted by its
// first Write. The store does not interpret the replica id.
func (s *Store) Create(id ID, replica uint64) *Log {
	var batch uint64
	if s.journal != nil {
		batch = s.journal.lastSynced() // any journal records so far belong to an earlier replica of this log
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.logs[id] == nil {
		s.logs[id] = &Log{store: s, id: id, batch: batch, writing: newChanMutex()}
	}
	s.logs[id].replica.CompareAndSwap(0, replica)
	return s.logs[id]
}

// FileCounts returns how many segment files are open, and how many times one has been opened.
func (s *Store) FileCounts() (open int, opened uint64) {
	s.files.mu.Lock()
	defer s.files.mu.Unlock()
	return s.files.open, s.files.opened
}

func (s *Store) markDirty(l *Log, bytes int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dirty[l] = struct{}{}
	s.writtenBytes += uint64(bytes)
}

func (s *Store) flushPeriodically() {
	pause := time.Second
	for {
		select {
		case <-s.closing:
			return
		case <-s.flushNow:
		case <-time.After(pause):
		}
		began := time.Now()
		if s.flush(false) != nil {
			return
		}
		// A flush costs one sync for each dirty log, so flushes are spaced to take about 1% of the time.
		pause = min(max(time.Second, 100*time.Since(began)), time.Minute)
	}
}

// flush brings the segments and the table up to date, and frees the journal.
func (s *Store) flush(clean bool) error {
	batch := s.journal.lastSynced()
	s.mu.Lock()
	logs := slices.Collect(maps.Keys(s.dirty))
	clear(s.dirty)
	s.mu.Unlock()
	if len(logs) == 0 && !clean {
		return nil
	}
	err := forEach(logs, func(l *Log) error {
		l.writing.lock()
		defer l.writing.unlock()
		defer func() { l.lastBlock = nil }() // free the cached block, as the log may now stay idle
		return l.stage()
	})
	if err == nil {
		err = s.commit(logs, newRow(rowKey(storeKey), storeRow{Salt: s.salt, Flushed: batch, Clean: clean, Journal: &s.journalRow}))
	}
	if err == nil {
		s.journal.release(batch)
	}
	return err
}

// forEach works on a few logs at once, so that the file system merges their syncs.
func forEach(logs []*Log, work func(*Log) error) error {
	var workers errgroup.Group
	workers.SetLimit(8)
	for _, l := range logs {
		workers.Go(func() error { return work(l) })
	}
	return workers.Wait()
}
