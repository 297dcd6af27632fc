package mount

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

// segmentFiles returns the names of the segment files of all logs but the catalogue, on all nodes.
func segmentFiles(t *testing.T, c *cluster.Cluster) (names []string) {
	t.Helper()
	for _, node := range c.Nodes {
		paths, err := filepath.Glob(filepath.Join(node.Data, "logs", "*.tlog"))
		cluster.Must(t, err)
		for _, path := range paths {
			id, _, _ := strings.Cut(filepath.Base(path), "-")
			if strings.Trim(id, "0") != "" {
				names = append(names, node.Name+":"+filepath.Base(path))
			}
		}
	}
	return names
}

func awaitNoSegmentFiles(t *testing.T, c *cluster.Cluster) {
	t.Helper()
	cluster.Eventually(t, func() error {
		if names := segmentFiles(t, c); len(names) > 0 {
			return fmt.Errorf("the deleted log still has the segment files %v", names)
		}
		return nil
	})
}

func TestReadersFinishADeletedLog(t *testing.T) {
	t.Parallel()
	for name, remove := range map[string]func(log string) error{
		"rm": os.Remove,
		"mv": func(log string) error { return errors.Join(echo(log+".new"), os.Rename(log+".new", log)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := start(t, 3, "--segment-size", "4096")
			here, there := c.Nodes[0].Path("log"), c.Nodes[1].Path("log")
			text := fill(t, here, 0, 40, 1000)
			readers := []*os.File{open(t, here, os.O_RDONLY), open(t, here+"@record=0", os.O_RDONLY), open(t, there, os.O_RDONLY)}
			for _, reader := range readers {
				_, err := io.ReadFull(reader, make([]byte, 10))
				cluster.Must(t, err)
			}
			equal(t, len(segmentFiles(t, c)) > 3, true)

			cluster.Must(t, remove(here))
			cluster.Must(t, echo(there, "new\n"))
			equal(t, read(t, here), "new\n")
			cluster.Must(t, os.Remove(here))
			names, err := os.ReadDir(c.Nodes[1].Mount)
			cluster.Must(t, err)
			equal(t, len(names), 0)

			// Each reader closes before the next reads on, so the last one keeps the log alone, from another node.
			for _, reader := range readers {
				equal(t, readRest(t, reader), text[10:])
				info, err := reader.Stat()
				cluster.Must(t, err)
				equal(t, info.Size(), int64(len(text)))
				cluster.Must(t, reader.Close())
			}
			awaitNoSegmentFiles(t, c)
		})
	}
}

func TestAnIdleReaderDoesNotKeepADeletedLog(t *testing.T) {
	t.Parallel()
	c := start(t, 3, "--segment-size", "4096")
	log := c.Nodes[0].Path("log")
	fill(t, log, 0, 40, 1000)
	cluster.SetAttrs(t, log, "retain.idle-reader=2s")
	reader := open(t, c.Nodes[1].Path("log"), os.O_RDONLY)
	cluster.Must(t, os.Remove(log))
	awaitNoSegmentFiles(t, c)
	_, err := io.ReadAll(reader)
	if !errors.Is(err, syscall.ERANGE) {
		gives(t, err, syscall.ESTALE)
	}
}

// This test does not run in parallel, because a process that another test forks would briefly inherit the writer that it closes.
func TestAWriterPreventsRemovalOnlyUnderTheNameThatItOpened(t *testing.T) {
	c := start(t, 3)
	for _, remover := range c.Nodes[:2] {
		for kind, flags := range map[string]int{"append": appending, "offsets": os.O_WRONLY | os.O_CREATE} {
			name := kind + "-" + remover.Name
			t.Run(name, func(t *testing.T) {
				log := remover.Path(name)
				writer := open(t, c.Nodes[0].Path(name), flags)
				cluster.Must(t, write(writer, "1\n"))
				cluster.Must(t, echo(log+".other", "other\n"))
				gives(t, os.Remove(log), syscall.EBUSY)
				gives(t, os.Rename(log+".other", log), syscall.EBUSY)
				cluster.Must(t, os.Rename(log, log+".1"))
				cluster.Must(t, os.Rename(log+".1", log))
				gives(t, os.Remove(log), syscall.EBUSY)

				// A renamed log keeps its writer for as long as it exists.
				cluster.Must(t, os.Rename(log, log+".1"))
				cluster.Must(t, echo(log, "new\n"))
				cluster.Must(t, write(writer, "2\n"))
				equal(t, read(t, log+".1"), "1\n2\n")
				second := open(t, c.Nodes[2].Path(name+".1"), appending)
				gives(t, os.Remove(log+".1"), syscall.EBUSY)
				cluster.Must(t, second.Close())

				cluster.Must(t, os.Remove(log+".1"))
				cluster.Must(t, write(writer, "3\n"))
				equal(t, read(t, log), "new\n3\n")
				gives(t, os.Remove(log), syscall.EBUSY)

				// Replacing the renamed log deletes it as rm does.
				cluster.Must(t, os.Rename(log, log+".1"))
				cluster.Must(t, os.Rename(log+".other", log+".1"))
				cluster.Must(t, echo(log))
				cluster.Must(t, write(writer, "4\n"))
				equal(t, read(t, log), "4\n")
				equal(t, read(t, log+".1"), "other\n")
			})
		}
	}
}

// This test does not run in parallel, because a process that another test forks would briefly inherit its writer.
func TestARacingRemovalNeverMakesAnOpenHandleStale(t *testing.T) {
	c := start(t, 3)
	log := c.Nodes[0].Path("log")
	for _, remover := range c.Nodes[:2] {
		t.Run("rm on "+remover.Name, func(t *testing.T) {
			ctx, stop := context.WithTimeout(t.Context(), cluster.Patience)
			defer stop()
			racers, ctx := errgroup.WithContext(ctx)
			var removals atomic.Int64
			racers.Go(func() error {
				for ctx.Err() == nil {
					err := syscall.Unlink(remover.Path("log"))
					if err == nil {
						removals.Add(1)
					} else if !errors.Is(err, syscall.EBUSY) && !errors.Is(err, syscall.ENOENT) {
						return fmt.Errorf("rm: %w", err)
					}
				}
				return nil
			})
			racers.Go(func() error {
				defer stop()
				for round := 0; round < scaled(300, 50) || removals.Load() < 10; round++ {
					if err := errors.Join(ctx.Err(), echo(log, "x\n")); err != nil {
						return fmt.Errorf("round %d, after %d removals: %w", round, removals.Load(), err)
					}
					if _, err := os.ReadFile(log); err != nil && !errors.Is(err, syscall.ENOENT) {
						return fmt.Errorf("round %d: %w", round, err)
					}
				}
				return nil
			})
			cluster.Must(t, racers.Wait())
		})
	}
}
