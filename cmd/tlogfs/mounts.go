package main

import (
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/moby/sys/mountinfo"

	"github.com/tlogfs/tlogfs/fs"
)

// locateInMount returns the socket of the mount that a path lies in, and the path from the root of the tree.
// It makes no system call inside the mount, which may have no quorum. If followLast is set, the last
// component may itself be a symlink that leads into a mount.
func locateInMount(name string, followLast bool) (source, inside string) {
	mounts, _ := mountinfo.GetMounts(mountinfo.FSTypeFilter(fs.Type)) // with no /proc there is no mount to find
	if dir, err := syscall.Getwd(); err == nil && !filepath.IsAbs(name) {
		name = filepath.Join(dir, name)
	}
	walked := "/"
	for rest := strings.TrimPrefix(filepath.Clean(name), "/"); rest != ""; {
		var next string
		next, rest, _ = strings.Cut(rest, "/")
		walked = filepath.Join(walked, next)
		if source, inside = findMount(mounts, walked); source == "" && (rest != "" || followLast) {
			walked = fs.Resolve(walked)
			source, inside = findMount(mounts, walked)
		}
		if source != "" {
			return source, path.Join(inside, rest)
		}
	}
	return "", ""
}

func findMount(mounts []*mountinfo.Info, name string) (source, inside string) {
	for _, mount := range slices.Backward(mounts) { // a later mount hides an earlier
		if below, err := filepath.Rel(mount.Mountpoint, name); err == nil && filepath.IsLocal(below) {
			return mount.Source, path.Join(mount.Root, below)
		}
	}
	return "", ""
}
