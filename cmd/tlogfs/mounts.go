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

// locateInMount returns the source of the mount that a path lies in, and the path from the root of the tree.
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
			client, _ := parseClientSource(mount.Source)
			return mount.Source, path.Join(client.dir, mount.Root, below)
		}
	}
	return "", ""
}

// clientSource is the source of a client mount in /proc/mounts, which is written as in fstab. That of a member's mount is its socket.
type clientSource struct {
	servers []string
	dir     string
}

func (s clientSource) String() string { return strings.Join(s.servers, ",") + ":" + s.dir }

func parseClientSource(source string) (_ clientSource, ok bool) {
	servers, dir, ok := strings.Cut(source, ":/")
	if !ok || strings.HasPrefix(source, "/") {
		return clientSource{}, false
	}
	return clientSource{strings.Split(servers, ","), "/" + dir}, true
}

// sharesServer reports whether a mount's source is that of a client mount which was told of one of some servers.
func sharesServer(source string, servers []string) bool {
	client, _ := parseClientSource(source)
	return slices.ContainsFunc(client.servers, func(server string) bool { return slices.Contains(servers, server) })
}
