package tlog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/tlogfs/tlogfs/tlog/backoff"
	"github.com/tlogfs/tlogfs/tlog/disk"
)

// The reserve is a file that is deleted when the disk fills. That frees enough space to flush the writes that
// the journal has acknowledged, and to close and delete logs.
const reserveName = "reserve"

const (
	spaceInterval = 100 * time.Millisecond
	// A claim of the reserve that fails takes all of a quota for a moment, so it is not made more often than this.
	claimInterval = 500 * time.Millisecond
	// A wait is logged once it has lasted this long, and the next no sooner than reportInterval later.
	reportAfter, reportInterval = 3 * spaceInterval, 10 * time.Second
	// With reservedInodes left the store is full. The last keptInodes go to no new log, because the logs
	// that exist need them for their next segments, and the node for its socket.
	reservedInodes, keptInodes = 48, 16
)

// room is what a store knows of the resources that it needs.
type room struct {
	// measuring is held across the system calls that measure the disk, and that claim or release the reserve.
	// It is taken before Store.mu, which guards the other fields and so never waits for the disk.
	measuring sync.Mutex

	reserved     bool
	reserveLacks disk.Resource // why there is no reserve
	claimFailed  time.Time
	measured     time.Time
	freeBytes    uint64
	totalBytes   uint64
	writtenBytes uint64 // since measured
	freeInodes   uint64
	// promised has the logs whose live file a flush has yet to create, each of which will take an inode.
	promised map[*Log]struct{}
	// waits has what each call that is waiting lacks.
	waits    []disk.Resource
	reported time.Time
}

func (s *Store) reserveBytes() int64 { return 3 * int64(s.options.JournalBytes) }

// Space returns the space left for records, and the size of the disk.
func (s *Store) Space() (freeBytes, totalBytes uint64) {
	s.measureIfStale()
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, full := s.shortageLocked(); full {
		return 0, s.totalBytes
	}
	return s.freeBytes - s.writtenBytes, s.totalBytes
}

// UsedBytes returns what all files on the disk take, or 0 if the disk cannot say.
func (s *Store) UsedBytes() uint64 {
	used, _ := s.fs.UsedBytes()
	return used
}

// MeasureShortage is Shortage after a look at the disk, unless the last was a moment ago.
func (s *Store) MeasureShortage() (_ disk.Resource, full bool) {
	s.measureIfStale()
	return s.Shortage()
}

// Shortage reports whether records should be refused, and for want of what. It makes no system call: it goes by
// the last measurement, and by what has been written since. The owner must call MeasureShortage regularly.
func (s *Store) Shortage() (_ disk.Resource, full bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.shortageLocked()
}

func (s *Store) shortageLocked() (_ disk.Resource, full bool) {
	switch {
	case len(s.waits) > 0:
		return s.waits[0], true
	case s.spareInodesLocked() <= reservedInodes && s.freeBytes > 0:
		return disk.Inodes, true
	case !s.reserved:
		return s.reserveLacks, true
	default:
		return disk.Space, s.writtenBytes >= s.freeBytes
	}
}

func (s *Store) spareInodesLocked() uint64 {
	return s.freeInodes - min(uint64(len(s.promised)), s.freeInodes)
}

func (s *Store) measureIfStale() {
	s.measuring.Lock()
	defer s.measuring.Unlock()
	s.mu.Lock()
	stale := time.Since(s.measured) >= spaceInterval || s.writtenBytes > s.freeBytes/2
	s.mu.Unlock()
	if stale {
		s.measure()
	}
}

