package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tlogfs/tlogfs/integration/cluster"
	"golang.org/x/sys/unix"
)

const (
	rebuiltLogBytes = gib

	tailAlone    metric = "p99 alone, ms"
	worstAlone   metric = "worst alone, ms"
	tailRebuild  metric = "p99 during the rebuild, ms"
	worstRebuild metric = "worst during the rebuild, ms"
)

// rebuildRow shows whether the disk reads of a rebuild delay another log that the same node leads.
func rebuildRow() row {
	return row{
		id: "beside-rebuild", title: "3 nodes, 1 writer of 128 B while its node rebuilds a wiped replica of an uncached 1 GiB log",
		metrics:    []metric{tailAlone, worstAlone, tailRebuild, worstRebuild, rebuildRate},
		maxRounds:  3,
		contenders: []contender{onCluster(3, prepareRebuild)},
	}
}

func prepareRebuild(s *stage, c *cluster.Cluster) (turn, error) {
	large, err := mounts{c, atLeader}.createReplicated(s.newName())
	if err != nil {
		return nil, err
	}
	records := s.scaled(rebuiltLogBytes / largeRecord)
	_, err = fillLarge(large, records)
	return func() (sample, error) { return appendBesideRebuild(s, large, records) }, err
}

func appendBesideRebuild(s *stage, large replicatedFile, records int) (sample, error) {
	c := large.cluster
	sender, err := c.Leader(large.path)
	if err != nil {
		return sample{}, err
	}
	small, err := createLedBy(s, c, sender)
	if err != nil {
		return sample{}, err
	}
	alone, err := oneSmall.run([]log{small}, forDuration(s.duration))
	if err != nil {
		return sample{}, err
	}
	if err := errors.Join(oneSmall.check([]log{small}, alone.written), small.remove()); err != nil {
		return sample{}, err
	}

	small, err = createLedBy(s, c, sender)
	if err != nil {
		return sample{}, err
	}
	wiped := c.Others(sender)[0]
	wiped.Kill()
	if err := errors.Join(wiped.Wipe(), s.flushDisk()); err != nil {
		return sample{}, err
	}
	for _, n := range c.Others(wiped) {
		if err := evictSegments(n.Data); err != nil {
			return sample{}, err
		}
	}
	during, err := appendDuring(small, func() error {
		if err := wiped.Start(); err != nil {
			return err
		}
		return waitForReplica(wiped, large.name, records)
	})
	if err != nil {
		return sample{}, err
	}
	got := sample{Values: map[metric]float64{
		tailAlone:    alone.sample().Values[tailLatency],
		worstAlone:   milliseconds(slices.Max(alone.latencies)),
		tailRebuild:  during.sample().Values[tailLatency],
		worstRebuild: milliseconds(slices.Max(during.latencies)),
		rebuildRate:  float64(records*largeRecord) / 1e6 / during.elapsed.Seconds(),
	}}
	return got, errors.Join(
		oneSmall.check([]log{small}, during.written),
		small.remove(),
		oneLarge.check([]log{file{path: wiped.Path(large.name + "@local")}}, []int{records}),
		waitForVoters(large),
	)
}

// createLedBy creates logs until one is led by the given node, and removes the others.
func createLedBy(s *stage, c *cluster.Cluster, leader *cluster.Node) (replicatedFile, error) {
	var f replicatedFile
	err := cluster.WaitFor(cluster.Patience, func() error {
		name := s.newName()
		f = replicatedFile{file: file{path: leader.Path(name)}, name: name, cluster: c, node: leader}
		if err := f.create(); err != nil {
			return err
		}
		if err := cluster.AttrIs(f.path, "leader", leader.Name)(); err != nil {
			return errors.Join(err, f.remove())
		}
		return nil
	})
	return f, err
}

// waitForVoters waits until every node has a vote in a log, so that the next round may wipe one.
func waitForVoters(f replicatedFile) error {
	return cluster.WaitFor(cluster.Patience, func() error {
		voters, err := cluster.GetAttr(f.path, "nodes")
		if err == nil && len(strings.Split(voters, ",")) != len(f.cluster.Nodes) {
			return fmt.Errorf("the voters of %s are %s", f.name, voters)
		}
		return err
	})
}

// evictSegments drops a node's segment files from the page cache. They must have been synced.
func evictSegments(dataDir string) error {
	return filepath.WalkDir(dataDir, func(path string, _ fs.DirEntry, err error) error {
		if err == nil && strings.HasSuffix(path, segmentSuffix) {
			err = evict(path)
		}
		// The node may still be deleting the files of a removed log.
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
}

func evict(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	return os.NewSyscallError("fadvise", unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED))
}
