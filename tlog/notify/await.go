package notify

import "context"

// Await returns true once met does, and calls it again after each Notify. It returns false if ctx ends first.
func (b *Broadcast) Await(ctx context.Context, met func() bool) bool {
	if met() { // The usual case needs no channel.
		return true
	}
	for {
		next := b.Next()
		if met() {
			return true
		}
		select {
		case <-next:
		case <-ctx.Done():
			return false
		}
	}
}
