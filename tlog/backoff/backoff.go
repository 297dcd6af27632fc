// Package backoff spaces out the attempts of a retry loop.
package backoff

import (
	"cmp"
	"context"
	"time"
)

const (
	defaultMin = time.Millisecond
	defaultMax = 100 * time.Millisecond
)

// A Backoff yields delays that start at Min and double until they reach Max.
// The zero value is ready to use. A Backoff is not safe for concurrent use.
type Backoff struct {
	// Min is the first delay, and Max is the longest. A zero Min means 1 ms,
	// and a zero Max means 100 ms.
	Min, Max time.Duration

	last time.Duration
}

// Next returns the next delay.
func (b *Backoff) Next() time.Duration {
	delay := cmp.Or(2*b.last, b.Min, defaultMin)
	b.last = min(delay, cmp.Or(b.Max, defaultMax))
	return b.last
}

// Reset makes the next delay Min again.
func (b *Backoff) Reset() { b.last = 0 }

// Wait sleeps for the next delay. It returns false if ctx ends first.
func (b *Backoff) Wait(ctx context.Context) bool { return Sleep(ctx, b.Next()) }

// Sleep sleeps for d. It returns false if ctx ends first.
func Sleep(ctx context.Context, d time.Duration) bool {
	if ctx.Err() != nil {
		return false
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}
