package main

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

const (
	idleLogs = 10_000
	// quiesceTime lets groups stop ticking before idleness is measured.
	quiesceTime = 3 * time.Second
	idleWindow  = 5 * time.Second

	idleCPU          metric = "% of a core"
	residentMemory   metric = "MiB resident"
	descriptorCount  metric = "descriptors"
	descriptorGrowth metric = "descriptors more than at half the logs"
	readyTime        metric = "ms from start to ready"
)

func idleRow() row {
	return row{
		id: "idle", title: "3 nodes, 10,000 idle logs of one record; the worst node",
		metrics: []metric{idleCPU, residentMemory, descriptorCount, descriptorGrowth, readyTime},
		// Connections come and go, so a few descriptors are not growth.
		targets:    []target{atMost(idleCPU, 3), atMost(residentMemory, 300), atMost(descriptorGrowth, 16), atMost(readyTime, 5000)},
		contenders: []contender{onCluster(3, prepareIdle)},
	}
}

func usages(c *cluster.Cluster) ([]cluster.Usage, error) {
	all := make([]cluster.Usage, len(c.Nodes))
	return all, inParallel(len(all), func(i int) (err error) {
		all[i], err = c.Nodes[i].Usage()
		return err
	})
}

// An idleUsage is a node's usage at the end of idleWindow, and its share of a core during it.
type idleUsage struct {
	cluster.Usage
	percentOfCore float64
}

func watchIdle(c *cluster.Cluster) ([]idleUsage, error) {
	before, beforeErr := usages(c)
	time.Sleep(idleWindow)
	after, afterErr := usages(c)
	var all []idleUsage
	for i, usage := range after {
		all = append(all, idleUsage{usage, 100 * (usage.CPU - before[i].CPU).Seconds() / idleWindow.Seconds()})
	}
	return all, errors.Join(beforeErr, afterErr)
}

func prepareIdle(s *stage, c *cluster.Cluster) (turn, error) {
	half := s.scaled(idleLogs) / 2
	path := func(node, number int) string { return c.Nodes[node%len(c.Nodes)].Path(fmt.Sprint("log", number)) }
	createHalf := func(first int) error {
		return inParallel(half, func(i int) error { return os.WriteFile(path(i, first+i), []byte(line(first+i)), 0o644) })
	}
	if err := createHalf(0); err != nil {
		return nil, err
	}
	atHalf, err := usages(c)
	if err := errors.Join(err, createHalf(half)); err != nil {
		return nil, err
	}
	// The same node restarts each round, so the others show a long-running node's use.
	restarted := c.Nodes[0]
	return func() (sample, error) {
		time.Sleep(quiesceTime)
		nodes, err := watchIdle(c)
		if err := errors.Join(err, restarted.Stop()); err != nil {
			return sample{}, err
		}
		worst := map[metric]float64{}
		for i, usage := range nodes {
			worst[idleCPU] = max(worst[idleCPU], usage.percentOfCore)
			worst[residentMemory] = max(worst[residentMemory], float64(usage.RSSBytes)/mib)
			worst[descriptorCount] = max(worst[descriptorCount], float64(usage.Descriptors))
			worst[descriptorGrowth] = max(worst[descriptorGrowth], float64(usage.Descriptors-atHalf[i].Descriptors))
		}
		elapsed, err := timed(restarted.Start)
		if err != nil {
			return sample{}, err
		}
		worst[readyTime] = milliseconds(elapsed)
		for number := 0; number < 2*half; number += 97 {
			if text, err := os.ReadFile(path(0, number)); err != nil || string(text) != line(number) {
				return sample{}, errors.Join(fmt.Errorf("log %d holds %q after the restart", number, text), err)
			}
		}
		return sample{Values: worst}, nil
	}, nil
}
