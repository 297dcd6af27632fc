package main

import (
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

//go:embed gluster.sh
var glusterScript string

var glusterVolume = entrant{"gluster", func(s *stage) (system, error) {
	path, err := startGluster(s)
	return directory{path: path, sync: openSynced}, err
}}

// startGluster returns the path of a mounted volume that lasts as long as the stage.
func startGluster(s *stage) (string, error) {
	if os.Geteuid() != 0 {
		return "", errors.New("GlusterFS needs root; leave it out with -systems")
	}
	version, err := s.output("glusterfs", "--version")
	if err != nil {
		return "", err
	}
	version, _, _ = strings.Cut(version, "\n")
	s.describe("gluster", version+", a volume of three replicas with its defaults, no TLS, through its FUSE mount; "+
		"writers as for tlogfs, with `O_DSYNC`; `echo` is not synced")
	dir, err := filepath.Abs(filepath.Join(s.group.Dir, "gluster"))
	if err != nil {
		return "", err
	}
	if err := os.Mkdir(dir, 0o755); err != nil {
		return "", err
	}
	// GlusterFS's daemons leave the process group, but they all end with the first process of their PID namespace.
	server, err := s.group.Start("gluster", []string{
		"unshare", "--net", "--mount", "--uts", "--pid", "--mount-proc", "--propagation=private", "--kill-child",
		"sh", "-c", glusterScript, "sh", dir,
	}, nil)
	if err != nil {
		return "", err
	}
	// The mount exists only in that namespace, whose root the kernel shows here.
	return fmt.Sprintf("/proc/%d/root%s/mnt", server.PID(), dir), server.WaitOutput("gluster ready\n")
}
