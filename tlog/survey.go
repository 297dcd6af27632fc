package tlog

import (
	"errors"
	"fmt"
	"slices"

	"github.com/tlogfs/tlogfs/tlog/disk"
)

// splitSegmentName is the inverse of segmentName.
func splitSegmentName(name string) (log ID, firstIndex uint64, ok bool) {
	_, err := fmt.Sscanf(name, "%x-%x.tlog", &log, &firstIndex)
	return log, firstIndex, err == nil && name == segmentName(log, firstIndex)
}

// Survey visits what can be read of each log's newest segment that has a checkpoint, on a disk whose store
// cannot be opened. It reads no table and changes nothing. An entry is valid only during the call.
func Survey(fs disk.FS, visit func(ID, *Entry)) error {
	names, err := fs.List()
	if err != nil {
		return err
	}
	slices.Sort(names)
	seen := map[ID]bool{}
	for _, name := range slices.Backward(names) {
		log, index, ok := splitSegmentName(name)
		if !ok || seen[log] {
			continue
		}
		data, err := readWhole(fs, name)
		if err != nil {
			return err
		}
		for s := (scanner{log: log, at: Point{Index: index}, data: data}); s.next(nil) == nil; {
			seen[log] = true
			visit(log, &s.entry)
		}
	}
	return nil
}

func readWhole(fs disk.FS, name string) ([]byte, error) {
	file, err := fs.Open(name, disk.Read)
	if err != nil {
		return nil, err
	}
	size, err := file.Size()
	data := make([]byte, size)
	return data, errors.Join(err, readAt(file, data, 0, false), file.Close())
}
