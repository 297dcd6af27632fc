package mount

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

// eachKindOfMount runs a test on a member's mount and on a client mount. args are for the nodes.
func eachKindOfMount(t *testing.T, args []string, test func(t *testing.T, c *cluster.Cluster, host *cluster.Node)) {
	t.Run("member", func(t *testing.T) {
		c := start(t, 3, args...)
		test(t, c, daemonOf(c.Nodes[0]))
	})
	t.Run("client", func(t *testing.T) {
		cluster.Need(t, "fuse")
		c := cluster.ForTest(t, cluster.Config{Nodes: 3, Args: args, Clients: 1})
		test(t, c, c.Clients[0])
	})
}

func crashAndRestart(t *testing.T, host *cluster.Node) {
	t.Helper()
	host.Kill()
	cluster.Must(t, host.Start())
}

// holdersOf returns the live processes that hold a mount.
func holdersOf(t *testing.T, host *cluster.Node) (pids []int) {
	t.Helper()
	all, err := procfs.AllProcs()
	cluster.Must(t, err)
	for _, p := range all {
		if args, _ := p.CmdLine(); len(args) == 3 && slices.Equal(args[1:], []string{"hold", host.Mount}) {
			pids = append(pids, p.PID)
		}
	}
	return pids
}

func awaitHolders(t *testing.T, host *cluster.Node, met func(pids []int) bool) {
	t.Helper()
	cluster.Eventually(t, func() error {
		if pids := holdersOf(t, host); !met(pids) {
			return fmt.Errorf("the holders are %v", pids)
		}
		return nil
	})
}

func noHolder(pids []int) bool { return len(pids) == 0 }

func identityOf(t *testing.T, info os.FileInfo, err error) [2]uint64 {
	t.Helper()
	cluster.Must(t, err)
	stat := info.Sys().(*syscall.Stat_t)
	return [2]uint64{stat.Dev, stat.Ino}
}

func readSome(t *testing.T, file *os.File, bytes int) string {
	t.Helper()
	data := make([]byte, bytes)
	_, err := io.ReadFull(file, data)
	cluster.Must(t, err)
	return string(data)
}

func TestAllThatIsOpenCarriesOn(t *testing.T) {
	t.Parallel()
	eachKindOfMount(t, nil, func(t *testing.T, c *cluster.Cluster, host *cluster.Node) {
		peer := c.Nodes[1]
		cluster.Must(t, os.Mkdir(host.Path("dir"), 0o755))
		const names = 300
		for i := range names {
			cluster.Must(t, os.Symlink("x", host.Path("dir", fmt.Sprint(strings.Repeat("n", 200), i))))
		}
		dir := open(t, host.Path("dir"), os.O_RDONLY)
		listed, err := dir.Readdirnames(1)
		cluster.Must(t, err)
		cluster.Must(t, os.Remove(host.Path("dir", listed[0])))

		text := fill(t, host.Path("log"), 0, 20, 10)
		fill(t, host.Path("doomed"), 0, 20, 10)
		json := read(t, host.Path("log@json"))
		plain, view, deleted := open(t, host.Path("log"), os.O_RDONLY), open(t, host.Path("log@json"), os.O_RDONLY), open(t, host.Path("doomed"), os.O_RDONLY)
		open(t, peer.Path("doomed"), os.O_RDONLY) // This keeps the log however long the restart takes.
		readSome(t, plain, 15)
		readSome(t, view, 150)
		cluster.Must(t, os.Remove(host.Path("doomed")))
		info, err := plain.Stat()
		identity := identityOf(t, info, err)

		cluster.Must(t, echo(host.Path("lines")))
		cluster.SetAttrs(t, host.Path("lines"), "framing=lines")
		lines := open(t, host.Path("lines"), appending)
		cluster.Must(t, write(lines, "whole\nha"))
		locked := open(t, host.Path("locked"), appending)
		cluster.Must(t, syscall.Flock(int(locked.Fd()), syscall.LOCK_EX))
		rival := open(t, peer.Path("locked"), os.O_RDONLY)

		// This process has an unfinished line and so could not close a descriptor, but the child that runs the daemon can.
		crashAndRestart(t, host)

		rest, err := dir.Readdirnames(-1)
		cluster.Must(t, err)
		equal(t, len(slices.Compact(slices.Sorted(slices.Values(append(listed, rest...))))), names)
		equal(t, len(rest), names-1)
		equal(t, readRest(t, plain), text[15:])
		equal(t, readRest(t, view), json[150:])
		equal(t, readRest(t, deleted), text)
		info, err = os.Stat(host.Path("log"))
		equal(t, identityOf(t, info, err), identity)

		cluster.Must(t, write(lines, "lf\n"))
		equal(t, read(t, peer.Path("lines")), "whole\nhalf\n")
		equal(t, number(t, peer.Path("lines"), "next"), 2)
		cluster.Must(t, write(locked, "still mine\n"))
		gives(t, syscall.Flock(int(rival.Fd()), syscall.LOCK_EX|syscall.LOCK_NB), syscall.EWOULDBLOCK)
		cluster.Must(t, locked.Close())
		cluster.Must(t, syscall.Flock(int(rival.Fd()), syscall.LOCK_EX))
	})
}

