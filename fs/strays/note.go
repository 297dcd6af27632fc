package strays

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"
)

const (
	// A note is this header and then paths, each ended with a NUL. The package's postinst writes one too.
	noteHeader = "tlogfs mount points 1"
	// A note forgets the oldest mount points beyond this many.
	maxNoted = 64
	// The first release unmounts, and then takes up to this long until it writes its database for the last time.
	stopTime = 10 * time.Second
)

// Note is a file that lists the mount points that one node, or one host's certificate, has served.
type Note struct {
	path string
	// database is the node's, or empty for a host.
	database string
}

// NodeNote returns the note in a node's data directory.
func NodeNote(dataDir string) Note {
	return Note{path: filepath.Join(dataDir, "mountpoints"), database: filepath.Join(dataDir, "state.db")}
}

// HostNote returns the note for a client mount. Strays are kept only by a mount that has all the same words, which
// should name the mount point, the cluster, the certificate and the subtree.
func HostNote(words ...string) (Note, error) {
	dir := os.Getenv("XDG_STATE_HOME")
	if dir == "" && os.Geteuid() == 0 {
		dir = "/var/lib"
	} else if dir == "" {
		home, err := os.UserHomeDir()
		if err != nil {
			return Note{}, err
		}
		dir = filepath.Join(home, ".local/state")
	}
	name := sha256.Sum256([]byte(strings.Join(words, "\x00")))
	return Note{path: filepath.Join(dir, "tlogfs-mounts", fmt.Sprintf("%x", name[:16]))}, nil
}

func (n Note) read() (dirs []string, _ error) {
	text, err := os.ReadFile(n.path)
	if err != nil {
		return nil, err
	}
	fields := strings.Split(strings.TrimSuffix(string(text), "\x00"), "\x00")
	if fields[0] != noteHeader {
		return nil, fmt.Errorf("%s has an unknown format version: it begins with %.40q", n.path, fields[0])
	}
	return fields[1:], nil
}

// Has reports whether a mount point, given as an absolute path without symlinks, has been served before.
func (n Note) Has(dir string) (bool, error) {
	dirs, err := n.read()
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) {
		return n.database != "" && filledSinceLastRun(dir, n.database), nil
	}
	return slices.Contains(dirs, dir), err
}

// Add durably notes a mount point. A node that has none adds "", so that it is not taken for one of the first release.
func (n Note) Add(dir string) error {
	dirs, err := n.read()
	if err == nil && (dir == "" || slices.Contains(dirs, dir)) {
		return nil
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if dir != "" {
		dirs = append(dirs[max(0, len(dirs)+1-maxNoted):], dir)
	}
	if err := os.MkdirAll(filepath.Dir(n.path), 0o700); err != nil {
		return err
	}
	text := strings.Join(append([]string{noteHeader}, dirs...), "\x00") + "\x00"
	if err := renameio.WriteFile(n.path, []byte(text), 0o600, renameio.WithTempDir(filepath.Dir(n.path))); err != nil {
		return err
	}
	parent, err := os.Open(filepath.Dir(n.path))
	if err != nil {
		return err
	}
	defer parent.Close()
	return parent.Sync()
}

// filledSinceLastRun is the rule for a node of the first release, which kept no note. That release mounted only on an empty
// directory. So its mount point was there while it ran, and all that is in it now was made since it stopped.
func filledSinceLastRun(dir, database string) bool {
	databaseDir, err := os.Open(filepath.Dir(database))
	if err != nil {
		return false
	}
	defer databaseDir.Close()
	db, err := statEntry(databaseDir, filepath.Base(database))
	if err != nil {
		return false
	}
	lastWrite := timeOf(db.Mtime)
	unmounted := lastWrite.Add(-stopTime)
	if firstRun, _ := db.birth(); firstRun.After(unmounted) {
		unmounted = firstRun
	}
	// The descriptor only names the directory, so that a mount on it is asked nothing.
	bare, err := os.OpenFile(dir, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return false
	}
	defer bare.Close()
	var self entry
	if unix.Statx(int(bare.Fd()), "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_BTIME, &self.Statx_t) != nil {
		return false
	}
	made, known := self.birth()
	return known && !made.After(lastWrite) && allMadeSince(bare, unmounted) == nil
}

func allMadeSince(dir *os.File, since time.Time) error {
	return eachName(dir, func(name string) error {
		e, err := statEntry(dir, name)
		if err != nil {
			return err
		}
		if made, known := e.birth(); !known || made.Before(since) || e.isMountPoint() {
			return errors.New("it is no stray")
		}
		if !e.isDirectory() {
			return nil
		}
		below, err := e.open(unix.O_DIRECTORY)
		if err != nil {
			return err
		}
		defer below.Close()
		return allMadeSince(below, since)
	})
}
