package main

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

const (
	manySegments = 20_000
	tinySegment  = 4 * kib

	segmentCount    metric = "segments"
	catTime         metric = "ms to `cat`"
	lookupTime      metric = "ms to look up"
	startupSegments metric = "segments opened by start-up"
)

func segmentsRow() row {
	return row{
		id: "segments", title: "1 node, one log of 20,000 segments of 4 KiB, `ulimit -n 256`",
		metrics: []metric{segmentCount, recordRate, catTime, lookupTime, readyTime, startupSegments},
		// Start-up may open two segments: the log's live one and the catalogue's.
		targets:    []target{atMost(startupSegments, 2)},
		contenders: []contender{{"tlogfs", prepareSegments}},
	}
}

func prepareSegments(s *stage) (turn, error) {
	c, err := s.startCluster(cluster.Config{
		Args:      []string{"--segment-size", strconv.Itoa(tinySegment)},
		Configure: func(n *cluster.Node) { n.Prefix = []string{"prlimit", "--nofile=256"} },
	})
	if err != nil {
		return nil, err
	}
	node := c.Nodes[0]
	records := s.scaled(manySegments)
	f := file{path: node.Path("log")}
	if err := f.create(); err != nil {
		return nil, err
	}
	// Each record fills a segment.
	l := load{writers: 1, logs: 1, size: tinySegment}
	filled, err := l.run([]log{f}, forRecords(records))
	if err != nil {
		return nil, err
	}
	return func() (sample, error) {
		values, err := restartWatched(node)
		if err != nil {
			return sample{}, err
		}
		if int(values[segmentCount]) < records {
			return sample{}, fmt.Errorf("the node has %.0f segments, want %d", values[segmentCount], records)
		}
		wanted := rand.IntN(records)
		lookup, lookupErr := timed(func() error {
			record, err := readStart(fmt.Sprintf("%s@record=%d", f.path, wanted), l.size)
			if err == nil && !bytes.Equal(record[headerBytes:], body(0, wanted, l.size)) {
				return fmt.Errorf("looking up record %d gave other bytes", wanted)
			}
			return err
		})
		cat, catErr := timed(func() error { return drain(s, f, l.size, records) })
		values[recordRate] = filled.sample().Values[recordRate]
		values[lookupTime] = milliseconds(lookup)
		values[catTime] = milliseconds(cat)
		return sample{Values: values, Note: "the appends were timed once"}, errors.Join(lookupErr, catErr, l.check([]log{f}, filled.written))
	}, nil
}

// restartWatched counts the segments that a restart opens. It includes the first request
// for the log, because the node could defer opening the log until then.
func restartWatched(node *cluster.Node) (map[metric]float64, error) {
	node.Kill()
	watch, err := watchSegments(node.Data)
	if err != nil {
		return nil, err
	}
	defer watch.Close()
	elapsed, err := timed(func() error {
		if err := node.Start(); err != nil {
			return err
		}
		_, err := cluster.GetAttr(node.Path("log"), "next")
		return err
	})
	touched, watchErr := watch.touched()
	return map[metric]float64{
		segmentCount: float64(watch.segments), readyTime: milliseconds(elapsed), startupSegments: float64(touched),
	}, errors.Join(err, watchErr)
}
