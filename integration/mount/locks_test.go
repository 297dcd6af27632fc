package mount

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"
	"testing"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

// These tests do not run in parallel, because a process that another test forks would briefly
// inherit their descriptors and keep their locks.

func fcntlLock(file *os.File, command int, kind int16) error {
	return unix.FcntlFlock(file.Fd(), command, &unix.Flock_t{Type: kind})
}

func flock(file *os.File, how int) error { return unix.Flock(int(file.Fd()), how|unix.LOCK_NB) }

func TestFcntlLocks(t *testing.T) {
	c := start(t, 3)
	here, there := c.Nodes[0].Path("log"), c.Nodes[1].Path("log")
	holder, rival := open(t, here, os.O_RDWR|os.O_CREATE), open(t, there, os.O_RDWR)
	cluster.Must(t, fcntlLock(holder, unix.F_SETLK, unix.F_WRLCK))
	gives(t, fcntlLock(rival, unix.F_SETLK, unix.F_RDLCK), syscall.EAGAIN)
	found := unix.Flock_t{Type: unix.F_RDLCK}
	cluster.Must(t, unix.FcntlFlock(rival.Fd(), unix.F_GETLK, &found))
	equal(t, found.Type, unix.F_WRLCK)
	cluster.Must(t, write(holder, "under the lock\n"))

	// Closing any descriptor releases a process's lock.
	taken := make(chan error)
	go func() { taken <- fcntlLock(rival, unix.F_OFD_SETLKW, unix.F_WRLCK) }()
	read(t, here)
	cluster.Must(t, <-taken)
	read(t, there)
	gives(t, fcntlLock(holder, unix.F_SETLK, unix.F_RDLCK), syscall.EAGAIN)

	// Locks from flock and fcntl do not exclude each other, and closing a file releases both kinds.
	cluster.Must(t, flock(holder, unix.LOCK_EX))
	cluster.Must(t, rival.Close())
	cluster.Must(t, fcntlLock(holder, unix.F_SETLK, unix.F_WRLCK))
	cluster.Must(t, holder.Close())
	cluster.Must(t, flock(open(t, there, os.O_RDONLY), unix.LOCK_EX))
}

func TestConcurrentRequestsOfOneOwnerMakeOneLock(t *testing.T) {
	log := start(t, 1).Nodes[0].Path("log")
	rival := open(t, log, os.O_RDWR|os.O_CREATE)
	for range 10 {
		for _, how := range []int{unix.LOCK_SH, unix.LOCK_EX} {
			shared := open(t, log, os.O_RDONLY)
			var threads errgroup.Group
			for range 8 {
				threads.Go(func() error { return flock(shared, how) })
			}
			cluster.Must(t, threads.Wait())
			gives(t, flock(rival, unix.LOCK_EX), syscall.EAGAIN)
			cluster.Must(t, errors.Join(flock(shared, unix.LOCK_UN), flock(rival, unix.LOCK_EX), flock(rival, unix.LOCK_UN)))
		}
	}
}

func TestALockReleasedWhileItsConversionWaitsIsNotLeaked(t *testing.T) {
	log := start(t, 1).Nodes[0].Path("log")
	owner, rival := open(t, log, os.O_RDWR|os.O_CREATE), open(t, log, os.O_RDWR)
	cluster.Must(t, errors.Join(fcntlLock(owner, unix.F_OFD_SETLK, unix.F_RDLCK), fcntlLock(rival, unix.F_OFD_SETLK, unix.F_RDLCK)))
	thread := make(chan int)
	converted := make(chan error)
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		thread <- unix.Gettid()
		converted <- fcntlLock(owner, unix.F_OFD_SETLKW, unix.F_WRLCK)
	}()
	cluster.Eventually(t, cluster.Holds(fmt.Sprintf("/proc/self/task/%d/wchan", <-thread), "request_wait_answer"))
	cluster.Must(t, fcntlLock(owner, unix.F_OFD_SETLK, unix.F_UNLCK))
	cluster.Must(t, fcntlLock(rival, unix.F_OFD_SETLK, unix.F_UNLCK))
	cluster.Must(t, <-converted)
	gives(t, fcntlLock(rival, unix.F_OFD_SETLK, unix.F_RDLCK), syscall.EAGAIN)
	cluster.Must(t, errors.Join(fcntlLock(owner, unix.F_OFD_SETLK, unix.F_UNLCK), fcntlLock(rival, unix.F_OFD_SETLK, unix.F_WRLCK)))
}
