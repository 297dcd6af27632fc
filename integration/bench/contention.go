package main

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

// A disturbance prepares its work, and returns a function to run while a writer appends on victim.
type disturbance func(s *stage, c *cluster.Cluster, victim *cluster.Node) (run func() error, err error)

// contentionRows repeat the load of rows 1 and 4 beside other work, and are meant to be compared with those rows.
func contentionRows() []row {
	disturbed := func(id, title string, nodes int, d disturbance) row {
		return row{id: id, title: title, metrics: smallMetrics, contenders: []contender{
			onCluster(nodes, func(s *stage, c *cluster.Cluster) (turn, error) {
				return func() (sample, error) { return appendBeside(s, c, d) }, nil
			}),
		}}
	}
	return []row{
		disturbed("beside-bulk", "3 nodes, 1 writer of 128 B while another log takes 512 KiB records", 3, bulkWriter),
		disturbed("beside-archive", "1 node, 1 writer of 128 B while a 512 MiB log is archived", 1, archiver),
		rebuildRow(),
		disturbed("slow-follower", "3 nodes, 1 writer of 128 B while a follower is frozen 90 ms in every 100", 3, slowFollower),
	}
}

func appendBeside(s *stage, c *cluster.Cluster, prepare disturbance) (sample, error) {
	f, err := mounts{c, atLeader}.createReplicated(s.newName())
	if err != nil {
		return sample{}, err
	}
	disturb, err := prepare(s, c, f.node)
	if err != nil {
		return sample{}, err
	}
	result, err := appendDuring(f, disturb)
	if err != nil {
		return sample{}, err
	}
	return result.sample(), errors.Join(oneSmall.check([]log{f}, result.written), f.remove())
}

// appendDuring has one writer append small records to f for as long as work runs.
func appendDuring(f log, work func() error) (outcome, error) {
	var over atomic.Bool
	worked := make(chan error, 1)
	go func() {
		worked <- work()
		over.Store(true)
	}()
	result, err := oneSmall.run([]log{f}, func(written int) bool { return written > 0 && over.Load() })
	return result, errors.Join(err, <-worked)
}

func bulkWriter(s *stage, _ *cluster.Cluster, victim *cluster.Node) (func() error, error) {
	bulk, err := mount{dir: victim.Mount}.create(s.newName())
	if err != nil {
		return nil, err
	}
	return func() error {
		w, err := bulk.openWriter(oneLarge)
		if err != nil {
			return err
		}
		_, _, err = oneLarge.write(w, 0, forDuration(s.duration))
		return errors.Join(err, w.Close(), bulk.remove())
	}, nil
}

func archiver(s *stage, _ *cluster.Cluster, victim *cluster.Node) (func() error, error) {
	f := file{path: victim.Path(s.newName())}
	if err := f.create(); err != nil {
		return nil, err
	}
	_, err := fillLarge(f, s.scaled(512*mib/largeRecord))
	return func() error { return archive(f.path) }, err
}

func slowFollower(s *stage, c *cluster.Cluster, victim *cluster.Node) (func() error, error) {
	follower := c.Others(victim)[0]
	return func() error {
		for end := time.Now().Add(s.duration); time.Now().Before(end); {
			if err := follower.Pause(); err != nil {
				return err
			}
			time.Sleep(90 * time.Millisecond)
			if err := follower.Resume(); err != nil {
				return err
			}
			time.Sleep(10 * time.Millisecond)
		}
		return nil
	}, nil
}
