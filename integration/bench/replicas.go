package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

func replicaRows() []row {
	z := sizes{50, "MiB"}
	sized := func(id, title string, nodes int, prepare func(*stage, *cluster.Cluster, int) (timedWork, error)) row {
		return row{id: id, title: title, metrics: z.metrics(), contenders: []contender{
			onCluster(nodes, func(s *stage, c *cluster.Cluster) (turn, error) {
				return z.turn(s, func(size int) (timedWork, error) { return prepare(s, c, size*mib/largeRecord) })
			}),
		}}
	}
	return []row{
		sized("restart", "1 node, from `kill -9` after appending until a read of the last record", 1, restarting),
		sized("catch-up", "3 nodes, from starting a node that missed appends until it holds them", 3, catchingUp),
		sized("remote-read", "4 nodes, `cat` on the node with no replica", 4, readingRemotely),
	}
}

func restarting(s *stage, c *cluster.Cluster, records int) (timedWork, error) {
	return func() (time.Duration, error) {
		f, err := mounts{c, atLeader}.createReplicated(s.newName())
		if err != nil {
			return 0, err
		}
		if _, err := fillLarge(f, records); err != nil {
			return 0, err
		}
		f.node.Kill()
		return timeReturn(f.node, f, records)
	}, nil
}

func catchingUp(s *stage, c *cluster.Cluster, records int) (timedWork, error) {
	return func() (time.Duration, error) {
		f, err := mounts{c, atLeader}.createReplicated(s.newName())
		if err != nil {
			return 0, err
		}
		absent := c.Others(f.node)[0]
		if err := absent.Stop(); err != nil {
			return 0, err
		}
		if _, err := fillLarge(f, records); err != nil {
			return 0, err
		}
		return timeReturn(absent, f, records)
	}, nil
}

// timeReturn starts a node and times it until it holds f. It then checks that
// copy, and removes the log.
func timeReturn(n *cluster.Node, f replicatedFile, records int) (time.Duration, error) {
	elapsed, err := timed(func() error {
		if err := n.Start(); err != nil {
			return err
		}
		return waitForReplica(n, f.name, records)
	})
	if err != nil {
		return 0, err
	}
	return elapsed, errors.Join(oneLarge.check([]log{file{path: n.Path(f.name + "@local")}}, []int{records}), f.remove())
}

func readingRemotely(s *stage, c *cluster.Cluster, records int) (timedWork, error) {
	f, err := mounts{c, atLeader}.createReplicated(s.newName())
	if err != nil {
		return nil, err
	}
	if _, err := fillLarge(f, records); err != nil {
		return nil, err
	}
	holders, err := cluster.GetAttr(f.path, "nodes")
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(c.Nodes, func(n *cluster.Node) bool { return !strings.Contains(holders, n.Name) })
	if i < 0 {
		return nil, fmt.Errorf("every node holds a replica: %s", holders)
	}
	remote := file{path: c.Nodes[i].Path(f.name)}
	return func() (time.Duration, error) {
		return timed(func() error { return drain(s, remote, largeRecord, records) })
	}, oneLarge.check([]log{remote}, []int{records})
}
