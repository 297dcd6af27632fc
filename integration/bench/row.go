package main

import "strings"

// A group is rows that are selected and reported together.
type group struct {
	name, title string
	rows        []row
}

// A row is one kind of work.
type row struct {
	id, title  string
	metrics    []metric
	contenders []contender
	targets    []target
	// maxRounds, if not 0, limits the rounds of a row whose work takes long.
	maxRounds int
}

// A contender is one way to do a row's work. Its name starts with its system's,
// up to a '-'.
type contender struct {
	name string
	// prepare starts servers and warms them up.
	prepare func(*stage) (turn, error)
}

func (c contender) system() string {
	system, _, _ := strings.Cut(c.name, "-")
	return system
}

// A turn does the work once, and checks its outcome.
type turn func() (sample, error)

// A sample is what one turn measured.
type sample struct {
	Values map[metric]float64 `json:"values"`
	Note   string             `json:"note,omitempty"`
}

// A metric is the name of a figure, with its unit. Rates end in "/s", and are
// better higher; all others are better lower.
type metric string

const (
	recordRate    metric = "records/s"
	byteRate      metric = "MB/s"
	medianLatency metric = "p50 ms"
	tailLatency   metric = "p99 ms"
)

func (m metric) higherIsBetter() bool { return strings.HasSuffix(string(m), "/s") }

// ratio is how many times as good ours is.
func (m metric) ratio(ours, theirs float64) float64 {
	if m.higherIsBetter() {
		return ours / theirs
	}
	return theirs / ours
}

// A target says that subject is to be factor times as good as peer at a metric
// or, with no peer, that its figure is to be at most bound.
type target struct {
	subject, peer string
	metric        metric
	factor, bound float64
}

func beats(subject, peer string, m metric, factor float64) target {
	return target{subject: subject, peer: peer, metric: m, factor: factor}
}

func atMost(m metric, bound float64) target {
	return target{subject: "tlogfs", metric: m, bound: bound}
}
