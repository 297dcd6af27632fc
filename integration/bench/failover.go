package main

import (
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tlogfs/tlogfs/integration/cluster"
	"golang.org/x/sync/errgroup"
)

func failoverRow() row {
	const killed, frozen metric = "longest append if killed, ms", "longest append if frozen, ms"
	kill := func(n *cluster.Node) error { n.Kill(); return nil }
	return row{
		id: "failover", title: "3 nodes, the leader lost under a writer on another node; no append may fail",
		metrics: []metric{killed, frozen}, targets: []target{atMost(killed, 2000), atMost(frozen, 2000)},
		contenders: []contender{onCluster(3, func(s *stage, c *cluster.Cluster) (turn, error) {
			return func() (sample, error) {
				ifKilled, err := failOver(s, c, kill)
				if err != nil {
					return sample{}, err
				}
				ifFrozen, err := failOver(s, c, func(n *cluster.Node) error { return n.Pause() })
				return sample{Values: map[metric]float64{killed: milliseconds(ifKilled), frozen: milliseconds(ifFrozen)}}, err
			}, nil
		})},
	}
}

// failOver returns the longest append of a writer that carries on while its log's leader is lost.
func failOver(s *stage, c *cluster.Cluster, lose func(*cluster.Node) error) (time.Duration, error) {
	// The loss comes early, before leadership can move to the writer's node.
	const recordsBefore, recordsAfter = 20, 200
	f, err := mounts{c, atFollower}.createReplicated(s.newName())
	if err != nil {
		return 0, err
	}
	leader, err := c.Leader(f.path)
	if err != nil {
		return 0, err
	}
	var losing errgroup.Group
	var lost atomic.Bool
	remaining := recordsAfter
	result, err := oneSmall.run([]log{f}, func(written int) bool {
		if written == recordsBefore {
			losing.Go(func() error {
				defer lost.Store(true)
				if now, err := c.Leader(f.path); now != leader {
					return errors.Join(err, errors.New("leadership moved before the loss"))
				}
				return lose(leader)
			})
		}
		if lost.Load() {
			remaining--
		}
		return remaining == 0
	})
	if err := errors.Join(err, losing.Wait()); err != nil {
		return 0, err
	}
	if leader.Running() {
		leader.Kill()
	}
	return slices.Max(result.latencies), errors.Join(oneSmall.check([]log{f}, result.written), leader.Start(), f.remove())
}
