package mount

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

const recordLimit = 1_044_480

func TestAWriteIsARecord(t *testing.T) {
	t.Parallel()
	log := start(t, 1).Nodes[0].Path("log")
	var writers errgroup.Group
	for _, letter := range []string{"a", "b", "c", "d"} {
		unaligned := strings.Repeat(letter, recordLimit+4095)
		writers.Go(func() error { return echo(log, unaligned[4095:], unaligned[1:recordLimit+1]) })
	}
	cluster.Must(t, writers.Wait())
	equal(t, cluster.Attr(t, log, "next"), "8")
	for i := range 8 {
		record := read(t, fmt.Sprintf("%s@record=%d,before=%d", log, i, i+1))
		equal(t, strings.Count(record, record[:1]), recordLimit)
	}

	larger := strings.Repeat("0123456", recordLimit/2)
	cluster.Must(t, echo(log, larger))
	equal(t, read(t, log+"@record=8"), larger)

	// A FUSE request holds at most 256 pages, and each piece of a writev takes at least one.
	file := open(t, log+"v", appending)
	for pieces, records := range map[int]int{17: 1, 256: 1, 257: 2} {
		before := number(t, log+"v", "next")
		vector := make([][]byte, pieces)
		for i := range vector {
			vector[i] = []byte{'x'}
		}
		_, err := unix.Writev(int(file.Fd()), vector)
		cluster.Must(t, err)
		equal(t, number(t, log+"v", "next")-before, records)
	}
}

