package faults

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

const (
	anyLog       = "*"
	catalogueLog = "0000000000000000"
)

// segmentsOf lists a node's segment files in order: those of one log, or with anyLog those of every log but the catalogue.
func segmentsOf(t *testing.T, n *cluster.Node, log string) []string {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(n.Data, "logs", log+"-*.tlog"))
	cluster.Must(t, err)
	return slices.DeleteFunc(files, func(file string) bool { return log == anyLog && strings.HasPrefix(filepath.Base(file), catalogueLog) })
}

// flipBit damages the place in a node's segments that holds text, and returns a condition: that the damage has been repaired.
func flipBit(t *testing.T, n *cluster.Node, log, text string) (repaired func() error) {
	t.Helper()
	for _, path := range segmentsOf(t, n, log) {
		data, err := os.ReadFile(path)
		cluster.Must(t, err)
		at := bytes.Index(data, []byte(text))
		if at < 0 {
			continue
		}
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_SYNC, 0)
		cluster.Must(t, err)
		_, err = file.WriteAt([]byte{data[at] ^ 1}, int64(at))
		cluster.Must(t, errors.Join(err, file.Close()))
		return func() error {
			if now, err := os.ReadFile(path); err != nil || !bytes.Contains(now, []byte(text)) {
				return errors.Join(fmt.Errorf("%s has not been repaired", path), err)
			}
			return nil
		}
	}
	t.Fatalf("no segment of %s has %q", n.Name, text)
	return nil
}

// segmentsLack returns a condition: that a node has freed the segment that held text.
func segmentsLack(t *testing.T, n *cluster.Node, text string) func() error {
	return func() error {
		for _, path := range segmentsOf(t, n, anyLog) {
			// A segment that has just been deleted cannot be read, and counts as freed.
			if data, _ := os.ReadFile(path); bytes.Contains(data, []byte(text)) {
				return fmt.Errorf("%s is still there", path)
			}
		}
		return nil
	}
}

const numberedRecords = 100

func numbered(i int) string { return fmt.Sprintf("record %d %s\n", i, strings.Repeat("-", 1000)) }

func numberedRange(from, to int) (text string) {
	for i := from; i < to; i++ {
		text += numbered(i)
	}
	return text
}

// stoppedWithRecords returns a stopped cluster with two logs: "log" has numbered records in several segments,
// and "other" holds the text "other".
func stoppedWithRecords(t *testing.T, nodes int, args ...string) *cluster.Cluster {
	t.Helper()
	c := cluster.ForTest(t, cluster.Config{Nodes: nodes, Args: append(args, "--segment-size=32KiB")})
	for i := range numberedRecords {
		cluster.Must(t, cluster.AppendTo(c.Nodes[0].Path("log"), numbered(i)))
	}
	cluster.Must(t, cluster.AppendTo(c.Nodes[0].Path("other"), "other"))
	awaitCopies(t, c, c.Nodes[0], "log", nodes)
	awaitCopies(t, c, c.Nodes[0], "other", nodes)
	for _, n := range c.Nodes {
		cluster.Must(t, n.Stop())
	}
	return c
}

func TestAReadRepairsDamageUnnoticed(t *testing.T) {
	t.Parallel()
	c := stoppedWithRecords(t, 3)
	text := numberedRange(0, numberedRecords)
	// No node has a whole copy.
	var repairs []func() error
	for i, n := range c.Nodes {
		repairs = append(repairs, flipBit(t, n, anyLog, numbered(5+45*i)))
	}
	cluster.Must(t, c.Start())
	for i, n := range c.Nodes {
		cluster.Eventually(t, func() error {
			cluster.Must(t, cluster.Holds(n.Path("log"), text)())
			return repairs[i]()
		})
	}
	stopAndVerify(t, c.Nodes...)
}

func TestTheScrubRepairsWhatNobodyReads(t *testing.T) {
	t.Parallel()
	c := stoppedWithRecords(t, 3, "--scrub-interval=1s")
	cluster.Must(t, c.Start())
	flipped := flipBit(t, c.Nodes[0], anyLog, numbered(40))
	catalogue := flipBit(t, c.Nodes[2], catalogueLog, "other")
	missing := segmentsOf(t, c.Nodes[1], anyLog)[0]
	cluster.Must(t, os.Remove(missing))
	cluster.Eventually(t, flipped)
	cluster.Eventually(t, catalogue)
	// The node restarts because it may still have the file open.
	cluster.Must(t, c.Nodes[1].Restart())
	cluster.Eventually(t, func() error {
		data, err := os.ReadFile(missing)
		if err == nil && !bytes.Contains(data, []byte(numbered(30))) {
			err = errors.New("the missing segment is not whole yet")
		}
		return err
	})
	stopAndVerify(t, c.Nodes...)
}

