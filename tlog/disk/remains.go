package disk

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// filesOnly is a data directory whose table is not open.
type filesOnly struct{ *osFS }

func (filesOnly) Check() error { return nil }

// OpenFiles is OpenDir without the table, for a caller that supplies another.
func OpenFiles(path string) (FS, error) {
	f := &osFS{}
	if err := f.openFiles(path); err != nil {
		return nil, errors.Join(fmt.Errorf("data directory %s: %w", path, err), f.Close())
	}
	return filesOnly{f}, nil
}

// ReadTable returns the rows of a data directory's table without changing it, and none if it is missing or empty.
// With ErrBadTable it returns those before the damage.
func ReadTable(path string) (rows []Row, err error) {
	name := filepath.Join(path, TableFile)
	if info, err := os.Stat(name); errors.Is(err, os.ErrNotExist) || err == nil && info.Size() == 0 {
		return nil, nil
	}
	table, err := openTable(name, true)
	if err != nil {
		return nil, fmt.Errorf("data directory %s: %w", path, err)
	}
	err = table.Scan(nil, func(key, value []byte) error {
		rows = append(rows, Row{Key: bytes.Clone(key), Value: bytes.Clone(value)})
		return nil
	})
	return rows, errors.Join(err, table.close())
}

// ReplaceTable gives a data directory a new table, atomically and durably.
func ReplaceTable(path string, rows []Row) error {
	fresh := filepath.Join(path, TableFile+".new")
	if err := os.Remove(fresh); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	table, err := openTable(fresh, false)
	if err != nil {
		return err
	}
	if err := errors.Join(table.Commit(rows), table.close()); err != nil {
		return err
	}
	if err := os.Rename(fresh, filepath.Join(path, TableFile)); err != nil {
		return err
	}
	return SyncDirs(path)
}
