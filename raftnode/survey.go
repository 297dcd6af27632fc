package raftnode

import (
	"slices"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/tlogfs/tlogfs/raftnode/internal/checkpoint"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/disk"
)

// Irreplaceable returns the logs on a disk that would have no majority without it, as far as their segments show.
// It works on a disk whose store cannot be opened.
func Irreplaceable(fs disk.FS) ([]tlog.ID, error) {
	voters := map[tlog.ID][]ReplicaID{}
	err := tlog.Survey(fs, func(log tlog.ID, e *tlog.Entry) {
		var change raftpb.ConfChangeV2
		if _, isCheckpoint := e.Checkpoint(); isCheckpoint {
			if c, err := checkpoint.Decode(*e); err == nil {
				voters[log] = c.Members.Voters
			}
		} else if e.Config && proto.Unmarshal(e.Data, &change) == nil {
			for _, step := range change.GetChanges() {
				replica := ReplicaID(step.GetNodeId())
				voters[log] = slices.DeleteFunc(voters[log], func(voter ReplicaID) bool { return voter == replica })
				if step.GetType() == raftpb.ConfChangeAddNode {
					voters[log] = append(voters[log], replica)
				}
			}
		}
	})
	var logs []tlog.ID
	for log, replicas := range voters {
		if log != SystemGroup && len(replicas) < 3 {
			logs = append(logs, log)
		}
	}
	slices.Sort(logs)
	return logs, err
}
