package archives

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"testing"

	"github.com/dustin/go-humanize"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

const (
	partBytes   = 8 << 20
	recordBytes = 512 << 10
)

func partName(dir string, part int) string { return path.Join(dir, fmt.Sprintf("%010d.zst", part)) }

func parseSize(t *testing.T, text string) int64 {
	size, err := humanize.ParseBytes(text)
	cluster.Must(t, err)
	return int64(size)
}

// digest is the hash of data that is too large to keep in memory.
type digest [sha256.Size]byte

func digestOf(write func(io.Writer) error) (digest, error) {
	hash := sha256.New()
	err := write(hash)
	return digest(hash.Sum(nil)), err
}

// copyInRecords copies in writes of recordBytes. It hides ReadFrom and WriteTo from io.Copy, because they choose their own sizes.
func copyInRecords(to io.Writer, from io.Reader) error {
	_, err := io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, make([]byte, recordBytes))
	return err
}

func (want digest) check(t *testing.T, what string, write func(io.Writer) error) {
	t.Helper()
	got, err := digestOf(write)
	cluster.Must(t, err)
	if got != want {
		t.Fatalf("%s gives other bytes than were written", what)
	}
}

func (want digest) checkFile(t *testing.T, path string) {
	t.Helper()
	file, err := os.Open(path)
	cluster.Must(t, err)
	defer file.Close()
	want.check(t, path, func(w io.Writer) error { return copyInRecords(w, file) })
}

// closedLog copies a reader into a new log and closes the log.
func closedLog(t *testing.T, path string, from io.Reader) digest {
	t.Helper()
	file, err := cluster.OpenToAppend(path)
	cluster.Must(t, err)
	written, err := digestOf(func(hash io.Writer) error { return copyInRecords(io.MultiWriter(file, hash), from) })
	cluster.Must(t, errors.Join(err, file.Close(), os.Chmod(path, 0o444)))
	return written
}

// noise returns bytes that do not compress.
func noise(size int64) io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }

// awaitArchive waits until a log's archive job is as wanted.
func awaitArchive(t *testing.T, path string, wanted func(cluster.CopyStatus) bool) {
	t.Helper()
	cluster.Eventually(t, func() error {
		status, err := cluster.StatusOf(path)
		if err == nil && !wanted(*status.Archive) {
			return fmt.Errorf("the archive is %+v", *status.Archive)
		}
		return err
	})
}

// awaitArchived returns the archive's URL, once every node that is running has freed the log's segments.
func awaitArchived(t *testing.T, c *cluster.Cluster, via *cluster.Node, name string) string {
	t.Helper()
	via.MustCLI(t, "wait", via.Path(name), "archived", "--timeout=10m")
	status, err := cluster.StatusOf(via.Path(name))
	cluster.Must(t, err)
	for _, n := range c.Nodes {
		cluster.Eventually(t, func() error {
			// An archived log keeps one segment, which holds its state and no records.
			files, err := filepath.Glob(filepath.Join(n.Data, "logs", fmt.Sprintf("%016x-*", status.ID)))
			if n.Running() && err == nil && len(files) > 0 {
				if info, err := os.Stat(files[0]); err != nil || len(files) > 1 || info.Size() > 1<<20 || filepath.Base(files[0])[17:] == "0000000000000001.tlog" {
					return fmt.Errorf("%s still has %v", n.Name, files)
				}
			}
			return err
		})
	}
	return status.ArchivedTo
}
