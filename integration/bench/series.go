package main

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tlogfs/tlogfs/integration/cluster"
	"golang.org/x/sync/errgroup"
)

func seriesRows() []row {
	return []row{seriesLookupRow(), seriesCatRow(), rotationRow(), policyRotationRow()}
}

// createSeries makes a series of logs, each with the records that fill gives it.
func createSeries(path, name string, logs int, fill func(log int) error) error {
	if err := createLineLog(path, 0); err != nil {
		return err
	}
	for i := range logs {
		if i > 0 {
			if err := cluster.SetAttr(path, "rotate", fmt.Sprint(name, ".", i-1)); err != nil {
				return err
			}
		}
		if err := fill(i); err != nil {
			return err
		}
	}
	return nil
}

func seriesLookupRow() row {
	byRecord := [2]metric{"100 logs by record, ms", "10,000 logs by record, ms"}
	byTime := [2]metric{"100 logs by time, ms", "10,000 logs by time, ms"}
	return row{
		id: "series-lookup", title: "1 node, open a view at a random place in a series of 100 and of 10,000 logs and read one record, after a restart",
		metrics: []metric{byRecord[0], byRecord[1], recordSlowdown, byTime[0], byTime[1], timeSlowdown, lookupSegments},
		targets: []target{atMost(recordSlowdown, 2), atMost(timeSlowdown, 2), atMost(lookupSegments, 1)}, maxRounds: 3,
		contenders: []contender{onCluster(1, func(s *stage, c *cluster.Cluster) (turn, error) {
			probes := map[metric][]probe{}
			for i, logs := range []int{100, max(s.scaled(10_000), 100)} {
				var err error
				if probes[byRecord[i]], probes[byTime[i]], err = prepareSeriesProbes(c.Nodes[0], s.newName(), logs); err != nil {
					return nil, err
				}
			}
			return lookupTurn(c.Nodes[0], probes, byRecord, byTime), nil
		})},
	}
}

// prepareSeriesProbes makes a series. Each probe of a kind lies in another log, so that none finds its log loaded, however few there are.
func prepareSeriesProbes(node *cluster.Node, name string, logs int) (byRecord, byTime []probe, err error) {
	const linesPerLog, probes = 10, 90
	path := node.Path(name)
	err = createSeries(path, name, logs, func(log int) error {
		var text strings.Builder
		for i := range linesPerLog {
			text.WriteString(line(log*linesPerLog + i))
		}
		return cluster.AppendTo(path, text.String())
	})
	if err != nil {
		return nil, nil, err
	}
	random := rand.New(rand.NewPCG(1, uint64(logs)))
	for _, log := range random.Perm(logs - 1)[:probes] {
		first := log * linesPerLog
		at, err := commitTime(fmt.Sprint(path, ".", log), first)
		if err != nil {
			return nil, nil, err
		}
		record := first + random.IntN(linesPerLog)
		byRecord = append(byRecord, probe{fmt.Sprintf("%s@series,record=%d,before=%d", path, record, record+1), record})
		byTime = append(byTime, probe{fmt.Sprintf("%s@series,since=%s,before=%d", path, at, first+1), first})
	}
	return byRecord, byTime, nil
}

func seriesCatRow() row {
	const logs, linesPerLog = 64, 400_000
	catting := func(name string, logs, lines int, suffix string) contender {
		c := onCluster(1, func(s *stage, c *cluster.Cluster) (turn, error) {
			name, lines := s.newName(), s.scaled(lines)
			path := c.Nodes[0].Path(name)
			err := createSeries(path, name, logs, func(int) error { return appendLines(path, lines) })
			return func() (sample, error) { return timeCat(path+suffix, int64(logs*lines*lineBytes)) }, err
		})
		c.name = name
		return c
	}
	return row{
		id: "series-cat", title: "1 node, read 256 MB of lines as a series of 64 logs and as one log", metrics: []metric{byteRate},
		contenders: []contender{catting("tlogfs-series", logs, linesPerLog, "@series"), catting("tlogfs-log", 1, logs*linesPerLog, "")},
		targets:    []target{beats("tlogfs-series", "tlogfs-log", byteRate, 0.8)},
	}
}

