package tlog

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"time"

	"github.com/tlogfs/tlogfs/tlog/disk"
)

const watchInterval = time.Second

// watch stops the store if another program takes away a file that acknowledged writes go to. Writes through a
// descriptor would go on succeeding, and be gone at the next start. Idle logs cost nothing here.
func (s *Store) watch() {
	for {
		select {
		case <-s.closing:
			return
		case <-s.failed:
			return
		case <-time.After(watchInterval):
		}
		// Any other error is left to the next write, which meets it too.
		if loss, lost := errors.AsType[*LossError](asLoss(s.checkFiles())); lost {
			_ = s.stopForLoss(loss)
		}
	}
}

func (s *Store) checkFiles() error {
	if err := s.fs.Check(); err != nil {
		return err
	}
	for i, file := range s.journal.files {
		if err := s.checkNamed(journalName(i), file, s.journalRow.Bytes); err != nil {
			return err
		}
	}
	// A commit that is under way makes the same check.
	if s.committing.tryLock() {
		err := s.checkGeneration()
		s.committing.unlock()
		if err != nil {
			return err
		}
	}
	s.mu.Lock()
	logs := slices.Collect(maps.Keys(s.dirty))
	s.mu.Unlock()
	for _, l := range logs {
		// The first look takes no lock that a write needs, and so may see a segment that is being replaced.
		if l.checkLive() == nil {
			continue
		}
		l.writing.lock()
		err := l.checkLive()
		l.writing.unlock()
		if err != nil {
			return err
		}
	}
	return nil
}

// checkGeneration finds a table that has been overwritten in place. The caller holds committing.
func (s *Store) checkGeneration() error {
	var generation uint64
	if _, err := s.getRow(rowKey(generationKey), &generation); err != nil {
		return err
	}
	if generation != s.generation {
		return lostTable("%s was overwritten while the node ran", disk.TableFile)
	}
	return nil
}

// checkLive checks that the live segment's file has all that was written to it.
func (l *Log) checkLive() error {
	l.mu.Lock()
	saved := l.end.Byte - int64(len(l.unsaved))
	if l.removed || saved == 0 {
		l.mu.Unlock()
		return nil
	}
	name := l.liveName()
	l.mu.Unlock()
	return l.store.files.withOpen(name, func(file disk.File) error { return l.store.checkNamed(name, file, saved) })
}

// checkNamed checks that a name has at least some bytes, and leads to an open file, if one is given.
func (s *Store) checkNamed(name string, file disk.File, bytes int64) error {
	named, err := s.fs.Stat(name)
	opened := named
	if err == nil && file != nil {
		opened, err = file.Info()
	}
	if errors.Is(err, fs.ErrNotExist) || err == nil && (named.Size < bytes || named.Inode != opened.Inode) {
		return fmt.Errorf("%s %w", filePath(name), disk.ErrDisplaced)
	}
	return nil
}
