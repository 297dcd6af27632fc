package mount

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

var killRounds = flag.Int("kill-rounds", 5, "how often TestKillUnderWriters kills the daemon")

// TestKillUnderWriters kills the daemon under load, and restarts it while files are still open on the dead mount.
func TestKillUnderWriters(t *testing.T) {
	t.Parallel()
	const writers, logs = 16, 4
	node := start(t, 1, "--segment-size", "256KiB").Nodes[0]
	random := rand.New(rand.NewPCG(1, 2))
	line := func(writer, number int) string {
		return fmt.Sprintf("%d %d %s\n", writer, number, strings.Repeat("x", (writer*131+number*17)%200))
	}
	path := func(log int) string { return node.Path(fmt.Sprint("log", log)) }
	// next holds, for each writer, the number of its first line that is not known to be in the log.
	var next [writers]int
	var checked [logs]string
	for range *killRounds {
		var running sync.WaitGroup
		var files []*os.File
		var remaining atomic.Int64
		remaining.Store(1 + random.Int64N(600))
		enough := make(chan struct{})
		acknowledged := next
		for writer := range writers {
			files = append(files, open(t, path(writer%logs), appending))
		}
		for writer, file := range files {
			running.Go(func() {
				for write(file, line(writer, acknowledged[writer])) == nil {
					acknowledged[writer]++
					if remaining.Add(-1) == 0 {
						close(enough)
					}
				}
			})
		}
		<-enough
		node.Kill()
		running.Wait()
		cluster.Must(t, node.Start())
		for _, file := range files {
			file.Close()
		}

		for log := range logs {
			all := read(t, path(log))
			added, ok := strings.CutPrefix(all, checked[log])
			equal(t, ok, true)
			for text := range strings.Lines(added) {
				var writer int
				_, err := fmt.Sscan(text, &writer)
				cluster.Must(t, err)
				equal(t, text, line(writer, next[writer]))
				next[writer]++
			}
			checked[log] = all
		}
		for writer, found := range next {
			// The write that was in flight at the kill may have committed without being acknowledged.
			if extra := found - acknowledged[writer]; extra != 0 && extra != 1 {
				t.Fatalf("writer %d had %d lines acknowledged, and the log has %d", writer, acknowledged[writer], found)
			}
		}
	}
	t.Logf("%d rounds; lines by writer: %v", *killRounds, next)
}

func TestStoppingCommitsWhatIsBuffered(t *testing.T) {
	t.Parallel()
	node := start(t, 1).Nodes[0]
	cluster.SetAttrs(t, node.Mount, "ack=pipelined", "framing=lines")
	file := open(t, node.Path("log"), appending)
	cluster.Must(t, write(file, "whole\nhalf"))
	cluster.Must(t, node.Restart())
	// The daemon may end the unfinished line, so that no other writer's is joined to it.
	equal(t, strings.TrimSuffix(read(t, node.Path("log")), "\n"), "whole\nhalf")
}
