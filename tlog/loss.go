package tlog

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/tlogfs/tlogfs/tlog/disk"
)

// LossError reports a data directory that may lack something that it has acknowledged.
type LossError struct {
	Reason string
	// Table says that the table is missing, damaged, out of date or another store's. The store cannot be opened
	// until the table has been rebuilt.
	Table bool
	// Noted says that the store has a note of a loss, so that putting files back does not make it open again.
	Noted bool
	// inSegments says that the loss is confined to segments that show it.
	inSegments bool
}

func (e *LossError) Error() string { return e.Reason }

func lostRecords(format string, args ...any) *LossError {
	return &LossError{Reason: fmt.Sprintf(format, args...)}
}

func lostTable(format string, args ...any) *LossError {
	return &LossError{Reason: fmt.Sprintf(format, args...), Table: true}
}

// asLoss turns the disk's report of a loss into a LossError, and returns any other error as it is.
func asLoss(err error) error {
	switch {
	case errors.Is(err, disk.ErrBadTable):
		return lostTable("%s", firstLine(err))
	case errors.Is(err, disk.ErrDisplaced):
		return lostRecords("%s", firstLine(err))
	}
	return err
}

// explainRefusal is asLoss for an error of Open. The note may be there though another loss was found first.
func (s *Store) explainRefusal(err error) error {
	err = asLoss(err)
	if loss, lost := errors.AsType[*LossError](err); lost {
		_, missing := s.fs.Stat(noteName)
		loss.Noted = missing == nil
	}
	return err
}

func firstLine(err error) string {
	line, _, _ := strings.Cut(err.Error(), "\n")
	return line
}

// The note keeps a loss known when the files themselves do not show it. It is three lines, padded with zeros:
// the heading, "table", "segments" or "records", and the reason.
const (
	noteName    = "loss"
	noteMagic   = "tlogfs loss "
	noteHeading = noteMagic + "1"
)

func (s *Store) noteLoss(loss *LossError) error {
	kind := "records"
	if loss.Table {
		kind = "table"
	} else if loss.inSegments {
		kind = "segments"
	}
	block := disk.Aligned(disk.BlockBytes)
	copy(block, noteHeading+"\n"+kind+"\n"+loss.Reason+"\n")
	err := s.retryWhileFull(func() error {
		file, err := s.fs.Open(noteName, disk.Write)
		if err != nil {
			return err
		}
		_, err = file.WriteAt(block, 0)
		return errors.Join(err, file.Sync(), file.Close())
	})
	if err != nil {
		return err
	}
	return s.fs.SyncDir()
}

// notedLoss returns the LossError in the note, if there is a note.
func (s *Store) notedLoss() (*LossError, error) {
	block, err := s.firstBlock(noteName)
	if block == nil {
		return nil, err
	}
	lines := strings.SplitN(strings.TrimRight(string(block), "\x00\n"), "\n", 3)
	switch {
	case lines[0] == noteHeading && len(lines) == 3:
		return &LossError{Reason: lines[2], Table: lines[1] == "table", inSegments: lines[1] == "segments"}, nil
	case lines[0] != noteHeading && strings.HasPrefix(lines[0], noteMagic):
		return nil, fmt.Errorf("%w: %s begins with %.40q", ErrVersion, filePath(noteName), lines[0])
	}
	return lostRecords("the node was noting a loss in %s when it stopped", filePath(noteName)), nil
}

// firstBlock returns the first block of a file, or nil if the file is missing.
func (s *Store) firstBlock(name string) ([]byte, error) {
	var file disk.File
	err := s.retryWhileShort(func() (err error) {
		file, err = s.fs.Open(name, disk.Read)
		return err
	})
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	block := make([]byte, disk.BlockBytes)
	if err := errors.Join(readAt(file, block, 0, true), file.Close()); err != nil {
		return nil, err
	}
	return block, nil
}

// filePath is a file's name within the data directory.
func filePath(name string) string { return disk.FilesDir + "/" + name }

// Distrust durably notes that the store may lack something that it has acknowledged, and stops it. From then on
// Open returns a LossError with this reason. Distrust returns the error that the store has stopped with.
func (s *Store) Distrust(reason string) error { return s.stopForLoss(lostRecords("%s", reason)) }

func (s *Store) stopForLoss(loss *LossError) error {
	// The node must stop even if the note cannot be written, as when the directory is gone or the disk is full.
	s.StopWaitingForRoom()
	// If the directory has been replaced, the one that has its name now may be another store's.
	if stamp, _ := s.readLabel(stampName); stamp == nil || stamp.salt == s.salt {
		_ = s.noteLoss(loss)
	}
	noted := *loss // Other goroutines may have been given the same error.
	noted.Noted = true
	s.stop(&noted)
	return s.err
}

// AcceptLoss lets the store be opened as usual again. The caller has dealt with the loss, and writes nothing
// meanwhile. The records of a lost segment keep their numbers, and reading them gives a DamageError.
func (s *Store) AcceptLoss() error {
	if err := forEach(s.Logs(), (*Log).Flush); err != nil {
		return err
	}
	if err := s.fillGaps(); err != nil {
		return err
	}
	if err := s.files.remove(noteName); err != nil {
		return err
	}
	return s.fs.SyncDir()
}
