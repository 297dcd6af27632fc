package mount

import (
	"bufio"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

var killRounds = flag.Int("kill-rounds", 9, "how often TestRestartsUnderLoad restarts each kind of daemon")

// load is writers and followers on one mount. Writer w appends the lines line(w, 0), line(w, 1) and so on to the log w%logs.
type load struct {
	t       *testing.T
	host    *cluster.Node
	running sync.WaitGroup
	stop    atomic.Bool
	written [goWriters + 1]atomic.Int64 // the last is the shell's
	// followed counts the lines that each follower has seen, all of which were in order.
	followed [logs]atomic.Int64
}

const (
	goWriters, logs = 16, 4
	shellWriter     = goWriters
)

func line(writer, number int) string {
	padding := (writer*131 + number*17) % 200
	if writer == shellWriter {
		padding = 0
	}
	return fmt.Sprintf("%d %d %s\n", writer, number, strings.Repeat("x", padding))
}

func (l *load) path(log int) string { return l.host.Path(fmt.Sprint("log", log%logs)) }

func (l *load) write(writer int, file *os.File) {
	for number := 0; !l.stop.Load(); number++ {
		if err := write(file, line(writer, number)); err != nil {
			l.t.Errorf("writer %d, line %d: %v", writer, number, err)
			return
		}
		l.written[writer].Add(1)
		time.Sleep(time.Millisecond)
	}
}

// inOrder checks each line against the next that its writer wrote.
func (l *load) inOrder(who string, lines *bufio.Reader, seen func()) (next [goWriters + 1]int) {
	for {
		text, err := lines.ReadString('\n')
		if err != nil {
			if text != "" || !errors.Is(err, io.EOF) {
				l.t.Errorf("%s: after %q: %v", who, text, err)
			}
			return next
		}
		var writer int
		if _, err := fmt.Sscan(text, &writer); err != nil || writer < 0 || writer >= len(next) || text != line(writer, next[writer]) {
			l.t.Errorf("%s: got %q after %v lines of the writers", who, text, next)
			return next
		}
		next[writer]++
		seen()
	}
}

// progress waits until every writer and follower has got further.
func (l *load) progress() {
	for _, counters := range [][]atomic.Int64{l.written[:], l.followed[:]} {
		before := make([]int64, len(counters))
		for i := range counters {
			before[i] = counters[i].Load()
		}
		cluster.Eventually(l.t, func() error {
			for i := range counters {
				if counters[i].Load() == before[i] && !l.t.Failed() {
					return fmt.Errorf("writer or follower %d of %d is stuck at line %d", i, len(counters), before[i])
				}
			}
			return nil
		})
	}
}

// TestRestartsUnderLoad restarts a mount's daemon by kill -9, by SIGTERM, and as another build. No caller may notice.
func TestRestartsUnderLoad(t *testing.T) {
	t.Parallel()
	eachKindOfMount(t, []string{"--segment-size", "256KiB"}, func(t *testing.T, c *cluster.Cluster, host *cluster.Node) {
		other, err := cluster.OtherBinary()
		cluster.Must(t, err)
		l := &load{t: t, host: host}
		defer l.stop.Store(true)
		var files []*os.File
		for writer := range goWriters {
			flags := appending
			if writer >= goWriters-logs { // One writer of each log has no O_APPEND, as after a shell's >.
				flags = os.O_WRONLY
			}
			files = append(files, open(t, l.path(writer), flags))
		}
		var following sync.WaitGroup
		for log := range logs {
			follower := open(t, l.path(log)+"@follow", os.O_RDONLY)
			following.Go(func() { l.inOrder(follower.Name(), bufio.NewReader(follower), func() { l.followed[log].Add(1) }) })
		}
		for writer, file := range files {
			l.running.Go(func() { l.write(writer, file) })
		}
		stopFile := c.Dir + "/stop"
		shell := c.Group().Command("bash", "-c", `for ((i = 0; ; i++)); do [[ -e $3 ]] && exit; echo "$1 $i " >>"$2" || exit; echo; done`,
			"bash", fmt.Sprint(shellWriter), l.path(shellWriter), stopFile)
		var complaints strings.Builder
		shell.Stderr = &complaints
		acknowledged, err := shell.StdoutPipe()
		cluster.Must(t, err)
		cluster.Must(t, shell.Start())
		l.running.Go(func() {
			for lines := bufio.NewScanner(acknowledged); lines.Scan(); {
				l.written[shellWriter].Add(1)
			}
			if err := shell.Wait(); err != nil {
				t.Errorf("echo: %v: %s", err, &complaints)
			}
		})

		random := rand.New(rand.NewPCG(1, 2))
		for round := 0; round < *killRounds && !t.Failed(); round++ {
			l.progress()
			time.Sleep(time.Duration(random.IntN(5000)) * time.Microsecond)
			if round%2 == 0 {
				host.Kill()
			} else {
				cluster.Must(t, host.Stop())
			}
			if round%3 == 2 {
				host.Binary, other = other, host.Binary
			}
			if round%5 == 4 { // This daemon dies as it takes the mount over.
				cluster.Must(t, host.Spawn())
				cluster.Must(t, host.WaitOutput("took the mount over"))
				host.Kill()
			}
			cluster.Must(t, host.Start())
		}
		l.progress()
		l.stop.Store(true)
		cluster.Must(t, os.WriteFile(stopFile, nil, 0o644))
		l.running.Wait()

		var total int64
		for log := range logs {
			cluster.Must(t, os.Chmod(l.path(log), 0o444))
		}
		following.Wait()
		for log := range logs {
			var lines int64
			found := l.inOrder(l.path(log), bufio.NewReader(strings.NewReader(read(t, l.path(log)))), func() { lines++ })
			for writer := log; writer < len(found); writer += logs {
				equal(t, int64(found[writer]), l.written[writer].Load())
			}
			equal(t, l.followed[log].Load(), lines)
			total += lines
		}
		cluster.Must(t, host.Interrupt())
		bare, err := os.ReadDir(host.Mount)
		cluster.Must(t, err)
		equal(t, len(bare), 0)
		t.Logf("%d rounds, %d lines", *killRounds, total)
	})
}

func TestStoppingCommitsWhatIsBuffered(t *testing.T) {
	t.Parallel()
	node := daemonOf(start(t, 1).Nodes[0])
	cluster.SetAttrs(t, node.Mount, "ack=pipelined", "framing=lines")
	file := open(t, node.Path("log"), appending)
	cluster.Must(t, write(file, "whole\nhalf"))
	cluster.Must(t, node.Restart())
	// The daemon may end the unfinished line, so that no other writer's is joined to it.
	equal(t, strings.TrimSuffix(read(t, node.Path("log")), "\n"), "whole\nhalf")
}
