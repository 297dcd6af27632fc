package tlog

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/tlogfs/tlogfs/tlog/disk"
)

const (
	// FormatVersion is the version of segments and of the journal.
	FormatVersion = 1
	// LatestVersion is the highest version of a data directory that this release opens. The directory's
	// version also covers the commands and states in its logs, which the store does not interpret.
	LatestVersion = 2
)

// ErrVersion reports stored data in a format this release does not know.
var ErrVersion = errors.New("unknown format version")

func versionError(what string, version uint32) error {
	return fmt.Errorf("%w: %s has version %d, and this release reads version %d", ErrVersion, what, version, FormatVersion)
}

func versionRow(version uint32) disk.Row {
	return disk.Row{Key: rowKey(versionKey), Value: binary.BigEndian.AppendUint32(nil, version)}
}

func parseVersion(row []byte) (uint32, error) {
	if len(row) != 4 {
		return 0, fmt.Errorf("%w: %x", ErrVersion, row)
	}
	version := binary.BigEndian.Uint32(row)
	if version < 1 || version > LatestVersion {
		return 0, fmt.Errorf("%w: the data directory has version %d, and this release reads versions 1 to %d", ErrVersion, version, LatestVersion)
	}
	return version, nil
}

// Version is the data directory's version. A new directory has version 1.
func (s *Store) Version() uint32 { return s.version.Load() }

// RaiseVersion durably raises the directory's version, after which a release that does not know
// that version refuses to open it.
func (s *Store) RaiseVersion(version uint32) error {
	if version > LatestVersion {
		return fmt.Errorf("%w: this release cannot write version %d", ErrVersion, version)
	}
	s.raising.lock()
	defer s.raising.unlock()
	if version <= s.Version() {
		return nil
	}
	if err := s.commit(nil, versionRow(version)); err != nil {
		return err
	}
	s.version.Store(version)
	return nil
}
