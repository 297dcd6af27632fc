package mount

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

// longTimeout makes a request without a quorum outlast any wait of a test.
const longTimeout = "--write-timeout=10m"

// diesAtOnce kills a process and requires it to be gone well before a request could time out.
func diesAtOnce(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	const limit = 10 * time.Second
	cluster.Must(t, cmd.Process.Kill())
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	select {
	case err := <-exited:
		cluster.WantText(t, err, "killed")
	case <-time.After(limit):
		t.Fatalf("the process still exists %v after SIGKILL: %.40s", limit, read(t, fmt.Sprintf("/proc/%d/stat", cmd.Process.Pid)))
	}
}

// awaitDaemon returns once the daemon has read the requests that are queued for it.
// The daemon reads requests in order, and statfs needs no quorum.
func awaitDaemon(t *testing.T, node *cluster.Node) {
	t.Helper()
	cluster.Must(t, syscall.Statfs(node.Mount, &syscall.Statfs_t{}))
}

func TestAStoppedAndContinuedFollowerReadsOn(t *testing.T) {
	t.Parallel()
	c := start(t, 1)
	node := c.Nodes[0]
	log := node.Path("log")
	want := fill(t, log, 0, 1, 10)
	output := c.Dir + "/output"
	cmd := c.Group().Command("awk", "{ print }", log+"@follow")
	cmd.Stdout = open(t, output, appending)
	cmd.Stderr = cmd.Stdout
	cluster.Must(t, cmd.Start())
	defer func() { t.Logf("awk printed %q", read(t, output)) }()
	for round := 1; round <= 3; round++ {
		// Once awk has read all that was written, the next request in which it sleeps is the read at the end.
		awaitProc(t, cmd, "fdinfo/3", fmt.Sprintf(`pos:\s+%d\n`, len(want)))
		awaitProc(t, cmd, "wchan", "request_wait_answer")
		awaitDaemon(t, daemonOf(node))
		cluster.Must(t, cmd.Process.Signal(syscall.SIGSTOP))
		// The process is in state D while its interrupted request is unanswered, and in state T after that.
		awaitProc(t, cmd, "status", `State:\s+[DT]`)
		awaitDaemon(t, node)
		cluster.Must(t, cmd.Process.Signal(syscall.SIGCONT))
		want += fill(t, log, round, round+1, 10)
	}
	cluster.Must(t, os.Chmod(log, 0o444))
	awaitProc(t, cmd, "status", `State:\s+Z`)
	equal(t, read(t, output), want)
	cluster.Must(t, cmd.Wait())
}

func TestWithoutAQuorumTheHolderOfALockCanBeKilled(t *testing.T) {
	t.Parallel()
	cluster.Need(t, "python3")
	c := start(t, 3, longTimeout)
	node := c.Nodes[0]
	holder := c.Group().Command("python3", "-c", `import fcntl, signal, sys
log = open(sys.argv[1], "a")
fcntl.lockf(log, fcntl.LOCK_EX)
print("locked", flush=True)
signal.pause()`, node.Path("log"))
	holder.Stdout = open(t, c.Dir+"/holder", appending)
	cluster.Must(t, holder.Start())
	cluster.Eventually(t, cluster.Holds(c.Dir+"/holder", "locked\n"))
	pause(t, c.Others(node))
	diesAtOnce(t, holder)
	resume(t, c.Others(node))

	rival := open(t, c.Nodes[1].Path("log"), os.O_RDWR)
	cluster.Eventually(t, func() error { return fcntlLock(rival, unix.F_SETLK, unix.F_WRLCK) })
}

// The kernel reports every caller as pid 0 to a daemon that has a PID namespace of its own, as in a container.
func TestADaemonThatCannotSeeItsCallers(t *testing.T) {
	t.Parallel()
	cluster.Need(t, "root", "fuse", "unshare", "setpriv", "setfattr")
	startHidden := func(t *testing.T, nodes int) *cluster.Cluster {
		return cluster.ForTest(t, cluster.Config{Nodes: nodes, ClientsStandIn: onClients(t), Args: []string{"--allow-other", longTimeout}, Configure: func(n *cluster.Node) {
			if n.Name == "n1" {
				n.Prefix = []string{"unshare", "--pid", "--kill-child"}
			}
		}})
	}
	t.Run("concurrent writers", func(t *testing.T) {
		shell(t, startHidden(t, 1), `
			count=$(scaled 300 30) writers=()
			for writer in {1..8}; do
				for ((i = 0; i < count; i++)); do echo "$writer $i" >>log; done &
				writers+=($!)
			done
			for writer in "${writers[@]}"; do wait "$writer"; done
			is $((8 * count)) bash -c 'sort -u log | wc -l'
			is $((8 * count)) get next log`)
	})
	// A request carries no supplementary groups, so the daemon either finds them elsewhere or says why it cannot.
	t.Run("supplementary groups", func(t *testing.T) {
		shell(t, startHidden(t, 1), `
			install -g 3000 -m 660 /dev/null log
			fails EACCES eve sh -c 'echo eve >>log'
			if ! bob sh -c 'echo bob >>log'; then says namespace reason bob log; fi`)
	})
	// Any signal looks the same to the daemon, which must not fail a write for a harmless one.
	t.Run("a signal to a blocked writer", func(t *testing.T) {
		c := startHidden(t, 3)
		node := c.Nodes[0]
		writer := c.Group().Command("dd", "of="+node.Path("log"), "oflag=append", "conv=notrunc", "bs=100")
		input, err := writer.StdinPipe()
		cluster.Must(t, err)
		cluster.Must(t, writer.Start())
		_, err = io.WriteString(input, "one\n")
		cluster.Must(t, err)
		awaitProc(t, writer, "io", `wchar: 4\n`)
		pause(t, c.Others(node))
		_, err = io.WriteString(input, "two\n")
		cluster.Must(t, err)
		awaitProc(t, writer, "wchan", "request_wait_answer")
		cluster.Must(t, writer.Process.Signal(syscall.SIGUSR1)) // It makes dd print its progress.
		awaitDaemon(t, node)
		resume(t, c.Others(node))
		cluster.Must(t, errors.Join(input.Close(), writer.Wait()))
		equal(t, read(t, node.Path("log")), "one\ntwo\n")
	})
}
