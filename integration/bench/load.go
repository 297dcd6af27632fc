package main

import (
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// A load is writers appending as fast as they are acknowledged.
type load struct {
	writers, logs int
	size          int // of a record, in bytes
	// streamed lets writers queue records without waiting for each.
	streamed bool
}

// An outcome is what a load achieved.
type outcome struct {
	size      int
	written   []int // by writer
	latencies []time.Duration
	elapsed   time.Duration
}

// A limit tells a writer that has written so many records whether to stop.
type limit func(written int) bool

func forRecords(count int) limit { return func(written int) bool { return written >= count } }

// forDuration counts from its first call.
func forDuration(d time.Duration) limit {
	var over atomic.Bool
	start := sync.OnceFunc(func() { time.AfterFunc(d, func() { over.Store(true) }) })
	return func(written int) bool {
		start()
		return written > 0 && over.Load()
	}
}

func (l load) createLogs(s *stage, sys system) ([]log, error) {
	logs := make([]log, l.logs)
	return logs, inParallel(len(logs), func(i int) (err error) {
		logs[i], err = sys.create(s.newName())
		return err
	})
}

func removeLogs(logs []log) error {
	return inParallel(len(logs), func(i int) error { return logs[i].remove() })
}

// inParallel does untimed work for each number below count.
func inParallel(count int, do func(int) error) error {
	var workers errgroup.Group
	workers.SetLimit(32)
	for i := range count {
		workers.Go(func() error { return do(i) })
	}
	return workers.Wait()
}

// run spreads the writers over logs. The time runs from when all are open until
// the last has closed.
func (l load) run(logs []log, done limit) (outcome, error) {
	_, blocking := logs[0].(fileLog)
	if blocking {
		// A goroutine in a system call keeps its P for a while, so with too few Ps
		// the other writers would queue behind it.
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(l.writers + runtime.NumCPU()))
	}
	noise()
	written := make([]int, l.writers)
	latencies := make([][]time.Duration, l.writers)
	var opened sync.WaitGroup
	var writers errgroup.Group
	start := make(chan struct{})
	opened.Add(l.writers)
	for i := range l.writers {
		writers.Go(func() error {
			if blocking {
				runtime.LockOSThread()
				defer runtime.UnlockOSThread()
			}
			w, err := logs[i%len(logs)].openWriter(l)
			opened.Done()
			if err != nil {
				return err
			}
			<-start
			written[i], latencies[i], err = l.write(w, i, done)
			return errors.Join(err, w.Close())
		})
	}
	opened.Wait()
	began := time.Now()
	close(start)
	err := writers.Wait()
	elapsed := time.Since(began)
	return outcome{size: l.size, written: written, latencies: slices.Concat(latencies...), elapsed: elapsed}, err
}

func (l load) write(w writer, number int, done limit) (written int, latencies []time.Duration, err error) {
	record := make([]byte, l.size)
	for ; err == nil && !done(written); written++ {
		fillRecord(record, number, written)
		if l.streamed {
			err = w.append(record)
			continue
		}
		began := time.Now()
		err = w.append(record)
		latencies = append(latencies, time.Since(began))
	}
	return written, latencies, err
}

func (o outcome) sample() sample {
	records := 0
	for _, count := range o.written {
		records += count
	}
	rate := float64(records) / o.elapsed.Seconds()
	got := latencySample(o.latencies)
	got.Values[recordRate], got.Values[byteRate] = rate, rate*float64(o.size)/1e6
	return got
}

func latencySample(latencies []time.Duration) sample {
	got := sample{Values: map[metric]float64{}}
	if len(latencies) > 0 {
		slices.Sort(latencies)
		got.Values[medianLatency] = milliseconds(latencies[len(latencies)/2])
		got.Values[tailLatency] = milliseconds(latencies[len(latencies)*99/100])
	}
	return got
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

func timed(do func() error) (time.Duration, error) {
	began := time.Now()
	err := do()
	return time.Since(began), err
}
