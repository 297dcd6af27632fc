package tlog

import (
	"errors"
	"io/fs"

	"github.com/tlogfs/tlogfs/tlog/disk"
)

// Abandon sets aside all on a disk whose store is not open, once consent has returned nil. It does first whatever
// takes room, so that little can fail after the consent, and it waits for any resource that has run out.
// The caller must close the disk afterwards.
func Abandon(files disk.FS, options Options, consent func() error) (folder string, err error) {
	s := &Store{fs: files, options: options, files: newFileCache(files, 1)}
	s.initRoom()
	defer s.StopWaitingForRoom()
	if err := s.retryWhileShort(files.PrepareAside); err != nil {
		return "", err
	}
	// If the reserve moved with the rest, the next store could not release it.
	if err := files.Remove(reserveName); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	if err := files.SyncDir(); err != nil {
		return "", err
	}
	if err := consent(); err != nil {
		return "", err
	}
	err = s.retryWhileShort(func() (err error) {
		folder, err = files.SetAllAside()
		return err
	})
	return folder, err
}

// Abandoned returns a folder in which Abandon has left an earlier store of this disk, or "".
func (s *Store) Abandoned() (folder string, err error) { return s.fs.AllAside() }
