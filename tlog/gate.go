package tlog

// gate is a mutex that may be held across a sync. Waiting for a channel, unlike
// waiting for a sync.Mutex, lets a simulation's clock run on.
type gate chan struct{}

func newGate() gate    { return make(gate, 1) }
func (g gate) lock()   { g <- struct{}{} }
func (g gate) unlock() { <-g }

func (g gate) tryLock() bool {
	select {
	case g <- struct{}{}:
		return true
	default:
		return false
	}
}
