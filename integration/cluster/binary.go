package cluster

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
)

const module = "github.com/tlogfs/tlogfs"

// Binary returns the path of the tlogfs program: $TLOGFS_BINARY, or else one
// built from this checkout, once for the calling process.
func Binary() (string, error) {
	if path := os.Getenv("TLOGFS_BINARY"); path != "" {
		return filepath.Abs(path)
	}
	return buildOnce()
}

// buildGroup is never closed, and is kept reachable so that the binary stays
// until this process ends.
var buildGroup *Group

var buildOnce = sync.OnceValues(func() (string, error) {
	listed, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", module).Output()
	if err != nil {
		return "", fmt.Errorf("find the source of %s (run inside the checkout, or set TLOGFS_BINARY): %w", module, err)
	}
	source := strings.TrimSpace(string(listed))
	if err := declareTestInputs(source); err != nil {
		return "", err
	}
	if buildGroup, err = NewGroup(""); err != nil {
		return "", err
	}
	path := filepath.Join(buildGroup.Dir, "tlogfs")
	if output, err := buildGroup.Command("go", "-C", source, "build", "-o", path, "./cmd/tlogfs").CombinedOutput(); err != nil {
		return "", fmt.Errorf("build tlogfs: %w\n%s", err, output)
	}
	return path, nil
})

// declareTestInputs lists the program's source directories. `go test` watches
// what a test opens, and would otherwise reuse a result after they changed.
func declareTestInputs(source string) error {
	for _, dir := range []string{"cmd", "fs", "engine", "raftnode", "tlog"} {
		err := filepath.WalkDir(filepath.Join(source, dir), func(_ string, _ fs.DirEntry, err error) error { return err })
		if err != nil {
			return err
		}
	}
	return nil
}