func TestAReaderKeepsADeletedLogThroughRestartsOfItsOnlyNode(t *testing.T) {
	t.Parallel()
	host := start(t, 1).Nodes[0]
	text := fill(t, host.Path("log"), 0, 20, 10)
	reader := open(t, host.Path("log"), os.O_RDONLY)
	cluster.Must(t, os.Remove(host.Path("log")))
	for range 5 {
		crashAndRestart(t, host)
	}
	equal(t, readRest(t, reader), text)
}

func TestACloseThatHasALineToCommitWaitsForTheNextDaemon(t *testing.T) {
	t.Parallel()
	eachKindOfMount(t, nil, func(t *testing.T, c *cluster.Cluster, host *cluster.Node) {
		cluster.SetAttrs(t, host.Mount, "framing=lines")
		lines := open(t, host.Path("log"), appending)
		copied, err := syscall.Dup(int(lines.Fd()))
		cluster.Must(t, err)
		cluster.Must(t, write(lines, "half"))
		host.Kill()
		closed := make(chan error, 1)
		go func() { closed <- syscall.Close(copied) }()
		time.Sleep(300 * time.Millisecond)
		equal(t, len(closed), 0)
		cluster.Must(t, host.Start())
		cluster.Must(t, <-closed)
		equal(t, read(t, c.Nodes[1].Path("log")), "half")
	})
}

func TestWhatACrashLosesIsReported(t *testing.T) {
	t.Parallel()
	c := start(t, 3)
	host, peer := c.Nodes[0], c.Nodes[1]
	locked := open(t, host.Path("locked"), appending)
	cluster.Must(t, syscall.Flock(int(locked.Fd()), syscall.LOCK_EX))
	daemonOf(host).Kill()
	cluster.Must(t, syscall.Flock(int(open(t, peer.Path("locked"), os.O_RDONLY).Fd()), syscall.LOCK_EX))
	cluster.Must(t, daemonOf(host).Start())
	gives(t, write(locked, "x\n"), syscall.ENOLCK)

	cluster.SetAttrs(t, host.Mount, "ack=pipelined")
	committed, lost := open(t, host.Path("committed"), appending), open(t, host.Path("lost"), appending)
	cluster.Must(t, write(committed, "a\n"))
	cluster.Must(t, write(lost, "a\n"))
	cluster.Eventually(t, cluster.AttrIs(peer.Path("committed"), "next", "1"))
	pause(t, c.Nodes[1:])
	// The first of these is sent, and the second waits behind it in memory.
	cluster.Must(t, write(lost, strings.Repeat("b", 500_000)))
	time.Sleep(500 * time.Millisecond)
	cluster.Must(t, write(lost, "c\n"))
	host.Kill()
	resume(t, c.Nodes[1:])
	cluster.Must(t, host.Start())
	cluster.Must(t, write(committed, "b\n"))
	gives(t, write(lost, "d\n"), syscall.EIO)
	cluster.Must(t, write(lost, "e\n"))
}

func TestWithNoDaemonCallersWaitAndThenGetEIO(t *testing.T) {
	t.Parallel()
	c := start(t, 1, "--write-timeout=2s")
	host := daemonOf(c.Nodes[0])
	writer := open(t, host.Path("log"), appending)
	cluster.Must(t, host.Stop())

	victim := c.Group().Command("sh", "-c", `echo killed >>"$0"`, host.Path("log"))
	cluster.Must(t, victim.Start())
	began := time.Now()
	gives(t, write(writer, "refused\n"), syscall.EIO)
	if waited := time.Since(began); waited < 2*time.Second {
		t.Errorf("the write failed after only %v", waited)
	}
	if err := victim.Wait(); err == nil {
		t.Error("an echo succeeded with no daemon")
	}
	cluster.Must(t, host.Start())
	cluster.Must(t, write(writer, "kept\n"))
	equal(t, read(t, host.Path("log")), "kept\n")
}