// measure keeps the last figures if the disk cannot answer, because it will then fail a write as well.
func (s *Store) measure() {
	s.mu.Lock()
	// While calls are waiting, they have the reserve's room.
	mayClaim := !s.reserved && len(s.waits) == 0 && time.Since(s.claimFailed) >= claimInterval
	written, inodesBefore := s.writtenBytes, s.freeInodes
	s.mu.Unlock()
	free, total, err := s.fs.Space()
	inodes, inodesErr := s.fs.FreeInodes()
	if err != nil || inodesErr != nil {
		return
	}
	margin := 2 * uint64(s.options.JournalBytes) // for what is accepted and not yet flushed
	if mayClaim && free > uint64(s.reserveBytes())+margin && s.reclaimReserve() {
		free -= uint64(s.reserveBytes())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.freeBytes = free - min(free, margin)
	s.totalBytes = total
	s.writtenBytes -= written
	// The files that were created meanwhile may have been missed, so they are counted again.
	s.freeInodes = inodes - min(inodesBefore-s.freeInodes, inodes)
	s.measured = time.Now()
}

// reclaimReserve makes the reserve again. That is also how the store learns that it is within a quota again, which statfs does not show.
func (s *Store) reclaimReserve() (claimed bool) {
	err := s.claimReserve()
	lacks, _ := s.lacking(err)
	if err != nil {
		_ = s.fs.Remove(reserveName) // An allocation that fails keeps what it got, which is all that there was.
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reserved, s.reserveLacks = err == nil, lacks
	if err != nil {
		s.claimFailed = time.Now()
	}
	return s.reserved
}

func (s *Store) claimReserve() error {
	file, err := s.fs.Open(reserveName, disk.Write)
	if err != nil {
		return err
	}
	if err = file.Allocate(s.reserveBytes()); errors.Is(err, errors.ErrUnsupported) {
		err = nil // without fallocate, only the margin protects against a full disk
	}
	return errors.Join(err, file.Close())
}

// releaseReserve reports whether there was one.
func (s *Store) releaseReserve(lacks disk.Resource) bool {
	s.measuring.Lock()
	defer s.measuring.Unlock()
	s.mu.Lock()
	s.reserved, s.reserveLacks = false, lacks
	s.mu.Unlock()
	return s.fs.Remove(reserveName) == nil
}

// lacking is disk.Lacking, and tells inodes from blocks.
func (s *Store) lacking(err error) (_ disk.Resource, ok bool) {
	lacks, ok := disk.Lacking(err)
	if !ok || lacks != disk.Space {
		return lacks, ok
	}
	free, _, spaceErr := s.fs.Space()
	inodes, inodesErr := s.fs.FreeInodes()
	if spaceErr == nil && inodesErr == nil && inodes == 0 && free > 0 {
		return disk.Inodes, true
	}
	return disk.Space, true
}

// retryWhileFull retries a write for as long as it fails for want of a resource.
func (s *Store) retryWhileFull(write func() error) error {
	return s.retryWhileShort(func() error {
		if err := s.Err(); err != nil {
			return err
		}
		return write()
	})
}

// retryWhileShort retries a call for as long as it fails for want of a resource, and the store is full meanwhile.
// A failed sync is never retried, because disk.Lacking does not accept its error.
func (s *Store) retryWhileShort(call func() error) error {
	err := call()
	lacks, short := s.lacking(err)
	if !short || s.Err() != nil {
		return err
	}
	wait := s.beginWait(lacks)
	defer wait.end()
	for short && s.Err() == nil {
		if released := lacks.OnDisk() && s.releaseReserve(lacks); !released && !wait.pause() {
			return fmt.Errorf("%w for %v", ErrGaveUp, lacks)
		}
		err = call()
		lacks, short = s.lacking(err)
	}
	return err
}

// wait is one call's wait for a resource.
type wait struct {
	store *Store
	lacks disk.Resource
	began time.Time
}

func (s *Store) beginWait(lacks disk.Resource) wait {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waits = append(s.waits, lacks)
	return wait{s, lacks, time.Now()}
}

func (w wait) end() {
	s := w.store
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.Index(s.waits, w.lacks)
	s.waits = slices.Delete(s.waits, i, i+1)
}

// pause returns false if the store has been told to stop waiting.
func (w wait) pause() bool {
	s := w.store
	s.mu.Lock()
	report := time.Since(w.began) >= reportAfter && time.Since(s.reported) >= reportInterval
	if report {
		s.reported = time.Now()
	}
	s.mu.Unlock()
	if report {
		cmp.Or(s.options.Logger, slog.Default()).Warn(fmt.Sprintf("the storage is waiting for %v, which has to be freed", w.lacks))
	}
	return backoff.Sleep(s.spaceWait, spaceInterval)
}

// awaitInode holds back the first write of a log until there is an inode for its file. The journal would take
// the write without one, and the next flush would then hold up every log. The caller must hold no lock.
func (s *Store) awaitInode(l *Log) error {
	if s.tryPromiseInode(l) {
		return nil
	}
	wait := s.beginWait(disk.Inodes)
	defer wait.end()
	for !s.tryPromiseInode(l) {
		if l.isRemoved() || s.Err() != nil || !wait.pause() {
			return ErrClosed
		}
	}
	return nil
}

func (s *Store) tryPromiseInode(l *Log) bool {
	s.measureIfStale()
	s.mu.Lock()
	defer s.mu.Unlock()
	// A disk that has no blocks either may make its inodes from them, and is left to the reserve.
	if s.spareInodesLocked() <= keptInodes && s.freeBytes > 0 {
		return false
	}
	s.promised[l] = struct{}{}
	return true
}

// promiseInode notes that a log is about to need a new file.
func (s *Store) promiseInode(l *Log) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.promised[l] = struct{}{}
}

// endPromise notes that a log's file has been created, or will not be. The next measurement finds out which.
func (s *Store) endPromise(l *Log) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, promised := s.promised[l]; promised {
		delete(s.promised, l)
		s.freeInodes -= min(1, s.freeInodes)
	}
}

func (l *Log) isRemoved() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.removed
}

// initRoom prepares for writes that must wait, which those of recovery may.
func (s *Store) initRoom() {
	s.promised = map[*Log]struct{}{}
	s.spaceWait, s.cancelSpaceWait = context.WithCancel(cmp.Or(s.options.Patience, context.Background()))
	s.files.retry = s.retryWhileShort
}

// ErrGaveUp is the error of a call that was waiting for a resource when the store was told to stop. No
// acknowledged write is lost: the next Open recovers as it does after a crash.
var ErrGaveUp = errors.New("stopped while waiting")

// StopWaitingForRoom makes calls that lack a resource fail instead of waiting. The owner calls it before Close.
func (s *Store) StopWaitingForRoom() { s.cancelSpaceWait() }
