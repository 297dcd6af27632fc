package cluster

import (
	"errors"
	"fmt"
)

// Package raftnode exports these errors and says what each means to a caller.
var (
	ErrNoReplica   = errors.New("this node has no working replica")
	ErrUnreachable = errors.New("the node is unreachable")
	ErrUncertain   = errors.New("no answer came")
)

// NotLeaderError reports a request that had no effect and should go to Leader, which is 0 if unknown.
type NotLeaderError struct{ Leader NodeID }

func (e NotLeaderError) Error() string {
	if e.Leader == 0 {
		return "no leader could be elected"
	}
	return fmt.Sprintf("node %d is the leader", e.Leader)
}
