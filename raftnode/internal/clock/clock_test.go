package clock

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestChoose(t *testing.T) {
	const hour, second = time.Hour, time.Second
	for _, c := range []struct {
		name   string
		others []time.Duration // from the node's own clock
		want   time.Duration
	}{
		{"alone", nil, 0},
		{"within a second of the median", []time.Duration{second, second}, 0},
		{"just over a second from the median", []time.Duration{second + 1, second + 1}, second + 1},
		{"the earlier of two", []time.Duration{hour}, 0},
		{"the later of two", []time.Duration{-hour}, -hour},
		{"one other of three is wrong", []time.Duration{-hour, 0}, 0},
		{"ahead of both others", []time.Duration{-hour, -2 * hour}, -hour},
		{"behind both others", []time.Duration{2 * hour, hour}, hour},
		{"two against two", []time.Duration{0, -hour, -hour}, -hour},
		{"more than eight", slices.Repeat([]time.Duration{hour}, 10), hour},
	} {
		synctest.Test(t, func(t *testing.T) {
			readings := []Reading{{}} // A node that has sent no heartbeat does not count.
			for _, offset := range c.others {
				readings = append(readings, Reading{time.Now().Add(offset).UnixNano(), time.Now()})
			}
			time.Sleep(time.Minute) // Readings age with the node's own clock.
			if got := time.Until(Choose(time.Now(), readings)); got != c.want {
				t.Errorf("%s: got %v, want %v", c.name, got, c.want)
			}
		})
	}
}
