package mount

import (
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"testing"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

// positionedWriters are the ways in which loggers open a file without O_APPEND.
var positionedWriters = []struct {
	name string
	// before is what the log holds when it is opened. The log does not exist if this is nil.
	before []string
	flags  int
}{
	{"created", nil, os.O_WRONLY | os.O_CREATE | os.O_TRUNC},       // A shell's > and lumberjack do this.
	{"opened empty", []string{}, os.O_WRONLY | os.O_TRUNC},         // A shell's > does this after logrotate's create.
	{"moved to the end", []string{"0\n"}, os.O_RDWR | os.O_CREATE}, // Java's RandomAccessFile does this.
}

func TestAWriteThatContinuesItsHandleIsAnAppend(t *testing.T) {
	t.Parallel()
	c := start(t, 3)
	for _, ack := range []string{"durable", "pipelined"} {
		for _, writer := range positionedWriters {
			for _, rival := range c.Nodes[:2] {
				dir := ack + ", " + writer.name + ", rival on " + rival.Name
				t.Run(dir, func(t *testing.T) {
					here, there := c.Nodes[0].Path(dir, "log"), rival.Path(dir, "log")
					cluster.Must(t, os.Mkdir(c.Nodes[0].Path(dir), 0o755))
					cluster.SetAttrs(t, c.Nodes[0].Path(dir), "ack="+ack)
					if writer.before != nil {
						cluster.Must(t, echo(here, writer.before...))
					}
					before, _ := os.ReadFile(here)
					file := open(t, here, writer.flags)
					_, err := file.Seek(0, io.SeekEnd)
					cluster.Must(t, err)
					log := func(line string) {
						t.Helper()
						cluster.Must(t, errors.Join(write(file, line), file.Sync()))
					}

					log("1\n")
					cluster.Must(t, echo(there, "marker\n"))
					log("2\n")
					log("3\n")
					cluster.SetAttrs(t, there, "rotate=log.1")
					log("4\n")
					cluster.SetAttrs(t, there, "rotate=log.2")
					cluster.SetAttrs(t, there, "rotate=log.3")
					cluster.Must(t, echo(there, "marker\n"))
					log("5\n")
					cluster.Must(t, file.Close())

					equal(t, read(t, there+".1"), string(before)+"1\nmarker\n2\n3\n")
					equal(t, read(t, there+".2"), "4\n")
					equal(t, read(t, there+".3"), "")
					equal(t, read(t, there), "marker\n5\n")
				})
			}
		}
	}
}

func TestAHandleThatOpenedAnEmptyLogAppendsFromZero(t *testing.T) {
	t.Parallel()
	c := start(t, 3)
	here, there := c.Nodes[0].Path("log"), c.Nodes[1].Path("log")
	creator, opener := open(t, here, os.O_WRONLY|os.O_CREATE), open(t, here, os.O_WRONLY)
	cluster.Must(t, echo(there, "marker\n"))
	cluster.Must(t, write(creator, "creator\n"))
	cluster.Must(t, write(opener, "opener\n"))
	equal(t, read(t, there), "marker\ncreator\nopener\n")
}

func TestAWriterWithoutAppendContinuesThroughATrim(t *testing.T) {
	t.Parallel()
	log := start(t, 1, "--segment-size", "4096").Nodes[0].Path("log")
	file := open(t, log, os.O_WRONLY|os.O_CREATE)
	cluster.SetAttrs(t, log, "retain.records=1")
	for i := range 20 {
		cluster.Must(t, write(file, numbered(i, i+1, 1000)))
	}
	cluster.Eventually(t, trimmedPast(t, log, 0))
	cluster.Must(t, write(file, "last\n"))
	equal(t, read(t, log+"@record=20"), "last\n")
}

func TestOverwritesHolesAndTruncationAreRefused(t *testing.T) {
	t.Parallel()
	c := start(t, 3)
	here, there := c.Nodes[0].Path("log"), c.Nodes[1].Path("log")
	refusedAt := func(file *os.File, offsets ...int64) {
		t.Helper()
		for _, offset := range offsets {
			_, err := file.WriteAt([]byte("x"), offset)
			cluster.WantError(t, fmt.Sprint("a write at ", offset), err, syscall.EPERM)
		}
	}
	creator := open(t, here, os.O_WRONLY|os.O_CREATE)
	refusedAt(creator, 1)
	cluster.Must(t, write(creator, "1234"))
	refusedAt(creator, 0, 3, 5)

	// The first write to a log that had records must be at the end as it is now, and not as it was at open.
	late := open(t, here, os.O_WRONLY)
	cluster.Must(t, echo(there, "5678"))
	refusedAt(late, 0, 4, 7, 9)
	refusedAt(creator, 0, 3, 5, 7, 9)
	_, err := late.WriteAt([]byte("9"), 8)
	cluster.Must(t, err)
	refusedAt(late, 0, 8, 10)

	for _, size := range []int64{0, 4, 10} {
		gives(t, creator.Truncate(size), syscall.EPERM)
	}
	_, err = os.OpenFile(here, os.O_WRONLY|os.O_TRUNC, 0)
	gives(t, err, syscall.EPERM)
	equal(t, read(t, there), "123456789")

	// Closing a log is final for a handle that continues its own writes too.
	cluster.Must(t, os.Chmod(there, 0o444))
	refusedAt(creator, 4)
	equal(t, read(t, there), "123456789")
}
