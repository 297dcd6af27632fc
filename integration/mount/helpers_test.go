package mount

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

func start(t *testing.T, nodes int, args ...string) *cluster.Cluster {
	t.Helper()
	cluster.Need(t, "fuse")
	return cluster.ForTest(t, cluster.Config{Nodes: nodes, Args: args})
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
