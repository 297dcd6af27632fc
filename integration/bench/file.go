package main

import (
	"bufio"
	"errors"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

var plainFile = entrant{"file", func(s *stage) (system, error) {
	s.describe("file", "a file on the same disk; `write` then `fdatasync`, with `O_APPEND` and a descriptor and thread for each writer")
	return directory{path: s.group.Dir, sync: callSync}, nil
}}

// A syncMode is how a writer asks for each write to be durable.
type syncMode int

const (
	noSync     syncMode = iota
	callSync            // fdatasync follows each write.
	openSynced          // The file is opened with O_DSYNC.
)

// A directory keeps logs as plain files.
type directory struct {
	path string
	sync syncMode
}

func (d directory) create(name string) (log, error) {
	f := file{path: filepath.Join(d.path, name), sync: d.sync}
	return f, f.create()
}

// A file is a log behind a path, on a mount or not.
type file struct {
	path string
	sync syncMode
}

func (f file) filePath() string { return f.path }
func (f file) remove() error    { return os.Remove(f.path) }

func (f file) create() error {
	w, err := openDescriptor(f.path, unix.O_CREAT|unix.O_EXCL)
	if err != nil {
		return err
	}
	return w.Close()
}

func (f file) openWriter(load) (writer, error) {
	flags := unix.O_APPEND
	if f.sync == openSynced {
		flags |= unix.O_DSYNC
	}
	w, err := openDescriptor(f.path, flags)
	w.sync = f.sync == callSync
	return w, err
}

func (f file) read(size int, visit func([]byte) error) error {
	opened, err := os.Open(f.path)
	if err != nil {
		return err
	}
	defer opened.Close()
	reader := bufio.NewReaderSize(opened, mib)
	record := make([]byte, size)
	for {
		if _, err := io.ReadFull(reader, record); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := visit(record); err != nil {
			return err
		}
	}
}

// A descriptor makes bare system calls: os.File would add a poller, and hide
// short and interrupted writes.
type descriptor struct {
	fd   int
	sync bool
}

func openDescriptor(path string, flags int) (descriptor, error) {
	fd, err := unix.Open(path, flags|unix.O_WRONLY|unix.O_CLOEXEC, 0o644)
	if err != nil {
		return descriptor{}, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return descriptor{fd: fd}, nil
}

func (d descriptor) append(record []byte) error {
	written, err := unix.Write(d.fd, record)
	switch {
	case err != nil:
		return os.NewSyscallError("write", err)
	case written != len(record):
		return io.ErrShortWrite
	case d.sync:
		return os.NewSyscallError("fdatasync", unix.Fdatasync(d.fd))
	}
	return nil
}

func (d descriptor) Close() error { return os.NewSyscallError("close", unix.Close(d.fd)) }
