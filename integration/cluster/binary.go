package cluster

import (
	"errors"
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
// built from this checkout, once for the calling process, and with -race if the
// caller was.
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
	source, err := checkout()
	if err != nil {
		return "", err
	}
	if err := declareTestInputs(source); err != nil {
		return "", err
	}
	if buildGroup, err = NewGroup(""); err != nil {
		return "", err
	}
	path := filepath.Join(buildGroup.Dir, "tlogfs")
	return path, buildGroup.run("go", "-C", source, "build", fmt.Sprintf("-race=%t", RaceDetector()), "-o", path, "./cmd/tlogfs")
})

// OtherBinary returns the path of a second build from this checkout, which has another version and no symbols.
func OtherBinary() (string, error) { return buildOtherOnce() }

var buildOtherOnce = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("TLOGFS_OTHER_BINARY"); path != "" {
		return filepath.Abs(path)
	}
	first, err := buildOnce()
	if err != nil {
		return "", err
	}
	source, err := checkout()
	if err != nil {
		return "", err
	}
	path := first + "-other"
	return path, buildGroup.run("go", "-C", source, "build", fmt.Sprintf("-race=%t", RaceDetector()), "-buildvcs=false", "-ldflags=-s", "-o", path, "./cmd/tlogfs")
})

// ErrNoCommit reports that the checkout lacks a commit, as a shallow clone or a source archive does.
var ErrNoCommit = errors.New("this checkout does not have commit")

// BinaryAt returns the path of the tlogfs program as it was at a commit, given
// by its full hash. The program is built once and kept in [CacheDir].
func BinaryAt(commit string) (string, error) {
	source, err := checkout()
	if err != nil {
		return "", err
	}
	if err := exec.Command("git", "-C", source, "cat-file", "-e", commit+"^{commit}").Run(); err != nil {
		return "", fmt.Errorf("%w %s (git cat-file: %w)", ErrNoCommit, commit, err)
	}
	cache, err := CacheDir()
	if err != nil {
		return "", err
	}
	path := filepath.Join(cache, "tlogfs-"+commit, "tlogfs")
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	return path, buildCommit(source, commit, path)
}

func buildCommit(source, commit, path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	// The build is beside path, so that a rename can publish the whole program at once.
	g, err := NewGroup(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer g.Close()
	tarball := filepath.Join(g.Dir, "source.tar")
	built := filepath.Join(g.Dir, "built")
	for _, line := range [][]string{
		{"git", "-C", source, "archive", "--output", tarball, commit},
		{"tar", "-C", g.Dir, "-xf", tarball},
		{"go", "-C", g.Dir, "build", "-buildvcs=false", "-o", built, "./cmd/tlogfs"},
	} {
		if err := g.run(line[0], line[1:]...); err != nil {
			return err
		}
	}
	return os.Rename(built, path)
}

// CacheDir returns the directory in which scripts and tests keep programs between runs, as scripts/cache.sh does.
func CacheDir() (string, error) {
	if dir := os.Getenv("TLOGFS_TEST_CACHE"); dir != "" {
		return filepath.Abs(dir)
	}
	dir, err := os.UserCacheDir()
	return filepath.Join(dir, "tlogfs"), err
}

// checkout returns the directory of the module's source.
func checkout() (string, error) {
	listed, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", module).Output()
	if err != nil {
		return "", fmt.Errorf("find the source of %s (run inside the checkout, or set TLOGFS_BINARY): %w", module, err)
	}
	return strings.TrimSpace(string(listed)), nil
}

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