func TestADamagedReplicaThatIsFavouredLosesNothing(t *testing.T) {
	t.Parallel()
	for _, stop := range []string{"stopped", "killed"} {
		t.Run(stop, func(t *testing.T) {
			t.Parallel()
			c := cluster.ForTest(t, cluster.Config{Nodes: 3, Args: []string{"--write-timeout=2s"}})
			damaged := c.Nodes[0]
			stale := c.Nodes[1]
			whole := c.Nodes[2]
			cluster.Must(t, cluster.AppendTo(damaged.Path("log"), "first\n"))
			awaitCopies(t, c, damaged, "log", 3)
			cluster.Must(t, stale.Stop())
			// A write this large is written directly to its segment, and bypasses the journal.
			last := strings.Repeat("the last record ", 32<<10)
			cluster.Must(t, cluster.AppendTo(damaged.Path("log"), last))
			whole.Kill()
			if stop == "killed" {
				damaged.Kill()
			} else {
				cluster.Must(t, damaged.Stop())
			}
			repaired := flipBit(t, damaged, anyLog, last)

			// These two are a majority, and neither can read the last record.
			cluster.Must(t, errors.Join(stale.Spawn(), damaged.Start(), stale.WaitReady()))
			for _, n := range []*cluster.Node{damaged, stale} {
				_, err := os.ReadFile(n.Path("log"))
				cluster.WantError(t, "reading on "+n.Name, err, syscall.EIO)
			}
			cluster.Must(t, whole.Start())
			for _, n := range c.Nodes {
				cluster.Eventually(t, cluster.Holds(n.Path("log"), "first\n"+last))
			}
			cluster.Must(t, cluster.AppendTo(damaged.Path("log"), "more\n"))
			awaitCopies(t, c, damaged, "log", 3)
			cluster.Eventually(t, repaired)
			stopAndVerify(t, c.Nodes...)
		})
	}
}

var unreadableRecords = regexp.MustCompile(`records (\d+) to (\d+) are unreadable`)

func TestAFlippedBitAfterAKillCostsOnlyItsRecord(t *testing.T) {
	t.Parallel()
	const bad, count = 3, 6
	n := cluster.ForTest(t, cluster.Config{Nodes: 1}).Nodes[0]
	// These records are too large for the journal, which would have a good copy.
	large := func(i int) string { return numbered(i) + strings.Repeat("-", 200<<10) }
	for i := range count {
		cluster.Must(t, cluster.AppendTo(n.Path("log"), large(i)))
	}
	n.Kill()
	flipBit(t, n, anyLog, numbered(bad))
	cluster.Must(t, n.Start())
	cluster.Must(t, cluster.AppendTo(n.Path("log"), "after"))
	data, err := os.ReadFile(n.Path("log"))
	cluster.WantError(t, "reading", err, syscall.EIO)
	if string(data) != large(0)+large(1)+large(2) {
		t.Errorf("got %d bytes before the error", len(data))
	}
	cluster.Must(t, cluster.Holds(n.Path("log@record=4"), large(4)+large(5)+"after")())
	cluster.Must(t, os.Remove(n.Path("log")))
}

func TestWithNoGoodCopyEIONamesTheRecords(t *testing.T) {
	t.Parallel()
	for _, nodes := range []int{1, 3} {
		t.Run(fmt.Sprint(nodes, " nodes"), func(t *testing.T) {
			t.Parallel()
			const bad = 40
			c := stoppedWithRecords(t, nodes)
			n := c.Nodes[0]
			cluster.WantText(t, n.MustCLI(t, "verify", n.Data), "checked 2 logs")
			for _, n := range c.Nodes {
				flipBit(t, n, anyLog, numbered(bad))
			}
			printed, err := n.CLI("verify", n.Data)
			cluster.WantText(t, err, "found 1 problem")
			cluster.WantText(t, printed, fmt.Sprintf(`log": records %d to`, bad))

			cluster.Must(t, c.Start())
			_, err = n.CLI("verify", n.Data)
			cluster.WantText(t, err, "in use")
			data, err := os.ReadFile(n.Path("log"))
			cluster.WantError(t, "reading", err, syscall.EIO)
			if before := numberedRange(0, bad); string(data) != before {
				t.Errorf("got %d bytes before the error, want the %d that are whole", len(data), len(before))
			}
			why := cluster.Attr(t, n.Path("log"), "error")
			match := unreadableRecords.FindStringSubmatch(why)
			if match == nil || match[1] != strconv.Itoa(bad) {
				t.Fatalf("the error attribute is %q", why)
			}
			last, _ := strconv.Atoi(match[2])
			cluster.Must(t, errors.Join(cluster.AppendTo(n.Path("log"), "more"), cluster.AppendTo(n.Path("other"), " works"), cluster.Holds(n.Path("other"), "other works")()))
			cluster.Must(t, cluster.Holds(n.Path(fmt.Sprint("log@record=", last+1)), numberedRange(last+1, numberedRecords)+"more")())
			cluster.Must(t, os.Remove(n.Path("log")))
		})
	}
}

func TestANodeWhoseCatalogueIsDamagedGetsItBack(t *testing.T) {
	t.Parallel()
	c := stoppedWithRecords(t, 3, "--scrub-interval=1s")
	text := numberedRange(0, numberedRecords)
	repaired := flipBit(t, c.Nodes[0], catalogueLog, "other")
	cluster.Must(t, c.Start())
	cluster.Must(t, errors.Join(cluster.Holds(c.Nodes[0].Path("log"), text)(), cluster.Holds(c.Nodes[0].Path("other"), "other")()))
	cluster.Eventually(t, repaired)
}