// timeCat reads a file with the buffer that cat(1) has.
func timeCat(path string, want int64) (sample, error) {
	began := time.Now()
	f, err := os.Open(path)
	if err != nil {
		return sample{}, err
	}
	defer f.Close()
	// The wrappers hide the methods with which CopyBuffer would choose another buffer.
	got, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, struct{ io.Reader }{f}, make([]byte, 128*kib))
	if err == nil && got != want {
		err = fmt.Errorf("%s has %d bytes, want %d", path, got, want)
	}
	return sample{Values: map[metric]float64{byteRate: float64(got) / 1e6 / time.Since(began).Seconds()}}, err
}

func rotationRow() row {
	const usual, longest metric = "median pause, ms", "longest pause, ms"
	return row{
		id: "rotation", title: "3 nodes, the longest append around each of 20 rotations, 1 writer, 128 B",
		metrics: []metric{usual, longest}, targets: []target{atMost(longest, 20)},
		contenders: []contender{onCluster(3, func(s *stage, c *cluster.Cluster) (turn, error) {
			return func() (sample, error) {
				pauses, err := timeRotations(c, s.newName())
				if err != nil {
					return sample{}, err
				}
				return sample{Values: map[metric]float64{usual: milliseconds(pauses[len(pauses)/2]), longest: milliseconds(slices.Max(pauses))}}, nil
			}, nil
		})},
	}
}

// timeRotations rotates a log through each node in turn, under a writer. It returns the longest append around each rotation, in order of length.
func timeRotations(c *cluster.Cluster, name string) (pauses []time.Duration, err error) {
	const rotations, settle = 20, 50 * time.Millisecond
	path := c.Nodes[0].Path(name)
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	var round atomic.Int64
	var rotating errgroup.Group
	rotating.Go(func() (err error) {
		defer round.Store(rotations + 1)
		for i := 0; i < rotations && err == nil; i++ {
			time.Sleep(settle)
			round.Add(1)
			err = cluster.SetAttr(c.Nodes[i%len(c.Nodes)].Path(name), "rotate", fmt.Sprint(name, ".", i))
		}
		time.Sleep(settle)
		return err
	})
	pauses = make([]time.Duration, rotations+2)
	record, written := make([]byte, smallRecord), 0
	for ; err == nil && round.Load() <= rotations; written++ {
		began := time.Now()
		_, err = f.Write(record)
		i := round.Load()
		pauses[i] = max(pauses[i], time.Since(began))
	}
	if err := errors.Join(err, rotating.Wait()); err != nil {
		return nil, err
	}
	return slices.Sorted(slices.Values(pauses[1 : rotations+1])), cluster.AttrIs(path, "next", fmt.Sprint(written))()
}

func policyRotationRow() row {
	const usual, longest metric = "median pause, ms", "longest pause, ms"
	return row{
		id: "rotation-policy", title: "3 nodes, the append that meets each of 20 rotations by rotate.bytes, 1 writer, 128 B",
		metrics: []metric{usual, longest}, targets: []target{atMost(longest, 20)},
		contenders: []contender{onCluster(3, func(s *stage, c *cluster.Cluster) (turn, error) {
			return func() (sample, error) {
				pauses, err := timePolicyRotations(c.Nodes[0].Path(s.newName()))
				if err != nil {
					return sample{}, err
				}
				return sample{Values: map[metric]float64{usual: milliseconds(pauses[len(pauses)/2]), longest: milliseconds(slices.Max(pauses))}}, nil
			}, nil
		})},
	}
}

// timePolicyRotations returns how long the first append of each successor took, in order of length.
func timePolicyRotations(path string) (pauses []time.Duration, err error) {
	const rotations, recordsPerLog = 20, 200
	f, err := cluster.OpenToAppend(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	err = cluster.SetAttr(path, "rotate.bytes", fmt.Sprint(recordsPerLog*smallRecord))
	record := make([]byte, smallRecord)
	for i := 0; err == nil && i <= rotations*recordsPerLog; i++ {
		began := time.Now()
		_, err = f.Write(record)
		if i > 0 && i%recordsPerLog == 0 {
			pauses = append(pauses, time.Since(began))
		}
	}
	if err != nil {
		return nil, err
	}
	return slices.Sorted(slices.Values(pauses)), cluster.AttrIs(path, "first", fmt.Sprint(rotations*recordsPerLog))()
}
