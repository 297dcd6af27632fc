package tlog

import (
	"errors"
	"strings"
	"syscall"
	"time"

	"github.com/tlogfs/tlogfs/tlog/disk"
)

// The reserve is a file that is given up when the disk fills, so that what the
// journal has promised can be flushed and logs can still be closed and deleted.
const reserveName = "reserve"

const spaceInterval = 100 * time.Millisecond

func (s *Store) reserveBytes() int64 { return 3 * int64(s.options.JournalBytes) }

// Space returns the room left for records, and the size of the disk.
func (s *Store) Space() (freeBytes, totalBytes uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.measured) > spaceInterval || s.writtenBytes > s.freeBytes/2 {
		s.measureSpace()
	}
	return s.freeBytes - min(s.writtenBytes, s.freeBytes), s.totalBytes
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
	s.freeBytes, s.totalBytes, s.writtenBytes, s.measured = free-min(free, margin), total, 0, time.Now()
}

func (s *Store) claimReserve() error {
	file, err := s.fs.Open(reserveName, disk.Write)
	if err != nil {
		return err
	}
	if err = file.Allocate(s.reserveBytes()); errors.Is(err, errors.ErrUnsupported) {
		err = nil // where space cannot be claimed, the margin is all there is
	}
	return errors.Join(err, file.Close())
}

// untilRoom repeats a write for as long as the disk is full.
func (s *Store) untilRoom(write func() error) error {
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
		select {
		case <-time.After(spaceInterval):
		case <-s.impatient.Done():
			return ErrGaveUp
		}
	}
}

// ErrGaveUp ends a write that was waiting for room when the store was told to stop.
// Nothing acknowledged is lost by it: the next Open recovers as after a crash.
var ErrGaveUp = errors.New("stopped while waiting for room on the disk")

// StopWaitingForRoom makes writes to a full disk fail, for an owner that is about to Close.
func (s *Store) StopWaitingForRoom() { s.losePatience() }
