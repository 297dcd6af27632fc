// Package notify has the two ways in which tlogfs goroutines wake each other.
// Both use channels, so a waiter can also select on a context or a timer.
package notify

import "sync"

// Signal wakes one goroutine once, however often it is raised before that goroutine receives from it.
type Signal chan struct{}

// NewSignal returns a signal that has not been raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise never blocks.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Broadcast wakes every goroutine that waits for some state to change. The zero value is ready to use.
//
// A waiter calls Next before it looks at the state, so that it cannot miss a change.
// The internal lock is a leaf: both methods may be called with any other lock held.
type Broadcast struct {
	mu   sync.Mutex
	next chan struct{} // nil while nobody waits
}

// Next returns a channel that the next call of Notify closes.
func (b *Broadcast) Next() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next == nil {
		b.next = make(chan struct{})
	}
	return b.next
}

// Notify wakes all who have called Next since the last call.
func (b *Broadcast) Notify() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next != nil {
		close(b.next)
		b.next = nil
	}
}
