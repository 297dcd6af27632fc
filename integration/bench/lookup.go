package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

const (
	lookupsPerTurn = 200

	recordSlowdown metric = "times slower by record"
	timeSlowdown   metric = "times slower by time"
	lookupSegments metric = "most segments opened by one"
)

var (
	lookupSizes = [2]int{1_000_000, 100_000_000}
	// These metrics are in the order of lookupSizes.
	byRecordTime = [2]metric{"1M by record, ms", "100M by record, ms"}
	byTimeTime   = [2]metric{"1M by time, ms", "100M by time, ms"}
)

func lookupRow() row {
	return row{
		id: "lookup", title: "1 node, open a view at a random place and read one record, in 1 million and 100 million lines, after a restart",
		metrics:    []metric{byRecordTime[0], byRecordTime[1], recordSlowdown, byTimeTime[0], byTimeTime[1], timeSlowdown, lookupSegments},
		targets:    []target{atMost(recordSlowdown, 2), atMost(timeSlowdown, 2), atMost(lookupSegments, 1)},
		contenders: []contender{onCluster(1, prepareLookups)},
	}
}

// A probe is a view and the record it must start with.
type probe struct {
	view   string
	record int
}

func prepareLookups(s *stage, c *cluster.Cluster) (turn, error) {
	node := c.Nodes[0]
	probes := map[metric][]probe{}
	for i, size := range lookupSizes {
		path := node.Path(s.newName())
		records := s.scaled(size)
		if err := createLineLog(path, records); err != nil {
			return nil, err
		}
		random := rand.New(rand.NewPCG(1, uint64(i)))
		for range lookupsPerTurn {
			record := random.IntN(records)
			byTime, err := timeProbe(path, random.IntN(records))
			if err != nil {
				return nil, err
			}
			probes[byRecordTime[i]] = append(probes[byRecordTime[i]], probe{fmt.Sprintf("%s@record=%d", path, record), record})
			probes[byTimeTime[i]] = append(probes[byTimeTime[i]], byTime)
		}
	}
	return lookupTurn(node, probes, byRecordTime, byTimeTime), nil
}

// lookupTurn times each set of probes, and compares the second of each pair with the first.
func lookupTurn(node *cluster.Node, probes map[metric][]probe, byRecord, byTime [2]metric) turn {
	return func() (sample, error) {
		values := map[metric]float64{}
		for m, each := range probes {
			median, touched, err := timeLookups(node, each)
			if err != nil {
				return sample{}, err
			}
			values[m] = median
			values[lookupSegments] = max(values[lookupSegments], float64(touched))
		}
		values[recordSlowdown] = values[byRecord[1]] / values[byRecord[0]]
		values[timeSlowdown] = values[byTime[1]] / values[byTime[0]]
		return sample{Values: values}, nil
	}
}

// timeProbe seeks to a record's time. Records share times, so it checks that the
// view starts at the first of those that have it.
func timeProbe(path string, record int) (probe, error) {
	at, err := commitTime(path, record)
	if err != nil {
		return probe{}, err
	}
	p := probe{view: path + "@since=" + at}
	found, err := readStart(p.view, lineBytes)
	if err != nil {
		return p, err
	}
	if p.record, err = strconv.Atoi(string(found[:lineBytes-1])); err != nil {
		return p, err
	}
	for _, neighbour := range []int{p.record, max(p.record-1, 0)} {
		its, err := commitTime(path, neighbour)
		if err != nil {
			return p, err
		}
		if (its == at) != (neighbour == p.record) {
			return p, fmt.Errorf("%s starts at record %d, but record %d has the time %s", p.view, p.record, neighbour, its)
		}
	}
	return p, nil
}

// timeLookups restarts the node, so that no earlier lookup helps.
func timeLookups(node *cluster.Node, probes []probe) (medianMilliseconds float64, mostSegments int, err error) {
	if err := node.Restart(); err != nil {
		return 0, 0, err
	}
	// The first use of a log opens its live segment, which must not be counted against the lookup.
	if _, err := readStart(probes[0].view, lineBytes); err != nil {
		return 0, 0, err
	}
	watch, err := watchSegments(node.Data)
	if err != nil {
		return 0, 0, err
	}
	defer watch.Close()
	var latencies []time.Duration
	for _, p := range probes[1:] {
		began := time.Now()
		found, err := readStart(p.view, lineBytes)
		latencies = append(latencies, time.Since(began))
		touched, watchErr := watch.touched()
		if err := errors.Join(err, watchErr); err != nil {
			return 0, 0, err
		}
		if string(found) != line(p.record) {
			return 0, 0, fmt.Errorf("%s starts with %q, want record %d", p.view, found, p.record)
		}
		mostSegments = max(mostSegments, touched)
	}
	return latencySample(latencies).Values[medianLatency], mostSegments, nil
}