// A buffer that starts at the last byte of a page touches the most pages, whatever their size.
func TestTheLargestRecordIsOneRecordAtAnyAlignment(t *testing.T) {
	t.Parallel()
	log := start(t, 1).Nodes[0].Path("log")
	page := os.Getpagesize()
	buffer, err := unix.Mmap(-1, 0, recordLimit+page, unix.PROT_READ, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	cluster.Must(t, err)
	_, err = open(t, log, appending).Write(buffer[page-1:][:recordLimit])
	cluster.Must(t, errors.Join(err, unix.Munmap(buffer)))
	equal(t, cluster.Attr(t, log, "next"), "1")
}

// The kernel holds an inode's lock during an append, so writers that share an inode cannot share a disk sync.
func TestWritersWhoOpenTogetherGetAnInodeEach(t *testing.T) {
	t.Parallel()
	log := start(t, 3).Nodes[0].Path("log")
	cluster.Must(t, echo(log, "first\n"))
	files := make([]*os.File, scaled(32, 8))
	var openers errgroup.Group
	for i := range files {
		openers.Go(func() (err error) {
			files[i], err = os.OpenFile(log, appending, 0)
			return err
		})
	}
	cluster.Must(t, openers.Wait())
	inodes := map[string]bool{}
	for _, file := range files {
		defer file.Close()
		handle, _, err := unix.NameToHandleAt(int(file.Fd()), "", unix.AT_EMPTY_PATH)
		cluster.Must(t, err)
		inodes[string(handle.Bytes())] = true
	}
	equal(t, len(inodes), len(files))
}

func TestPipelinedWrites(t *testing.T) {
	t.Parallel()
	c := start(t, 3)
	node := c.Nodes[0]
	cluster.Must(t, cluster.SetAttr(node.Mount, "ack", "pipelined"))
	writes := scaled(500, 50)
	for name, flags := range map[string]int{"append": appending, "offsets": os.O_WRONLY | os.O_CREATE} {
		file := open(t, node.Path(name), flags)
		want := ""
		for _, wait := range []func() error{file.Sync, file.Close} {
			for i := range writes {
				cluster.Must(t, write(file, strconv.Itoa(i)))
				want += strconv.Itoa(i)
			}
			cluster.Must(t, wait())
			equal(t, read(t, c.Nodes[1].Path(name)), want)
		}
	}

	// The first call that waits for the commit reports the refusal.
	log := node.Path("append")
	synced, closed, dsync := open(t, log, appending), open(t, log, appending), open(t, log, appending|syscall.O_DSYNC)
	cluster.Must(t, os.Chmod(c.Nodes[1].Path("append"), 0o444))
	gives(t, errors.Join(write(synced, "x"), synced.Sync()), syscall.EPERM)
	gives(t, errors.Join(write(closed, "x"), closed.Close()), syscall.EPERM)
	gives(t, write(dsync, "x"), syscall.EPERM)
	equal(t, cluster.Attr(t, log, "next"), strconv.Itoa(2*writes))
}

func TestWithoutAQuorumAPipelinedWriteReturnsAndOnlyALocalViewReads(t *testing.T) {
	t.Parallel()
	skipOnClients(t, "nodes without a quorum serve no host")
	c := start(t, 3)
	node := c.Nodes[0]
	cluster.SetAttrs(t, node.Mount, "ack=pipelined")
	cluster.Must(t, errors.Join(os.Mkdir(node.Path("dir"), 0o755), echo(node.Path("dir/log"), "kept\n")))
	node.Args = []string{"--write-timeout=3s"}
	cluster.Must(t, node.Restart())
	file := open(t, node.Path("dir/log"), appending)
	cluster.Must(t, errors.Join(write(file, "too\n"), file.Sync()))
	cluster.Eventually(t, cluster.Holds(node.Path("dir/log@local"), "kept\ntoo\n"))
	for _, other := range c.Others(node) {
		other.Kill()
	}
	cluster.Must(t, write(file, "queued\n"))
	gives(t, file.Sync(), syscall.EIO)
	equal(t, read(t, node.Path("dir/log@local")), "kept\ntoo\n")
	_, err := os.ReadFile(node.Path("dir/log"))
	gives(t, err, syscall.EIO)
}

func TestLimitsAreRefused(t *testing.T) {
	t.Parallel()
	node := start(t, 1).Nodes[0]
	log := node.Path("log")
	cluster.Must(t, echo(log, "x"))
	for i := range 256 {
		cluster.Must(t, cluster.SetAttr(log, fmt.Sprintf("pointer.%064d", i), "start"))
	}
	gives(t, cluster.SetAttr(log, "pointer.more", "start"), syscall.EDQUOT)
	equal(t, strings.Count(cluster.Attr(t, log, "status"), `"held-bytes"`), 256)
	gives(t, cluster.SetAttr(log, fmt.Sprintf("pointer.%065d", 0), "start"), syscall.EINVAL)
	gives(t, cluster.SetAttr(log, "export", "file:///"+strings.Repeat("x", 1024)), syscall.EINVAL)
	for _, path := range []string{log, node.Mount} {
		cluster.Must(t, unix.Setxattr(path, "user.a", make([]byte, 32<<10-len("user.a")), 0))
		gives(t, unix.Setxattr(path, "user.b", nil, 0), syscall.E2BIG)
	}
	cluster.Must(t, os.Symlink(strings.Repeat("x", 4095), node.Path("link")))
	target, err := os.Readlink(node.Path("link"))
	cluster.Must(t, err)
	equal(t, len(target), 4095)
}

// A program asks for a value's size and then for the value, which may have grown by then.
func TestAnAttributeFitsItsMeasuredSize(t *testing.T) {
	t.Parallel()
	log := start(t, 1).Nodes[0].Path("log")
	cluster.Must(t, echo(log, strings.Split("123456789", "")...))
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	size, err := unix.Getxattr(log, "user.tlog.next", nil)
	cluster.Must(t, err)
	cluster.Must(t, echo(log, "x"))
	value := make([]byte, size)
	_, err = unix.Getxattr(log, "user.tlog.next", value)
	cluster.Must(t, err)
	equal(t, string(value), "9")
	equal(t, cluster.Attr(t, log, "next"), "10")
}

func TestAPointerCanBeMadeOnlyIfItIsNew(t *testing.T) {
	t.Parallel()
	log := start(t, 1).Nodes[0].Path("log")
	cluster.Must(t, echo(log, "a", "b"))
	set := func(value string, flags int) error {
		return unix.Setxattr(log, "user.tlog.pointer.p", []byte(value), flags)
	}
	gives(t, set("1", unix.XATTR_REPLACE), syscall.ENODATA)
	cluster.Must(t, errors.Join(set("1", unix.XATTR_CREATE), set("2", unix.XATTR_REPLACE)))
	gives(t, set("start", unix.XATTR_CREATE), syscall.EEXIST)
	equal(t, cluster.Attr(t, log, "pointer.p"), "2")
}
