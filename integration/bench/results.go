package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"time"
)

const resultsVersion = 1

// results are the latest figures of every contender in every row.
type results struct {
	Version  int                   `json:"version"`
	Settings map[string]string     `json:"settings"`
	Rows     map[string]rowResults `json:"rows"`
}

// rowResults are by contender.
type rowResults map[string]*result

type result struct {
	// Run is when the program started. Only results with the same Run were measured in alternating turns.
	Run         time.Time `json:"run"`
	Machine     string    `json:"machine"`
	TurnSeconds float64   `json:"turn_seconds"`
	Samples     []sample  `json:"samples"`
}

func loadResults(path string) (*results, error) {
	r := &results{Settings: map[string]string{}, Rows: map[string]rowResults{}}
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		r.Version = resultsVersion
		return r, nil
	}
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(text, r); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if r.Version != resultsVersion {
		return nil, fmt.Errorf("%s has version %d; this program reads version %d", path, r.Version, resultsVersion)
	}
	return r, nil
}

func (r *results) merge(rowID string, measured rowResults, settings map[string]string) {
	if r.Rows[rowID] == nil {
		r.Rows[rowID] = rowResults{}
	}
	maps.Copy(r.Rows[rowID], measured)
	maps.Copy(r.Settings, settings)
}

func (r *results) save(path string) error {
	text, err := json.MarshalIndent(r, "", "\t")
	if err != nil {
		return err
	}
	if err := os.WriteFile(path+".new", append(text, '\n'), 0o644); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

// A summary is one metric over all rounds.
type summary struct{ median, lowest, highest float64 }

// summarize accepts a nil result.
func (r *result) summarize(m metric) (summary, bool) {
	if r == nil {
		return summary{}, false
	}
	var values []float64
	for _, s := range r.Samples {
		if value, ok := s.Values[m]; ok {
			values = append(values, value)
		}
	}
	count := len(values)
	if count == 0 {
		return summary{}, false
	}
	slices.Sort(values)
	return summary{(values[(count-1)/2] + values[count/2]) / 2, values[0], values[count-1]}, true
}

// A verdict compares results with a target.
type verdict struct {
	measured, met bool
	// value is how many times as good as the peer, or else the figure itself.
	value float64
	// lowest and highest are that ratio in the worst and the best round, if the two took turns.
	lowest, highest float64
	// apart marks a ratio between contenders that did not take turns.
	apart bool
}

func (t target) judge(measured rowResults) verdict {
	ours, ok := measured[t.subject].summarize(t.metric)
	if !ok {
		return verdict{}
	}
	if t.peer == "" {
		return verdict{measured: true, value: ours.median, met: ours.median <= t.bound}
	}
	theirs, ok := measured[t.peer].summarize(t.metric)
	if !ok {
		return verdict{}
	}
	subject, peer := measured[t.subject], measured[t.peer]
	v := verdict{measured: true, value: t.metric.ratio(ours.median, theirs.median), apart: !subject.Run.Equal(peer.Run)}
	v.met = v.value >= t.factor
	if !v.apart && len(subject.Samples) == len(peer.Samples) {
		var ratios []float64
		for round, s := range subject.Samples {
			ratios = append(ratios, t.metric.ratio(s.Values[t.metric], peer.Samples[round].Values[t.metric]))
		}
		v.lowest = slices.Min(ratios)
		v.highest = slices.Max(ratios)
	}
	return v
}
