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
			if got := time.Until(Choose(time.Now(), readings, 0)); got != c.want {
				t.Errorf("%s: got %v, want %v", c.name, got, c.want)
			}
		})
	}
}

func TestOfTwoClocksOneThatIsBehindWhatHasHappenedLoses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		now := time.Now()
		reset := now.Add(-1000 * time.Hour)
		for passed, want := range map[time.Time]time.Time{now.Add(-time.Hour): now, reset: reset, now.Add(time.Hour): reset} {
			for own, other := range map[time.Time]time.Time{now: reset, reset: now} {
				if got := Choose(own, []Reading{{other.UnixNano(), now}}, passed.UnixNano()); !got.Equal(want) {
					t.Errorf("with %v passed, a node at %v chose %v", passed, own, got)
				}
			}
		}
	})
}

func TestAgreed(t *testing.T) {
	const hour = time.Hour
	for _, c := range []struct {
		name    string
		members int
		others  []time.Duration // from the node's own clock
		known   bool
		want    time.Duration
	}{
		{"alone", 1, nil, true, 0},
		{"cut off", 3, nil, false, 0},
		{"ahead of the one other that is heard", 3, []time.Duration{-hour}, true, -hour},
		{"one other of three is ahead", 3, []time.Duration{hour, 0}, true, 0},
		{"one other of three is behind", 3, []time.Duration{-hour, 0}, true, 0},
		{"two of five are ahead, and two are not heard", 5, []time.Duration{hour, hour}, true, 0},
		{"more are heard than are known as members", 1, []time.Duration{hour, 0}, true, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			readings := []Reading{{}}
			for _, offset := range c.others {
				readings = append(readings, Reading{time.Now().Add(offset).UnixNano(), time.Now()})
			}
			var want int64
			if c.known {
				want = time.Now().Add(c.want).UnixNano()
			}
			if got := Agreed(time.Now(), readings, c.members); got != want {
				t.Errorf("%s: got %v, want %v", c.name, got, want)
			}
		})
	}
}
