package main

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/tlogfs/tlogfs/integration/cluster"
	"golang.org/x/sys/unix"
)

const (
	bigLogBytes = 10 * gib

	peakMemory      metric = "MiB at the peak"
	writeRate       metric = "write, MB/s"
	readRate        metric = "read and check, MB/s"
	rebuildRate     metric = "rebuild, MB/s"
	archiveRate     metric = "archive, MB/s"
	archiveReadRate metric = "read and check the archive, MB/s"
)

func bigLogRow() row {
	return row{
		id: "big", title: "3 nodes, a 10 GiB log: write, read, rebuild a wiped replica, archive; the worst node, in one round",
		metrics: []metric{peakMemory, writeRate, readRate, rebuildRate, archiveRate, archiveReadRate},
		targets: []target{atMost(peakMemory, 256)}, maxRounds: 1,
		contenders: []contender{{"tlogfs", prepareBigLog}},
	}
}

func prepareBigLog(s *stage) (turn, error) {
	records := s.scaled(bigLogBytes / largeRecord)
	var disk unix.Statfs_t
	if err := unix.Statfs(s.dir, &disk); err != nil {
		return nil, err
	}
	// The row needs room for three replicas and the archive, and half a copy as a margin.
	if need, free := records*largeRecord*9/2, int(disk.Bavail)*int(disk.Bsize); free < need {
		return nil, fmt.Errorf("%s has %d GiB free, and this row needs %d", s.dir, free/gib, need/gib)
	}
	root := filepath.Join(s.group.Dir, "archive")
	if err := os.Mkdir(root, 0o755); err != nil {
		return nil, err
	}
	c, err := s.startCluster(cluster.Config{Nodes: 3, Args: []string{"--archive-root", "file://" + root}})
	return func() (sample, error) { return handleBigLog(s, c, records) }, err
}

func handleBigLog(s *stage, c *cluster.Cluster, records int) (sample, error) {
	f, err := mounts{c, atLeader}.createReplicated(s.newName())
	if err != nil {
		return sample{}, err
	}
	wiped := c.Others(f.node)[0]
	checkOnWiped := func() error { return oneLarge.check([]log{file{path: wiped.Path(f.name)}}, []int{records}) }
	values := map[metric]float64{}
	for _, step := range []struct {
		rate metric
		do   func() error
	}{
		{writeRate, func() error { _, err := fillLarge(f, records); return err }},
		{readRate, checkOnWiped},
		{rebuildRate, func() error { return rebuild(wiped, f.name, records) }},
		{archiveRate, func() error { return archive(f.path) }},
		{archiveReadRate, checkOnWiped},
	} {
		elapsed, err := timed(step.do)
		if err != nil {
			return sample{}, fmt.Errorf("%s: %w", step.rate, err)
		}
		values[step.rate] = float64(records*largeRecord) / 1e6 / elapsed.Seconds()
		// The peak is read after each step, because a restart resets it.
		all, err := usages(c)
		if err != nil {
			return sample{}, err
		}
		for _, usage := range all {
			values[peakMemory] = max(values[peakMemory], float64(usage.PeakRSSBytes)/mib)
		}
	}
	return sample{Values: values}, f.remove()
}

func rebuild(n *cluster.Node, name string, records int) error {
	n.Kill()
	if err := n.Wipe(); err != nil {
		return err
	}
	if err := n.Start(); err != nil {
		return err
	}
	return waitForReplica(n, name, records)
}
