package holder

import (
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// goIsolated runs work on a thread that may make system calls on a mount whose device this process has open. Of the
// process's descriptors it can use only keep. It returns the thread's id, by which its requests can be told from those of other callers.
func goIsolated(keep int, work func()) (thread uint32, err error) {
	ready := make(chan struct{})
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// /proc/self shows the main thread's descriptors, and Go cannot end that thread. Holding it sends the work to another.
			defer runtime.UnlockOSThread()
			defer close(ready)
			thread, err = goIsolated(keep, work)
			return
		}
		failure := isolateThread(keep)
		thread, err = uint32(unix.Gettid()), failure
		close(ready)
		if failure == nil {
			work()
		}
	}()
	<-ready
	return thread, err
}

// isolateThread gives this thread, which must end with its goroutine, a descriptor table of its
// own, holding only keep and what the Go runtime needs. A thread that waits for its own
// mount cannot be killed, and if it shared the FUSE descriptor it would keep
// that open after kill -9, and so wait for ever.
func isolateThread(keep int) error {
	if err := unix.Unshare(unix.CLONE_FILES); err != nil {
		return err
	}
	const dir = "/proc/thread-self/fd"
	// The os package would offer the descriptor to the runtime's poller, which knows the shared table only.
	listing, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer unix.Close(listing)
	var names []string
	for buffer := make([]byte, 4096); ; {
		n, err := unix.ReadDirent(listing, buffer)
		if err != nil {
			return err
		}
		if n == 0 {
			break
		}
		_, _, names = unix.ParseDirent(buffer[:n], -1, names)
	}
	for _, name := range names {
		target, _ := os.Readlink(filepath.Join(dir, name))
		if fd, _ := strconv.Atoi(name); fd > 2 && fd != listing && fd != keep && !strings.HasPrefix(target, "anon_inode:[event") {
			_ = unix.Close(fd)
		}
	}
	return nil
}
