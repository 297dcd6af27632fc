package upgrade

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

const maxNameBytes = 255

// settingNames are the settings of the first release. Later builds may show more.
// The builds show different defaults for on-failure, so checkOldLogsRepair covers that.
var settingNames = []string{
	"replicas", "ack", "framing", "archive-on-close", "protect",
	"retain.bytes", "retain.records", "retain.age", "retain.max-bytes",
}

// A property is one fact about one file, whose path is relative to the mount.
type property struct{ path, name string }

// A snapshot is all that a user can see of some files, apart from what a restart may change, such as a log's leader.
type snapshot map[property]string

// checkTree checks that every node shows exactly the expected files.
func (u *upgrade) checkTree() {
	u.t.Helper()
	for _, n := range u.Nodes {
		got := snapshot{}
		entries, err := os.ReadDir(n.Mount)
		cluster.Must(u.t, err)
		for _, entry := range entries {
			if name := entry.Name(); name != loadDir && name != locksDir {
				maps.Copy(got, takeSnapshot(u.t, n, name))
			}
		}
		if differences := u.expected.differences(got); len(differences) > 0 {
			u.t.Fatalf("on %s:\n%s", n.Name, strings.Join(differences, "\n"))
		}
	}
}

func (want snapshot) differences(got snapshot) []string {
	var lines []string
	for key, wanted := range want {
		if value, ok := got[key]; !ok {
			lines = append(lines, fmt.Sprintf("%q: %s is missing, want %q", key.path, key.name, wanted))
		} else if value != wanted {
			lines = append(lines, fmt.Sprintf("%q: %s is %q, want %q", key.path, key.name, value, wanted))
		}
	}
	for key, value := range got {
		if _, ok := want[key]; !ok {
			lines = append(lines, fmt.Sprintf("%q: %s is %q, want none", key.path, key.name, value))
		}
	}
	slices.Sort(lines)
	return lines
}

// walk visits root and every file below it, and follows no symlink.
func walk(t *testing.T, root string, visit func(path string, info os.FileInfo)) {
	t.Helper()
	cluster.Must(t, filepath.Walk(root, func(path string, info os.FileInfo, err error) error {
		if err == nil {
			visit(path, info)
		}
		return err
	}))
}

// takeSnapshot describes a file, or a directory and all below it, as a node shows it.
func takeSnapshot(t *testing.T, n *cluster.Node, name string) snapshot {
	t.Helper()
	s := snapshot{}
	walk(t, n.Path(name), func(path string, info os.FileInfo) {
		stat := info.Sys().(*syscall.Stat_t)
		facts := map[string]any{
			"mode": info.Mode(), "uid": stat.Uid, "gid": stat.Gid, "inode": stat.Ino,
			"size": info.Size(), "mtime": info.ModTime().UTC(),
		}
		switch {
		case info.IsDir():
			describeDirectory(t, path, facts)
		case info.Mode().IsRegular():
			describeLog(t, path, facts)
			if cluster.Attr(t, path, "base-offset") != "0" { // The first release kept the number through a trim, and this one does not.
				delete(facts, "inode")
			}
		default:
			target, err := os.Readlink(path)
			cluster.Must(t, err)
			facts["target"] = target
		}
		for fact, value := range facts {
			s[property{strings.TrimPrefix(path, n.Mount+"/"), fact}] = fmt.Sprintf("%+v", value)
		}
	})
	return s
}

func describeDirectory(t *testing.T, path string, facts map[string]any) {
	for _, name := range settingNames {
		value, err := cluster.GetAttr(path, name)
		if !errors.Is(err, syscall.ENODATA) {
			cluster.Must(t, err)
		}
		facts[name] = value
	}
	describeStoredAttributes(t, path, facts)
}

func describeLog(t *testing.T, path string, facts map[string]any) {
	status, err := cluster.StatusOf(path)
	cluster.Must(t, err)
	if status.Archive != nil {
		// The error of a failing job is in its leader's memory only.
		status.Archive.Error = ""
	}
	maps.Copy(facts, map[string]any{
		"id": status.ID, "state": status.State, "first": status.First, "next": status.Next, "base-offset": status.BaseOffset,
		"nodes": status.Nodes, "close-reason": status.CloseReason, "archived-to": status.ArchivedTo,
		"pointers": status.Pointers, "archive": status.Archive, "exports": status.Exports,
		"bytes": digest(t, path),
	})
	// The JSON view has each record's number, time and writer.
	if view := path + "@json"; len(filepath.Base(view)) <= maxNameBytes {
		facts["records"] = digest(t, view)
	}
	for _, name := range settingNames {
		facts[name] = status.Settings[name]
	}
	describeStoredAttributes(t, path, facts)
}

func describeStoredAttributes(t *testing.T, path string, facts map[string]any) {
	buffer := make([]byte, 4096)
	size, err := unix.Listxattr(path, buffer)
	cluster.Must(t, err)
	for name := range strings.SplitSeq(string(buffer[:size]), "\x00") {
		if name == "" || strings.HasPrefix(name, "user.tlog.") {
			continue
		}
		size, err := unix.Getxattr(path, name, buffer)
		cluster.Must(t, err)
		facts[name] = string(buffer[:size])
	}
}

func digest(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	cluster.Must(t, err)
	return fmt.Sprintf("%d bytes with SHA-256 %x", len(data), sha256.Sum256(data))
}
