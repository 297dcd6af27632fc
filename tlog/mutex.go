package tlog

// chanMutex is a mutex that may be held across a sync. It is a channel because the fake clock of
// testing/synctest advances while goroutines wait for a channel, but not while they wait for a sync.Mutex.
type chanMutex chan struct{}

func newChanMutex() chanMutex { return make(chanMutex, 1) }
func (m chanMutex) lock()     { m <- struct{}{} }
func (m chanMutex) unlock()   { <-m }

func (m chanMutex) tryLock() bool {
	select {
	case m <- struct{}{}:
		return true
	default:
		return false
	}
}
