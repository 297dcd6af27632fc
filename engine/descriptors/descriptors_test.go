package descriptors

import (
	"slices"
	"testing"
)

func TestEveryUseHasAShareAndSomeAreLeftForPeers(t *testing.T) {
	for limit := Fewest; limit <= ample; limit += 1 + limit/100 {
		s := Divide(limit)
		shares := []int{s.Segments, s.Handshakes, s.Socket, s.API, s.Mounts, s.Metrics}
		left := limit - fixed
		for _, share := range shares {
			left -= share
		}
		if slices.Min(shares) < 1 || left < (limit-fixed)/5 {
			t.Fatalf("%d gives %+v, and leaves %d", limit, s, left)
		}
	}
}
