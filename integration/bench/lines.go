package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

// Logs for text tools and lookups are numbered lines: record N is N in nine digits.
const lineBytes = 10

func line(number int) string { return fmt.Sprintf("%09d\n", number) }

// appendLines appends lines 0 to count-1 in large writes.
func appendLines(path string, count int) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	buffer := make([]byte, 0, largeRecord+lineBytes)
	var digits []byte
	for number := 0; number < count && err == nil; number++ {
		// The leading 1 pads the number at a fraction of what formatting costs.
		digits = strconv.AppendInt(digits[:0], int64(1e9+number), 10)
		buffer = append(append(buffer, digits[1:]...), '\n')
		if len(buffer) >= largeRecord || number == count-1 {
			_, err = f.Write(buffer)
			buffer = buffer[:0]
		}
	}
	return errors.Join(err, f.Close())
}

// createLineLog makes a log in which each of count lines is a record.
func createLineLog(path string, count int) error {
	if err := (file{path: path}).create(); err != nil {
		return err
	}
	if err := cluster.SetAttr(path, "framing", "lines"); err != nil {
		return err
	}
	if err := appendLines(path, count); err != nil {
		return err
	}
	return cluster.AttrIs(path, "next", strconv.Itoa(count))()
}

// readStart returns the first size bytes of a file or view.
func readStart(path string, size int) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	start := make([]byte, size)
	if _, err := io.ReadFull(f, start); err != nil {
		return nil, fmt.Errorf("read %s: %w", path, err)
	}
	return start, nil
}

// commitTime returns a record's time, in the format that a view accepts.
func commitTime(path string, record int) (string, error) {
	f, err := os.Open(fmt.Sprintf("%s@record=%d,before=%d,json", path, record, record+1))
	if err != nil {
		return "", err
	}
	defer f.Close()
	var decoded struct{ Time string }
	err = json.NewDecoder(f).Decode(&decoded)
	return decoded.Time, err
}
