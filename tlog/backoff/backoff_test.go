package backoff

import (
	"context"
	"testing"
	"time"
)

func TestDelaysDoubleUpToMax(t *testing.T) {
	for _, tc := range []struct {
		backoff Backoff
		millis  []int
	}{
		{Backoff{}, []int{1, 2, 4, 8, 16, 32, 64, 100, 100}},
		{Backoff{Min: 300 * time.Millisecond, Max: time.Second}, []int{300, 600, 1000, 1000}},
	} {
		for range 2 {
			for i, millis := range tc.millis {
				if got, want := tc.backoff.Next(), time.Duration(millis)*time.Millisecond; got != want {
					t.Errorf("delay %d is %v, want %v", i, got, want)
				}
			}
			tc.backoff.Reset()
		}
	}
}

func TestWaitEndsWithTheContext(t *testing.T) {
	if !new(Backoff).Wait(t.Context()) {
		t.Error("Wait returned false under a live context")
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	long := Backoff{Min: time.Hour, Max: time.Hour}
	if long.Wait(ctx) {
		t.Error("Wait returned true after the context ended")
	}
}
