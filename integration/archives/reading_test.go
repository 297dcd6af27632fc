package archives

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

func lines(from, to int) (text string) {
	for i := from; i < to; i++ {
		text += fmt.Sprintln("line", i)
	}
	return text
}

func appendLines(t *testing.T, path string, from, to int) {
	t.Helper()
	for i := from; i < to; i++ {
		cluster.Must(t, cluster.AppendTo(path, lines(i, i+1)))
	}
}

func TestTenRecordsAreExportedAndArchived(t *testing.T) {
	t.Parallel()
	eachStore(t, func(t *testing.T, s store) {
		// With four nodes, one has no replica.
		c := s.start(t, 4)
		n := c.Nodes[0]
		log := c.Nodes[0].Path("log")
		appendLines(t, log, 0, 10)
		cluster.SetAttrs(t, log, "export=default from=3", "export="+s.root+" from=5")
		appendLines(t, log, 10, 12)
		cluster.Eventually(t, func() error {
			status, err := cluster.StatusOf(log)
			if err != nil || status.Exports[0].State != "done" || status.Exports[1].State != "done" {
				return errors.Join(fmt.Errorf("the exports are %+v", status.Exports), err)
			}
			for i, from := range []int{3, 5} {
				if got := s.output(t, n, "archive", "cat", status.Exports[i].URL); got != lines(from, 10) || status.State != "open" {
					t.Fatalf("the export from %d is %q, and the log is %s", from, got, status.State)
				}
			}
			return nil
		})

		log = n.Path("ten")
		appendLines(t, log, 0, 10)
		cluster.SetAttrs(t, log, "archive-on-close=default")
		cluster.Must(t, os.Chmod(log, 0o444))
		url := awaitArchived(t, c, n, "ten")
		for _, n := range c.Nodes {
			cluster.Must(t, errors.Join(cluster.Holds(n.Path("ten"), lines(0, 10))(), cluster.Holds(n.Path("ten@record=1"), lines(1, 10))()))
		}
		cluster.Must(t, os.Remove(log))
		if got := s.output(t, n, "archive", "cat", url); got != lines(0, 10) {
			t.Errorf("the archive alone gives %q", got)
		}

		part := partName(pathOf(t, url), 0)
		whole := s.read(t, part)
		cluster.Must(t, s.put(part, whole[:len(whole)-1]))
		for _, args := range [][]string{{"archive", "cat", url}, {"archive", "verify", url}, {"restore", url, log}} {
			cluster.WantText(t, s.run(n, io.Discard, args...), "damaged archive")
		}
		if names, err := os.ReadDir(n.Mount); err != nil || len(names) != 1 {
			t.Errorf("after a failed restore there is %v, %v", names, err)
		}
	})
}

func TestAReaderCrossesIntoTheArchiveAndNeverGetsAShortFile(t *testing.T) {
	t.Parallel()
	const size = 3 * partBytes
	eachStore(t, func(t *testing.T, s store) {
		c := s.start(t, 3, "--segment-size=4MiB")
		n := c.Nodes[0]
		log := c.Nodes[0].Path("log")
		want := closedLog(t, log, noise(size))
		var readers []io.Reader
		for _, path := range []string{log, c.Nodes[1].Path("log@follow")} {
			file, err := os.Open(path)
			cluster.Must(t, err)
			defer file.Close()
			begun := make([]byte, 1<<20+1)
			_, err = io.ReadFull(file, begun)
			cluster.Must(t, err)
			readers = append(readers, io.MultiReader(bytes.NewReader(begun), file))
		}
		cluster.SetAttrs(t, log, "archive=")
		part := partName(pathOf(t, awaitArchived(t, c, n, "log")), 1)
		for _, reader := range readers {
			want.check(t, "a reader that began before", func(w io.Writer) error { return copyInRecords(w, reader) })
		}

		whole := s.read(t, part)
		flipped := bytes.Clone(whole)
		flipped[len(flipped)/2] ^= 1
		all, err := io.ReadAll(noise(size))
		cluster.Must(t, err)
		n = c.Nodes[2]
		for what, damage := range map[string]func() error{
			"a flipped bit":  func() error { return s.put(part, flipped) },
			"a removed part": func() error { return s.remove(part) },
		} {
			// The restart empties the node's cache.
			cluster.Must(t, errors.Join(damage(), n.Restart()))
			got, err := os.ReadFile(n.Path("log"))
			cluster.WantError(t, what, err, syscall.EIO)
			if len(got) < partBytes-1<<20 || !bytes.HasPrefix(all, got) {
				t.Errorf("%s: the %d bytes before the error are too few, or wrong", what, len(got))
			}
			cluster.WantText(t, cluster.Attr(t, n.Path("log"), "error"), "cannot be read")
			cluster.Must(t, cluster.Holds(n.Path(fmt.Sprint("log@offset=", size-recordBytes)), string(all[size-recordBytes:]))())
		}
		cluster.Must(t, s.put(part, whole))
		want.checkFile(t, n.Path("log"))
	})
}

