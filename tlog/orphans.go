package tlog

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"log/slog"
	"slices"
	"strings"

	"github.com/tlogfs/tlogfs/tlog/disk"
)

// clearOrphans deals with the segments, and the bytes cut from them, that no row of the table names. A crash can
// leave them, because rows are removed before files.
//
//	the table says that the log was being erased                  deleted
//	it lies before its log's start, and the table is the latest   deleted, as it was being trimmed
//	anything else                                                 set aside
func (s *Store) clearOrphans(tableIsLatest bool) error {
	names, err := s.list()
	if err != nil {
		return err
	}
	s.reserved = slices.Contains(names, reserveName) && s.claimReserve() == nil
	erased := map[ID]bool{}
	var tombstones []disk.Row
	err = s.fs.Scan([]byte{erasedKey}, func(key, _ []byte) error {
		erased[ID(binary.BigEndian.Uint64(key[1:]))] = true
		tombstones = append(tombstones, disk.Row{Key: bytes.Clone(key)})
		return nil
	})
	if err != nil {
		return err
	}
	known := map[string]bool{}
	for _, l := range s.logs {
		for i := 0; len(l.points) > 0 && i <= len(l.sealed); i++ {
			known[segmentName(l.id, l.segment(i).Start.Index)] = true
		}
	}
	var unexplained []string
	for _, name := range names {
		if known[name] {
			continue
		}
		segment, _, isCut := strings.Cut(name, ".cut-at-")
		id, index, ours := splitSegmentName(segment)
		switch l := s.logs[id]; {
		case !ours:
		case isCut && l != nil:
			l.cutFiles = append(l.cutFiles, name)
		case l == nil && erased[id], l != nil && tableIsLatest && !l.blank() && index < l.segment(0).Start.Index:
			err = errors.Join(err, s.files.remove(name))
		default:
			unexplained = append(unexplained, name)
		}
	}
	if err == nil && len(tombstones) > 0 {
		err = s.fs.SyncDir()
	}
	if err != nil {
		return err
	}
	s.tombstones = tombstones
	return s.setAside("segments that belong to no log", unexplained)
}

func (s *Store) setAside(what string, names []string) error {
	if len(names) == 0 {
		return nil
	}
	for _, name := range names {
		s.files.drop(name, disk.Read, disk.Write)
	}
	var folder string
	err := s.retryWhileFull(func() (err error) {
		folder, err = s.fs.SetAside(names...)
		return err
	})
	if err == nil {
		cmp.Or(s.options.Logger, slog.Default()).Warn("set aside "+what, "folder", folder, "count", len(names), "first", names[0])
	}
	return err
}