func TestAWaitingCallerCanBeKilled(t *testing.T) {
	t.Parallel()
	c := start(t, 1, "--write-timeout=0")
	host := daemonOf(c.Nodes[0])
	cluster.Must(t, echo(host.Path("log"), "x\n"))
	follow := func() *exec.Cmd {
		cat := c.Group().Command("cat", host.Path("log@follow"))
		output, err := cat.StdoutPipe()
		cluster.Must(t, err)
		cluster.Must(t, cat.Start())
		_, err = output.Read(make([]byte, 2))
		cluster.Must(t, err)
		return cat
	}
	first, second := follow(), follow()
	host.Kill()
	cluster.Must(t, first.Process.Kill())
	equal(t, first.Wait().Error(), "signal: killed")
	cluster.Must(t, host.Start())
	cluster.Must(t, second.Process.Signal(syscall.SIGTERM))
	equal(t, second.Wait().Error(), "signal: terminated")
}

func TestOnlyCtrlCAndUmountEndAMount(t *testing.T) {
	t.Parallel()
	cluster.Need(t, "root")
	c := start(t, 1, "--write-timeout=0")
	host := daemonOf(c.Nodes[0])
	umount := func() { cluster.Must(t, c.Group().Command("umount", host.Mount).Run()) }
	for _, end := range []func(){
		func() { cluster.Must(t, host.Interrupt()) },
		func() { umount(); cluster.Must(t, host.Wait()) },
		func() { cluster.Must(t, host.Stop()); umount() },
		func() { host.Kill(); umount() },
	} {
		cluster.Must(t, echo(host.Path("log"), "x\n"))
		equal(t, len(holdersOf(t, host)), 1)
		end()
		awaitHolders(t, host, noHolder)
		bare, err := os.ReadDir(host.Mount)
		cluster.Must(t, err)
		equal(t, len(bare), 0)
		cluster.Must(t, host.Start())
	}

	file := open(t, host.Path("log"), appending)
	gives(t, syscall.Unmount(host.Mount, syscall.MNT_FORCE), syscall.EBUSY)
	if err := host.Wait(); err == nil || !strings.Contains(err.Error(), "aborted") {
		t.Errorf("after umount -f the daemon ended with %v", err)
	}
	gives(t, write(file, "x\n"), syscall.ENOTCONN)
	gives(t, echo(host.Path("log"), "x\n"), syscall.ENOTCONN)
	cluster.Must(t, host.Start())
	equal(t, read(t, host.Path("log")), strings.Repeat("x\n", 4))
}

func TestAHolderThatIsKilledIsReplaced(t *testing.T) {
	t.Parallel()
	host := daemonOf(start(t, 1).Nodes[0])
	writer, first := open(t, host.Path("log"), appending), holdersOf(t, host)[0]
	cluster.Must(t, syscall.Kill(first, syscall.SIGKILL))
	awaitHolders(t, host, func(pids []int) bool { return len(pids) == 1 && pids[0] != first })
	cluster.Must(t, host.WaitOutput("another process holds the mount now"))
	crashAndRestart(t, host)
	cluster.Must(t, write(writer, "x\n"))
}

func TestAMountIsTakenOverOnlyOnItsOwnTerms(t *testing.T) {
	t.Parallel()
	cluster.Need(t, "root")
	skipOnClients(t, "there is no data directory")
	host := start(t, 1).Nodes[0]
	writer := open(t, host.Path("log"), appending)
	cluster.Must(t, host.Stop())
	refused := func(cause string) {
		t.Helper()
		if err := host.Start(); err == nil || !strings.Contains(err.Error(), cause) {
			t.Fatalf("got %v, want a refusal with %q", err, cause)
		}
	}
	data, args := host.Data, host.Args
	host.Data += "-other"
	refused("served by the node with the data directory " + data)
	host.Data, host.Args = data, append(slices.Clone(args), "--allow-other")
	refused("--allow-other cannot change")
	host.Args = args
	cluster.Must(t, os.Rename(data, data+"-aside"))
	refused("in use by another cluster")
	cluster.Must(t, os.RemoveAll(data))
	cluster.Must(t, os.Rename(data+"-aside", data))
	cluster.Must(t, host.Start())
	cluster.Must(t, write(writer, "x\n"))
}
