// Package callback keeps callers' callbacks from running under a group's lock.
package callback

// Func receives the outcome of a proposal or a read barrier.
type Func = func(result any, err error)

// Queue collects the outcomes that are reached under the lock. The zero value is empty.
type Queue struct{ calls []call }

type call struct {
	done   Func
	result any
	err    error
}

// Add queues a call of done.
func (q *Queue) Add(done Func, result any, err error) {
	q.calls = append(q.calls, call{done, result, err})
}

// Take empties the queue, and returns what it held for the caller to run after unlocking.
func (q *Queue) Take() Queue {
	taken := *q
	q.calls = nil
	return taken
}

// Run makes the calls in the order they were added.
func (q *Queue) Run() {
	for _, c := range q.Take().calls {
		c.done(c.result, c.err)
	}
}
