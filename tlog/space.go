package tlog

import (
	"errors"
	"strings"
	"syscall"
	"time"

	"github.com/tlogfs/tlogfs/tlog/backoff"
	"github.com/tlogfs/tlogfs/tlog/disk"
)

// The reserve is a file that is deleted when the disk fills. That frees enough space to flush the writes that
// the journal has acknowledged, and to close and delete logs.
const reserveName = "reserve"

const spaceInterval = 100 * time.Millisecond

func (s *Store) reserveBytes() int64 { return 3 * int64(s.options.JournalBytes) }

// Space returns the space left for records, and the size of the disk.
func (s *Store) Space() (freeBytes, totalBytes uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.measured) > spaceInterval || s.writtenBytes > s.freeBytes/2 {
		s.measureSpace()
	}
	return s.freeBytes - min(s.writtenBytes, s.freeBytes), s.totalBytes
}

// UsedBytes returns what all files on the disk take, or 0 if the disk cannot say.
func (s *Store) UsedBytes() uint64 {
	used, _ := s.fs.UsedBytes()
	return used
}

// Full reports whether records should be refused.
func (s *Store) Full() bool {
	free, _ := s.Space()
	return free == 0
}

func (s *Store) measureSpace() {
	free, total, err := s.fs.Space()
	if err != nil {
		return // keep the last figures: a disk that cannot answer will fail a write as well
	}
	margin := 2 * uint64(s.options.JournalBytes) // for what is accepted and not yet flushed
	if !s.reserved && free > uint64(s.reserveBytes())+margin {
		s.reserved = s.claimReserve() == nil
		if free, _, err = s.fs.Space(); err != nil {
			return
		}
	}
	if !s.reserved {
		free = 0
	}
	s.freeBytes = free - min(free, margin)
	s.totalBytes = total
	s.writtenBytes = 0
	s.measured = time.Now()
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

// retryWhileFull retries a write for as long as it fails with ENOSPC.
func (s *Store) retryWhileFull(write func() error) error {
	for {
		if err := s.Err(); err != nil {
			return err
		}
		// bbolt reports some errors only as text.
		if err := write(); err == nil || !strings.Contains(err.Error(), syscall.ENOSPC.Error()) {
			return err
		}
		s.mu.Lock()
		s.reserved, s.freeBytes = false, 0
		s.mu.Unlock()
		if s.fs.Remove(reserveName) == nil {
			continue
		}
		if !backoff.Sleep(s.spaceWait, spaceInterval) {
			return ErrGaveUp
		}
	}
}

// ErrGaveUp is the error of a write that was waiting for disk space when the store was told to stop. No
// acknowledged write is lost: the next Open recovers as it does after a crash.
var ErrGaveUp = errors.New("stopped while waiting for room on the disk")

// StopWaitingForRoom makes writes to a full disk fail instead of waiting. The owner calls it before Close.
func (s *Store) StopWaitingForRoom() { s.cancelSpaceWait() }
