package catalog

import (
	"fmt"
	"slices"

	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
)

// Salvaged is what is left of a log after the loss of a majority.
type Salvaged struct {
	Replica raftnode.ReplicaID // 0 if the log is lost or deleted
	Rotated bool               // it has taken its step in a pending intent
	// Origin and Handover are from its state. They give it back its place in a series if the catalogue has missed a rotation.
	Origin   *logstate.Origin
	Handover *logstate.Handover
}

// Adopt names the logs that were made after this copy of the catalogue ends, and returns the names.
func (c *Catalog) Adopt(logs []tlog.ID) (names []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, id := range slices.Sorted(slices.Values(logs)) {
		if id > c.LastID {
			name := fmt.Sprintf("recovered-%d", id)
			for c.child(meta.Root, name) != nil {
				name += "_"
			}
			c.LastID = id
			names = append(names, name)
			c.put(&Entry{ID: id, Parent: meta.Root, Name: name, Kind: meta.Log, Lineage: id})
		}
	}
	return names
}

// FinishRotations resolves the rotations whose successors are among some logs that have replicas.
// Nothing reaches a successor before it is in place, so this copy has merely missed the resolution.
func (c *Catalog) FinishRotations(logs []tlog.ID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, intent := range slices.Clone(c.Intents) {
		if intent.Rotate && slices.Contains(logs, intent.Other) {
			c.resolve(&Resolution{Intent: intent.ID, Done: true}, c.entries[intent.Other].Attrs.Ctime, c.Version)
		}
	}
}

// Salvage makes one node the whole cluster, holding the logs that are left.
func (c *Catalog) Salvage(survivor raftnode.NodeID, logs map[tlog.ID]Salvaged) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, intent := range slices.Clone(c.Intents) {
		log := logs[intent.Log]
		c.resolve(&Resolution{Intent: intent.ID, Done: !intent.Rotate && log.Replica == 0 || log.Rotated}, c.entries[intent.Log].Attrs.Ctime, c.Version)
	}
	for id, e := range c.entries {
		if e.Kind != meta.Log {
			continue
		}
		if log := logs[id]; log.Replica == 0 {
			c.drop(id)
		} else {
			version := max(e.Placement.Version, log.Replica.Serial())
			c.update(id, func(e *Entry) {
				e.Placement = Placement{Version: version, Converged: version, Want: e.Placement.Want, Replicas: []raftnode.ReplicaID{log.Replica}}
				if log.Origin != nil {
					e.Origin, e.Start = log.Origin, tlog.Position{Record: log.Origin.Record}
				}
				if log.Handover != nil {
					e.Ending, e.Rotated = &log.Handover.Ending, true
				}
			})
		}
	}
	c.Members = slices.Clone(c.Members)
	for i := range c.Members {
		c.Members[i].State = Removed
		if c.Members[i].ID == survivor {
			c.Members[i].State = Active
		}
	}
}