var lookupSize = flag.String("lookup-size", "128MiB", "of the log in TestLookupsInAnArchiveFetchLittle")

const lineBytes = 128

// numberedLines is endless text, a quarter of which does not compress.
type numberedLines struct{ next uint64 }

func (l *numberedLines) Read(p []byte) (int, error) {
	for at := 0; at < len(p); at, l.next = at+lineBytes, l.next+1 {
		random := rand.NewPCG(l.next, 0)
		line := fmt.Appendf(p[at:at], "%012d %016x%016x%016x%016x ", l.next, random.Uint64(), random.Uint64(), random.Uint64(), random.Uint64())
		copy(p[at+len(line):], strings.Repeat("-", lineBytes-len(line)-1)+"\n")
	}
	return len(p), nil
}

func linesAt(first uint64, count int) string {
	text := make([]byte, count*lineBytes)
	_, _ = (&numberedLines{first}).Read(text)
	return string(text)
}

func TestLookupsInAnArchiveFetchLittle(t *testing.T) {
	t.Parallel()
	// The data compresses to under a third, and the limit of 16 MiB is lowered to match.
	const limit, linesInRecord = 4 << 20, recordBytes / lineBytes
	size := parseSize(t, *lookupSize)
	s, proxy := proxiedStore(t, "1m")
	c := s.start(t, 1)
	n := c.Nodes[0]
	log := c.Nodes[0].Path("log")
	closedLog(t, log, io.LimitReader(&numberedLines{}, size))
	cluster.SetAttrs(t, log, "archive=")
	awaitArchived(t, c, n, "log")

	record := uint64(size / recordBytes / 3)
	for _, lookup := range []struct {
		command []string
		want    string
	}{
		{[]string{"tail", "-n", "10", log}, linesAt(uint64(size/lineBytes-10), 10)},
		{[]string{"cat", fmt.Sprintf("%s@record=%d,before=%d", log, record, record+1)}, linesAt(record*linesInRecord, linesInRecord)},
		{[]string{"head", "-n", "1", fmt.Sprintf("%s@record=%d", log, record)}, linesAt(record*linesInRecord, 1)},
	} {
		// The restart empties the node's cache.
		cluster.Must(t, n.Restart())
		bytesBefore := proxy.FetchedBytes()
		requestsBefore := proxy.Requests()
		got, err := exec.Command(lookup.command[0], lookup.command[1:]...).Output()
		cluster.Must(t, err)
		if string(got) != lookup.want {
			t.Errorf("%v printed %d bytes, %.100q", lookup.command, len(got), got)
		}
		fetched := proxy.FetchedBytes() - bytesBefore
		t.Logf("%v: %d bytes in %d requests", lookup.command, fetched, proxy.Requests()-requestsBefore)
		if fetched == 0 || fetched > limit {
			t.Error("that is too much, or nothing")
		}
	}
}
