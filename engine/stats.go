package engine

import (
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/series"
	"github.com/tlogfs/tlogfs/raftnode"
)

// Stats are figures about this node, for monitoring.
type Stats struct {
	Logs, Replicas, LoadedReplicas, LedLogs int
	// UnderReplicated counts the logs with fewer live replicas than they should and could have.
	UnderReplicated int
	// These three are the greatest among the logs that this node leads.
	ReplicaLagEntries, PointerLagRecords, PointerHeldBytes uint64
	// FailingCopies counts the archives and exports led by this node whose last attempt failed.
	FailingCopies                              int
	ArchiveFailures, Repairs, UnrepairedDamage uint64
	Handles, OpenSegments                      int
	SegmentOpens                               uint64
	// These count the incidents of the last day in the whole cluster.
	Rollbacks, HistoryConflicts int
}

// Stats returns the node's current figures. It needs no quorum.
func (e *Engine) Stats() Stats {
	n := e.node
	s := Stats{
		Replicas: n.Catalog.Load(n.Identity.Node), Handles: n.Handles.Count(),
		ArchiveFailures: n.Archiver.Failures(), Repairs: n.Host.Repairs(), UnrepairedDamage: n.Scrubber.Unrepaired(),
	}
	s.OpenSegments, s.SegmentOpens = n.Store.FileCounts()
	for _, incident := range n.Ledger.Incidents() {
		if incident.IsConflict() {
			s.HistoryConflicts++
		} else {
			s.Rollbacks++
		}
	}
	nodes := len(n.Nodes.Current())
	for _, entry := range n.Catalog.Logs() {
		if entry.Unlinked {
			continue
		}
		s.Logs++
		live := 0
		for _, replica := range entry.Placement.Replicas {
			if n.Host.Live(replica.Node()) && replica.Serial() <= entry.Placement.Converged {
				live++
			}
		}
		if live < min(entry.Placement.Want, nodes) {
			s.UnderReplicated++
		}
	}
	for _, g := range n.Host.Loaded() {
		machine, isLog := g.Machine().(*logstate.Machine)
		if !isLog {
			continue
		}
		s.LoadedReplicas++
		if g.Leader() == n.Identity.Node && machine.State() != nil {
			s.addLed(g.Status(), machine.State(), n.Series.Pointers(series.Part{ID: g.ID(), State: machine.State()}))
		}
	}
	return s
}

func (s *Stats) addLed(group raftnode.Status, state *logstate.State, pointers []PointerStatus) {
	s.LedLogs++
	for _, lag := range group.Lag {
		s.ReplicaLagEntries = max(s.ReplicaLagEntries, lag)
	}
	for _, pointer := range pointers {
		s.PointerLagRecords = max(s.PointerLagRecords, pointer.Lag)
		s.PointerHeldBytes = max(s.PointerHeldBytes, pointer.HeldBytes)
	}
	for _, job := range state.Jobs {
		if job.Running() && job.Error != "" {
			s.FailingCopies++
		}
	}
}
