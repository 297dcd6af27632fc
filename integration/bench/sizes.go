package main

import (
	"fmt"
	"time"
)

// timedWork does something once and returns how long the part that counts took.
type timedWork func() (time.Duration, error)

// sizes are a size and ten times that, which shows how a cost grows.
type sizes struct {
	small int
	unit  string
}

func (z sizes) both() []int { return []int{z.small, 10 * z.small} }

func (z sizes) metrics() []metric {
	var metrics []metric
	for _, size := range z.both() {
		metrics = append(metrics, sizeMetric(size, z.unit))
	}
	return metrics
}

func sizeMetric(size int, unit string) metric {
	return metric(fmt.Sprintf("%s %s, ms", figure(float64(size)), unit))
}

// turn prepares work at both sizes, and returns a turn that times each.
func (z sizes) turn(s *stage, prepare func(size int) (timedWork, error)) (turn, error) {
	var works []timedWork
	for _, size := range z.both() {
		work, err := prepare(s.scaled(size))
		if err != nil {
			return nil, err
		}
		works = append(works, work)
	}
	return func() (sample, error) {
		got := sample{Values: map[metric]float64{}}
		for i, m := range z.metrics() {
			elapsed, err := works[i]()
			if err != nil {
				return got, err
			}
			got.Values[m] = milliseconds(elapsed)
		}
		return got, nil
	}, nil
}
