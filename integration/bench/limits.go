package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// The limits are what this machine allows with no log service in the way.
var (
	syncLimit = contender{"limit-sync", func(s *stage) (turn, error) {
		s.describe("limit-sync", "4 KiB `O_DIRECT` writes over blocks written before, each with `fdatasync`")
		return func() (sample, error) { return writeDirect(s, 4*kib, 16*mib) }, nil
	}}
	directLimit = contender{"limit-direct", func(s *stage) (turn, error) {
		s.describe("limit-direct", "512 KiB `O_DIRECT` writes that extend one file, each with `fdatasync`")
		return func() (sample, error) {
			got, err := writeDirect(s, largeRecord, 0)
			// The rate is left out, because these writes are not the size of any row's records.
			delete(got.Values, recordRate)
			return got, err
		}, nil
	}}
	cacheLimit = entrant{"limit-cache", func(s *stage) (system, error) {
		s.describe("limit-cache", "`cat` of a plain file that is in the page cache")
		return directory{path: s.group.Dir}, nil
	}}
)

// limitTurn is short because the limits vary little.
func (s *stage) limitTurn() limit { return forDuration(s.duration / 4) }

// writeDirect cycles over a file's first prewrittenBytes or, if that is 0, extends it.
func writeDirect(s *stage, size, prewrittenBytes int) (got sample, err error) {
	path := filepath.Join(s.group.Dir, s.newName())
	if err := os.WriteFile(path, noise()[:prewrittenBytes], 0o644); err != nil {
		return got, err
	}
	defer os.Remove(path)
	f, err := os.OpenFile(path, os.O_WRONLY|unix.O_DIRECT, 0)
	if err != nil {
		return got, err
	}
	defer f.Close()
	// Direct I/O needs an aligned buffer.
	block, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return got, err
	}
	defer func() { err = errors.Join(err, unix.Munmap(block)) }()
	copy(block, noise())
	if err := f.Sync(); err != nil {
		return got, err
	}
	var latencies []time.Duration
	began := time.Now()
	for done := s.limitTurn(); !done(len(latencies)); {
		offset := len(latencies) * size
		if prewrittenBytes > 0 {
			offset %= prewrittenBytes
		}
		latency, err := timed(func() error {
			_, err := f.WriteAt(block, int64(offset))
			return errors.Join(err, unix.Fdatasync(int(f.Fd())))
		})
		if err != nil {
			return got, err
		}
		latencies = append(latencies, latency)
	}
	return outcome{size: size, written: []int{len(latencies)}, latencies: latencies, elapsed: time.Since(began)}.sample(), nil
}

const nullFSFlag = "serve-null-fs"

func fuseLimit(l load) contender {
	return contender{"limit-fuse", func(s *stage) (turn, error) {
		s.describe("limit-fuse", "a go-fuse handler in another process that discards each write; an inode for each writer")
		self, err := os.Executable()
		if err != nil {
			return nil, err
		}
		dir := filepath.Join(s.group.Dir, "null")
		if err := errors.Join(os.Mkdir(dir, 0o755), s.group.DetachAtClose(dir)); err != nil {
			return nil, err
		}
		server, err := s.group.Start("null", []string{self, "-" + nullFSFlag, dir}, nil)
		if err != nil {
			return nil, err
		}
		logs := make([]log, l.writers)
		for i := range logs {
			logs[i] = file{path: filepath.Join(dir, fmt.Sprint(i))}
		}
		return func() (sample, error) {
			result, err := l.run(logs, s.limitTurn())
			return result.sample(), err
		}, server.WaitOutput("mounted")
	}}
}
