package engine

import (
	"github.com/tlogfs/tlogfs/engine/logstate"
	"github.com/tlogfs/tlogfs/raftnode"
)

// Stats are figures about this node, for monitoring. They need no quorum.
type Stats struct {
	Logs, Replicas, LoadedReplicas, LedLogs int
	// UnderReplicated counts the logs with fewer live replicas than they should and could have.
	UnderReplicated int
	// The greatest lags and holdings among the logs that this node leads.
	ReplicaLagEntries, PointerLagRecords, PointerHeldBytes uint64
	// FailingCopies counts the archives and exports led by this node whose last attempt failed.
	FailingCopies                              int
	ArchiveFailures, Repairs, UnrepairedDamage uint64
	Handles, OpenSegments                      int
	SegmentOpens                               uint64
	FreeBytes, TotalBytes                      uint64
}

// Stats returns the node's current figures.
func (e *Engine) Stats() (s Stats) {
	s.ArchiveFailures, s.Repairs, s.UnrepairedDamage = e.archiveFailures.Load(), e.host.Repairs(), e.unrepaired.Load()
	s.OpenSegments, s.SegmentOpens = e.store.FileCounts()
	s.FreeBytes, s.TotalBytes = e.store.Space()
	s.Replicas = e.catalog.Load(e.identity.Node)
	e.handles.mu.Lock()
	s.Handles = e.handles.count
	e.handles.mu.Unlock()
	nodes := len(e.Nodes())
	for _, entry := range e.catalog.Logs() {
		live := 0
		for _, replica := range entry.Placement.Replicas {
			if e.host.Live(replica.Node()) && replica.Serial() <= entry.Placement.Settled {
				live++
			}
		}
		if s.Logs++; live < min(entry.Placement.Want, nodes) {
			s.UnderReplicated++
		}
	}
	for _, g := range e.host.Loaded() {
		machine, isLog := g.Machine().(*logstate.Machine)
		if !isLog {
			continue
		}
		if s.LoadedReplicas++; g.Leader() == e.identity.Node && machine.State() != nil {
			s.addLed(g.Status(), machine.State())
		}
	}
	return s
}

func (s *Stats) addLed(status raftnode.Status, state *logstate.State) {
	s.LedLogs++
	for _, lag := range status.Lag {
		s.ReplicaLagEntries = max(s.ReplicaLagEntries, lag)
	}
	for _, pointer := range describePointers(state) {
		s.PointerLagRecords, s.PointerHeldBytes = max(s.PointerLagRecords, pointer.Lag), max(s.PointerHeldBytes, pointer.HeldBytes)
	}
	for _, job := range state.Jobs {
		if job.Running() && job.Error != "" {
			s.FailingCopies++
		}
	}
}
