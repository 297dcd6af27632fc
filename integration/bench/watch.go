package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// segmentSuffix ends the name of a file that holds a segment's records.
const segmentSuffix = ".tlog"

// A segmentWatch sees, from outside a node, which segment files it opens or reads.
type segmentWatch struct {
	inotify int
	// segments is how many there were at the start.
	segments int
}

func watchSegments(dataDir string) (*segmentWatch, error) {
	inotify, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("inotify: %w", err)
	}
	w := &segmentWatch{inotify: inotify}
	dirs := map[string]bool{}
	err = filepath.WalkDir(dataDir, func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, segmentSuffix) {
			w.segments++
			dirs[filepath.Dir(path)] = true
		}
		return err
	})
	if err == nil && w.segments == 0 {
		err = fmt.Errorf("%s holds no *%s file", dataDir, segmentSuffix)
	}
	for dir := range dirs {
		_, watchErr := unix.InotifyAddWatch(inotify, dir, unix.IN_OPEN|unix.IN_ACCESS)
		err = errors.Join(err, watchErr)
	}
	if err != nil {
		w.Close()
		return nil, err
	}
	return w, nil
}

func (w *segmentWatch) Close() error { return unix.Close(w.inotify) }

// touched counts the segments opened or read since it was last called. The
// kernel queues only so many events, so a count in the thousands is too low.
func (w *segmentWatch) touched() (int, error) {
	seen := map[string]bool{}
	buffer := make([]byte, 64*kib)
	for {
		size, err := unix.Read(w.inotify, buffer)
		if errors.Is(err, unix.EAGAIN) {
			return len(seen), nil
		}
		if err != nil {
			return 0, err
		}
		for events := buffer[:size]; len(events) > 0; {
			// An event is its watch, mask, cookie and name's length, then the padded name.
			end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(events[12:])
			if name := unix.ByteSliceToString(events[unix.SizeofInotifyEvent:end]); strings.HasSuffix(name, segmentSuffix) {
				seen[string(events[:4])+name] = true
			}
			events = events[end:]
		}
	}
}
