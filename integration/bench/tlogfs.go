package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/tlogfs/tlogfs/integration/cluster"
	"golang.org/x/sys/unix"
)

// longPatience is for work on gigabytes.
const longPatience = 10 * time.Minute

var (
	singleMount    = entrant{"tlogfs", onOneNode("")}
	pipelinedMount = entrant{"tlogfs", onOneNode("pipelined")}
	leaderMount    = entrant{"tlogfs-leader", onThreeNodes(atLeader)}
	followerMount  = entrant{"tlogfs-follower", onThreeNodes(atFollower)}
)

// startCluster starts tlogfs nodes that last as long as the stage.
func (s *stage) startCluster(config cluster.Config) (*cluster.Cluster, error) {
	s.describe("tlogfs", "its defaults, with TLS between nodes; blocking `write` calls through the mount, with `O_APPEND` and a descriptor and thread for each writer")
	config.TempDir, config.Metrics = s.dir, s.profileDir != ""
	c, err := cluster.Start(config)
	if err == nil {
		s.clusters = append(s.clusters, c)
	}
	return c, err
}

// defaultCluster returns the stage's cluster of that size with default settings.
func (s *stage) defaultCluster(nodes int) (*cluster.Cluster, error) {
	return shared(s, fmt.Sprint("tlogfs", nodes), func() (*cluster.Cluster, error) {
		return s.startCluster(cluster.Config{Nodes: nodes})
	})
}

// onCluster makes the tlogfs contender of a row that needs a default cluster.
func onCluster(nodes int, prepare func(*stage, *cluster.Cluster) (turn, error)) contender {
	return contender{"tlogfs", func(s *stage) (turn, error) {
		c, err := s.defaultCluster(nodes)
		if err != nil {
			return nil, err
		}
		return prepare(s, c)
	}}
}

func onOneNode(ack string) func(*stage) (system, error) {
	return func(s *stage) (system, error) {
		c, err := s.defaultCluster(1)
		if err != nil {
			return nil, err
		}
		return mount{dir: c.Nodes[0].Mount, ack: ack}, nil
	}
}

// A mount keeps logs in a directory of tlogfs.
type mount struct {
	dir string
	// ack is the setting for new logs, or empty for the default.
	ack string
}

func (m mount) create(name string) (log, error) {
	f := file{path: filepath.Join(m.dir, name)}
	if err := f.create(); err != nil || m.ack == "" {
		return f, err
	}
	return f, cluster.SetAttr(f.path, "ack", m.ack)
}

// A placement picks the node whose mount a log's writers use.
type placement func(c *cluster.Cluster, leader *cluster.Node) *cluster.Node

func atLeader(_ *cluster.Cluster, leader *cluster.Node) *cluster.Node   { return leader }
func atFollower(c *cluster.Cluster, leader *cluster.Node) *cluster.Node { return c.Others(leader)[0] }

func onThreeNodes(place placement) func(*stage) (system, error) {
	return func(s *stage) (system, error) {
		c, err := s.defaultCluster(3)
		return mounts{c, place}, err
	}
}

// mounts keeps logs in a cluster.
type mounts struct {
	cluster *cluster.Cluster
	place   placement
}

func (m mounts) create(name string) (log, error) { return m.createReplicated(name) }

func (m mounts) createReplicated(name string) (replicatedFile, error) {
	leader, err := createLed(m.cluster, file{path: m.cluster.Nodes[0].Path(name)})
	if err != nil {
		return replicatedFile{}, err
	}
	node := m.place(m.cluster, leader)
	return replicatedFile{file: file{path: node.Path(name)}, name: name, cluster: m.cluster, node: node}, nil
}

// createLed creates a log and waits until it has a leader.
func createLed(c *cluster.Cluster, f file) (leader *cluster.Node, err error) {
	if err := f.create(); err != nil {
		return nil, err
	}
	err = cluster.WaitFor(cluster.Patience, func() (err error) {
		leader, err = c.Leader(f.path)
		return err
	})
	return leader, err
}

// A replicatedFile is a log in a cluster, as one node's mount shows it.
type replicatedFile struct {
	file
	name    string
	cluster *cluster.Cluster
	node    *cluster.Node
}

func (f replicatedFile) ledByWritersNode() (bool, error) {
	leader, err := f.cluster.Leader(f.path)
	return leader == f.node, err
}

func (f replicatedFile) follow(size int) (next func() ([]byte, error), stop func() error, err error) {
	leader, err := f.cluster.Leader(f.path)
	if err != nil {
		return nil, nil, err
	}
	return f.followThrough(f.cluster.Others(f.node, leader)[0].Path(f.name), size)
}

// followThrough follows a log by its path on another mount.
func (f file) followThrough(otherPath string, size int) (next func() ([]byte, error), stop func() error, err error) {
	path := otherPath + "@follow"
	// This avoids os.Open, which would register the file with Go's poller.
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	view := os.NewFile(uintptr(fd), path)
	record := make([]byte, size)
	next = func() ([]byte, error) {
		_, err := io.ReadFull(view, record)
		return record, err
	}
	// Closing the log ends the read that is blocked.
	stop = func() error { return errors.Join(closeLog(f.path), view.Close()) }
	return next, stop, nil
}

func closeLog(path string) error { return os.Chmod(path, 0o444) }

// archive closes a log and waits until it is archived to the first archive root.
func archive(path string) error {
	if err := closeLog(path); err != nil {
		return err
	}
	if err := cluster.SetAttr(path, "archive", "default"); err != nil {
		return err
	}
	return cluster.WaitFor(longPatience, cluster.AttrIs(path, "state", "archived"))
}

// fillLarge appends so many large records, in the form that oneLarge checks.
func fillLarge(f log, records int) (outcome, error) {
	return oneLarge.run([]log{f}, forRecords(records))
}

// waitForReplica waits until a node itself holds the last of a log's records.
func waitForReplica(n *cluster.Node, name string, records int) error {
	return cluster.WaitFor(longPatience, func() error {
		_, err := readStart(n.Path(fmt.Sprintf("%s@local,record=%d", name, records-1)), headerBytes)
		return err
	})
}
