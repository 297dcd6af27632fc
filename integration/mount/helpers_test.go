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

// open returns a file that is closed when the test ends, if not before.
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

// gives checks an error's errno, or with nil that there is none.
func gives(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}
