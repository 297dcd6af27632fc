package mount

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

func TestAChangeOfFramingAppliesToTheRecordsThatFollow(t *testing.T) {
	t.Parallel()
	c := start(t, 3)
	here, there := c.Nodes[0].Path("log"), c.Nodes[1].Path("log")
	// The writer stays open, as a daemon's would.
	writer := open(t, here, appending)
	cluster.Must(t, write(writer, "a\nb\n"))
	cluster.SetAttrs(t, here, "framing=lines")
	cluster.Must(t, write(writer, "c\nd\n"))
	cluster.Must(t, echo(there, "e\nf\n"))
	cluster.Must(t, write(writer, "g"))
	cluster.SetAttrs(t, there, "framing=write")
	cluster.Must(t, write(writer, "h\n"))
	cluster.Must(t, writer.Close())
	next := number(t, here, "next")
	cluster.Must(t, echo(here, "i\nj\n"))

	equal(t, read(t, there), "a\nb\nc\nd\ne\nf\ngh\ni\nj\n")
	for record, want := range map[int]string{0: "a\nb\n", 1: "c\n", 2: "d\n", 3: "e\n", 4: "f\n", next: "i\nj\n"} {
		equal(t, read(t, fmt.Sprintf("%s@record=%d,before=%d", there, record, record+1)), want)
	}
}

func TestAnUnfinishedLineIsNotJoinedToAnotherWriters(t *testing.T) {
	t.Parallel()
	for name, flush := range map[string]func(*cluster.Node, *os.File) error{
		"SIGTERM": func(node *cluster.Node, _ *os.File) error { return daemonOf(node).Stop() },
		"close":   func(_ *cluster.Node, file *os.File) error { return file.Close() },
		"fsync":   func(_ *cluster.Node, file *os.File) error { return file.Sync() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := start(t, 3)
			here, there := c.Nodes[0], c.Nodes[1]
			cluster.SetAttrs(t, here.Mount, "framing=lines")
			file := open(t, here.Path("log"), appending)
			cluster.Must(t, write(file, "first\nhalf"))
			cluster.Must(t, flush(here, file))
			cluster.Must(t, echo(there.Path("log"), "other\n"))
			equal(t, strings.ReplaceAll(read(t, there.Path("log")), "\n", "|"), "first|half|other|")
		})
	}
}
