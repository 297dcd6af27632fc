package tlog

import (
	"slices"

	"github.com/tlogfs/tlogfs/tlog/disk"
)

// vouch checks the files of a data directory against each other, and changes none of them.
func (s *Store) vouch() error {
	names, err := s.fs.List()
	if err != nil {
		return err
	}
	version, err := s.fs.Get(rowKey(versionKey))
	if err != nil {
		return asLoss(err)
	}
	if version == nil && slices.ContainsFunc(names, isSegmentName) {
		return lostTable("%s is missing or empty", disk.TableFile)
	}
	return s.notedLoss()
}
