package mount

import (
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

// A child process closes its copies of its parent's descriptors and ignores the results.
// An error that such a close reports must therefore be reported again.
func TestClosingACopyOfADescriptorDoesNotHideAPipelinedFailure(t *testing.T) {
	t.Parallel()
	node := start(t, 1).Nodes[0]
	cluster.SetAttrs(t, node.Mount, "ack=pipelined")
	file := open(t, node.Path("log"), appending)
	for i, report := range []func() error{file.Sync, func() error { return write(file, "after a gap") }} {
		cluster.Must(t, os.Chmod(node.Path("log"), 0o444))
		cluster.Must(t, write(file, "to a closed log"))
		copied, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
		cluster.Must(t, err)
		gives(t, unix.Close(copied), syscall.EPERM)
		gives(t, report(), syscall.EPERM)
		cluster.SetAttrs(t, node.Path("log"), fmt.Sprintf("rotate=log.%d", i))
	}
	cluster.Must(t, errors.Join(write(file, "text"), file.Close()))
	equal(t, read(t, node.Path("log")), "text")
}

// The kernel raises IN_MODIFY when write returns. A buffered record is not readable by then,
// so the daemon must raise a second event when the record commits.
func TestWatchersGetAnEventWhenABufferedRecordCommits(t *testing.T) {
	t.Parallel()
	for _, setting := range []string{"ack=pipelined", "framing=lines"} {
		t.Run(setting, func(t *testing.T) {
			t.Parallel()
			c := start(t, 3)
			node := c.Nodes[0]
			cluster.SetAttrs(t, node.Mount, setting)
			file := open(t, node.Path("log"), appending)
			cluster.Must(t, write(file, "first\n"))
			cluster.Must(t, file.Close())
			// The restart ensures that no event for the first record is still pending.
			cluster.Must(t, daemonOf(node).Restart())
			file = open(t, node.Path("log"), appending)
			events := watch(t, node.Path("log"), unix.IN_MODIFY)
			pause(t, c.Others(node))
			cluster.Must(t, write(file, "second"))
			events.await(t, unix.IN_MODIFY, "")
			resume(t, c.Others(node))
			cluster.Must(t, file.Sync())
			events.await(t, unix.IN_MODIFY, "")
		})
	}
}

func TestKillingAWriterWhoseLineIsInFlightRepeatsNoneOfIt(t *testing.T) {
	t.Parallel()
	c := start(t, 3)
	cluster.SetAttrs(t, c.Nodes[0].Mount, "framing=lines")
	cluster.Must(t, echo(c.Nodes[0].Path("log"), "first\n"))
	leader, err := c.Leader(c.Nodes[0].Path("log"))
	cluster.Must(t, err)
	node := c.Others(leader)[0]
	others := c.Others(node)

	writer := c.Group().Command("dd", "of="+node.Path("log"), "oflag=append", "conv=notrunc", "bs=100")
	input, err := writer.StdinPipe()
	cluster.Must(t, err)
	cluster.Must(t, writer.Start())
	_, err = io.WriteString(input, "half")
	cluster.Must(t, err)
	awaitProc(t, writer, "io", `wchar: 4\n`)
	pause(t, others)
	_, err = io.WriteString(input, " a line\n")
	cluster.Must(t, err)
	awaitProc(t, writer, "wchan", "request_wait_answer")
	// SIGKILL would withdraw a request that the daemon has not read.
	awaitDaemon(t, node)
	cluster.Must(t, writer.Process.Kill())
	// An empty command line shows that the write has returned and the process is exiting.
	awaitProc(t, writer, "cmdline", "^$")
	resume(t, others)
	cluster.WantText(t, writer.Wait(), "killed")

	cluster.Must(t, echo(node.Path("log"), "last\n"))
	if text := read(t, node.Path("log")); text != "first\nhalf a line\nlast\n" {
		equal(t, text, "first\nlast\n")
	}
}
