package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

// A workload prepares a system for its turns at a row.
type workload func(*stage, system) (turn, error)

// appending times the load on new logs.
func (l load) appending(s *stage, sys system) (turn, error) {
	// A warm-up needs few logs, and some systems are slow to create them.
	warmUp := l
	warmUp.logs = min(l.logs, 4)
	_, err := warmUp.appendUntil(s, sys, forDuration(s.duration/8))
	return func() (sample, error) { return l.appendUntil(s, sys, forDuration(s.duration)) }, err
}

func (l load) appendUntil(s *stage, sys system, done limit) (sample, error) {
	logs, err := l.createLogs(s, sys)
	if err != nil {
		return sample{}, err
	}
	result, err := l.run(logs, done)
	if err != nil {
		return sample{}, err
	}
	got := result.sample()
	if got.Note, err = leadership(logs); err != nil {
		return sample{}, err
	}
	return got, errors.Join(l.check(logs, result.written), removeLogs(logs))
}

// leadership says where the leaders are now, if they can move.
func leadership(logs []log) (string, error) {
	local := 0
	for _, each := range logs {
		moving, ok := each.(movingLog)
		if !ok {
			return "", nil
		}
		led, err := moving.ledByWritersNode()
		if err != nil {
			return "", err
		}
		if led {
			local++
		}
	}
	switch local {
	case 0:
		return "another node led at the end", nil
	case len(logs):
		return "the writers' node led at the end", nil
	default:
		return fmt.Sprintf("the writers' node led %d of %d logs at the end", local, len(logs)), nil
	}
}

// reading fills one log with about so many records, checks it, which also
// warms the caches, and then times reading all of it.
func (l load) reading(records int) workload {
	l.streamed = true
	return func(s *stage, sys system) (turn, error) {
		logs, err := l.createLogs(s, sys)
		if err != nil {
			return nil, err
		}
		each := max(s.scaled(records)/l.writers, 1)
		result, err := l.run(logs, forRecords(each))
		if err != nil {
			return nil, err
		}
		return func() (sample, error) {
			elapsed, err := timed(func() error { return drain(s, logs[0], l.size, each*l.writers) })
			return outcome{size: l.size, written: result.written, elapsed: elapsed}.sample(), err
		}, l.check(logs, result.written)
	}
}

// drain reads a log without the cost of checking its bytes.
func drain(s *stage, from log, size, records int) error {
	if file, ok := from.(fileLog); ok {
		return s.group.Command("cat", file.filePath()).Run()
	}
	read := 0
	err := from.read(size, func([]byte) error { read++; return nil })
	if err == nil && read != records {
		return fmt.Errorf("read %d records, want %d", read, records)
	}
	return err
}

// creating includes the first append, so that a system cannot defer the work of creation.
func creating(s *stage, sys system) (turn, error) {
	const maxLogs = 100
	return func() (sample, error) {
		var logs []log
		var latencies []time.Duration
		record := make([]byte, smallRecord)
		fillRecord(record, 0, 0)
		for done := forDuration(s.duration); !done(len(logs)) && len(logs) < maxLogs; {
			began := time.Now()
			created, err := sys.create(s.newName())
			if err != nil {
				return sample{}, err
			}
			w, err := created.openWriter(oneSmall)
			if err != nil {
				return sample{}, err
			}
			err = w.append(record)
			logs = append(logs, created)
			latencies = append(latencies, time.Since(began))
			if err := errors.Join(err, w.Close(), oneSmall.check([]log{created}, []int{1})); err != nil {
				return sample{}, err
			}
		}
		return latencySample(latencies), removeLogs(logs)
	}, nil
}

// following times each record from before its append until a reader on another
// node has it. One record is in flight at a time.
func following(s *stage, sys system) (turn, error) {
	return func() (sample, error) {
		followed, err := sys.create(s.newName())
		if err != nil {
			return sample{}, err
		}
		next, stop, err := followed.(followable).follow(smallRecord)
		if err != nil {
			return sample{}, err
		}
		latencies, err := relay(followed, next, forDuration(s.duration))
		if err := errors.Join(err, stop()); err != nil {
			return sample{}, err
		}
		got := latencySample(latencies)
		got.Note, err = leadership([]log{followed})
		return got, errors.Join(err, followed.remove())
	}, nil
}

func relay(to log, next func() ([]byte, error), done limit) (latencies []time.Duration, err error) {
	w, err := to.openWriter(oneSmall)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, w.Close()) }()
	type arrival struct {
		at  time.Time
		err error
	}
	arrivals := make(chan arrival, 1)
	go func() {
		// The reader waits in next before each append, and ends when that fails.
		c := newChecker(oneSmall)
		for {
			record, err := next()
			at := time.Now()
			if err == nil {
				err = c.visit(record)
			}
			arrivals <- arrival{at, err}
			if err != nil {
				return
			}
		}
	}()
	record := make([]byte, smallRecord)
	for !done(len(latencies)) {
		fillRecord(record, 0, len(latencies))
		sent := time.Now()
		if err := w.append(record); err != nil {
			return nil, err
		}
		select {
		case arrived := <-arrivals:
			if arrived.err != nil {
				return nil, arrived.err
			}
			latencies = append(latencies, arrived.at.Sub(sent))
		case <-time.After(cluster.Patience):
			return nil, fmt.Errorf("record %d never arrived", len(latencies))
		}
	}
	return latencies, nil
}
