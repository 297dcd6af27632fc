package mount

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

func start(t *testing.T, nodes int, args ...string) *cluster.Cluster {
	t.Helper()
	cluster.Need(t, "fuse")
	return cluster.ForTest(t, cluster.Config{Nodes: nodes, Args: args, ClientsStandIn: onClients(t)})
}

// scaled returns the size of a heavy test: full, or short under -short.
func scaled(full, short int) int {
	if testing.Short() {
		return short
	}
	return full
}

func pause(t *testing.T, nodes []*cluster.Node) {
	t.Helper()
	for _, node := range nodes {
		cluster.Must(t, node.Pause())
	}
}

func resume(t *testing.T, nodes []*cluster.Node) {
	t.Helper()
	for _, node := range nodes {
		cluster.Must(t, node.Resume())
	}
}

func absolute(t *testing.T, path string) string {
	t.Helper()
	path, err := filepath.Abs(path)
	cluster.Must(t, err)
	return path
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	cluster.Must(t, err)
	return string(data)
}

// readRest reads from a file's offset to its end.
func readRest(t *testing.T, file *os.File) string {
	t.Helper()
	data, err := io.ReadAll(file)
	cluster.Must(t, err)
	return string(data)
}

// open opens a file and closes it when the test ends.
func open(t *testing.T, path string, flags int) *os.File {
	t.Helper()
	file, err := os.OpenFile(path, flags, 0o644)
	cluster.Must(t, err)
	t.Cleanup(func() { file.Close() })
	return file
}

const appending = os.O_WRONLY | os.O_CREATE | os.O_APPEND

// echo appends each text as one record.
func echo(path string, texts ...string) error {
	file, err := os.OpenFile(path, appending, 0o644)
	if err != nil {
		return err
	}
	for _, text := range texts {
		if err == nil {
			err = write(file, text)
		}
	}
	return errors.Join(err, file.Close())
}

func write(file *os.File, text string) error {
	_, err := file.WriteString(text)
	return err
}

// numbered returns the lines with the numbers from first up to but excluding end, each padded to lineBytes.
func numbered(first, end, lineBytes int) string {
	var text strings.Builder
	for i := first; i < end; i++ {
		fmt.Fprintf(&text, "%*d\n", lineBytes-1, i)
	}
	return text.String()
}

// fill appends each of the [numbered] lines as one record, and returns them.
func fill(t *testing.T, log string, first, end, lineBytes int) string {
	t.Helper()
	text := numbered(first, end, lineBytes)
	cluster.Must(t, echo(log, slices.Collect(strings.Lines(text))...))
	return text
}

// number returns an attribute that holds a number.
func number(t *testing.T, log, name string) int {
	t.Helper()
	value, err := strconv.Atoi(cluster.Attr(t, log, name))
	cluster.Must(t, err)
	return value
}

// trimmedPast returns a condition: that a record has been trimmed.
func trimmedPast(t *testing.T, log string, record int) func() error {
	return func() error {
		if first := number(t, log, "first"); first <= record {
			return fmt.Errorf("%s still begins at record %d, and record %d should be gone", log, first, record)
		}
		return nil
	}
}

// awaitProc waits until a file in a process's directory of /proc matches a pattern.
func awaitProc(t *testing.T, cmd *exec.Cmd, file, pattern string) {
	t.Helper()
	cluster.Eventually(t, func() error {
		text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", cmd.Process.Pid, file))
		if err == nil && !regexp.MustCompile(pattern).Match(text) {
			return fmt.Errorf("the %s of %s is %.300q, and does not match %q", file, cmd.Args[0], text, pattern)
		}
		return err
	})
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %.300s, want %.300s", fmt.Sprint(got), fmt.Sprint(want))
	}
}

// gives ends the test unless err wraps want. A nil want requires a nil err.
func gives(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}
