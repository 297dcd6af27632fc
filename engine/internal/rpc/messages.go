package rpc

import (
	"errors"
	"time"

	"github.com/tlogfs/tlogfs/engine/codec"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/request"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
)

// The methods. Their numbers are part of the wire format. The body is a Query unless it says otherwise.
const (
	Stat           = raftnode.FirstOwnerMethod + iota // the leader's state of a log
	Await                                             // the same, once the log has reached a record
	Describe                                          // the same, with the leader's Detail
	Read                                              // records, from any replica
	CountHandles                                      // the Usage of a log on one node
	DistrustLeader                                    // the body is a group's id; no reply
	Grew                                              // the body is the ids of logs; no reply
	Propose                                           // the body is a request's payload
	// A build that knows only cluster version 1 answers the rest with errcode.Unsupported.
	IdentifyBuild  // the node's Build
	PrepareVersion // the node raises its data directory to Query.Version
	Reframe        // the writers of Query.Lineage look at its framing again
	LocalStat      // the state of a log as this replica has applied it, if it has any
	Marks          // the body is the news of package rollback; no reply
)

// Query is a question to another node. A field that its build does not know makes it refuse the call.
type Query struct {
	Log      tlog.ID    `cbor:"1,keyasint"`
	Seek     tlog.Seek  `cbor:"2,keyasint,omitzero"`
	Hint     tlog.Point `cbor:"3,keyasint,omitzero"`
	MaxBytes int        `cbor:"4,keyasint,omitempty"`
	// Archive lets the other node read the archive, which the asker cannot reach.
	Archive bool `cbor:"5,keyasint,omitempty"`
	// Lineage, if set, asks for the count of writers, once those that are closing have gone.
	Lineage tlog.ID `cbor:"6,keyasint,omitempty"`
	// Unlock, if set, is the owner of a lock. If its release is under way, the answer waits for that.
	Unlock uint64               `cbor:"7,keyasint,omitempty"`
	Proof  raftnode.LeaderProof `cbor:"8,keyasint,omitzero"`

	// The rest needs cluster version 2.
	Version uint32 `cbor:"9,keyasint,omitempty"`
	// Name, if set, counts only the writers who opened that name.
	Name *meta.Name `cbor:"10,keyasint,omitempty"`
	// Intent, if set, must have reached the node's catalogue before it counts.
	Intent uint64 `cbor:"11,keyasint,omitempty"`
	// A reader before record Next that has not read for IdleAfter is not counted.
	Next      uint64        `cbor:"12,keyasint,omitempty"`
	IdleAfter time.Duration `cbor:"13,keyasint,omitempty"`
	// Holders asks who the readers are.
	Holders bool `cbor:"14,keyasint,omitempty"`
}

// Reply answers any call. On the wire its runs follow it.
type Reply struct {
	// Redirect, Uncertain and Trouble say that the call should be retried, and Err that it should not.
	Redirect  *raftnode.NodeID `cbor:"1,keyasint,omitempty"`
	Uncertain bool             `cbor:"2,keyasint,omitempty"`
	Trouble   string           `cbor:"3,keyasint,omitempty"`
	Err       *errcode.Error   `cbor:"4,keyasint,omitempty"`

	Result request.Result  `cbor:"5,keyasint,omitzero"`
	State  *logstate.State `cbor:"6,keyasint,omitempty"`
	Detail *Detail         `cbor:"7,keyasint,omitempty"`
	Usage  Usage           `cbor:"8,keyasint,omitzero"`
	Start  tlog.Position   `cbor:"9,keyasint,omitzero"` // of the first run
	Hint   tlog.Point      `cbor:"10,keyasint,omitzero"`
	Build  Build           `cbor:"11,keyasint,omitzero"`
	Runs   []tlog.Run      `cbor:"-"`
}

// Survivor is what one replica has of a log that may have lost its majority. It is made from the reply to LocalStat.
type Survivor struct {
	State  *logstate.State
	Voters []raftnode.ReplicaID
}

// Detail is what only a log's leader knows.
type Detail struct {
	Leader    raftnode.NodeID
	Members   raftnode.Members
	Lag       map[raftnode.ReplicaID]uint64
	Segments  int
	DiskBytes int64
}

// Usage is the open handles on one log.
type Usage struct {
	Writers int `cbor:"1,keyasint,omitempty"`
	Readers int `cbor:"2,keyasint,omitempty"`
	// Slowest is the first record that a reader holds, if there is a reader.
	Slowest uint64        `cbor:"3,keyasint,omitempty"`
	Holders []meta.Holder `cbor:"4,keyasint,omitempty"`
}

// Build is the program that a node runs.
type Build struct {
	// Version is the highest cluster version that it knows.
	Version uint32 `cbor:"1,keyasint"`
	Name    string `cbor:"2,keyasint"`
}

// Transient reports whether an error is trouble in the cluster, which a retry may cure. Any error with a code is an answer.
func Transient(err error) bool {
	_, answered := errors.AsType[*errcode.Error](err)
	return err != nil && !answered
}

// EncodeReply encodes a reply, or in its place an error.
func EncodeReply(r Reply, err error) []byte {
	redirect, redirected := errors.AsType[raftnode.NotLeaderError](err)
	switch {
	case redirected:
		r = Reply{Redirect: &redirect.Leader}
	case errors.Is(err, raftnode.ErrUncertain):
		r = Reply{Uncertain: true}
	case Transient(err):
		r = Reply{Trouble: err.Error()}
	case err != nil:
		r = Reply{Err: errcode.From(err)}
	case len(r.Runs) > 0:
		r.Start = r.Runs[0].Start
	}
	size := 0
	for i := range r.Runs {
		size += r.Runs[i].EncodedBytes()
	}
	encoded := tlog.NewPayload(codec.Marshal(&r), size)
	for i := range r.Runs {
		encoded = tlog.AppendRun(encoded, &r.Runs[i])
	}
	return encoded
}

func decodeReply(encoded []byte) (r Reply, err error) {
	head, runs, err := tlog.SplitPayload(encoded)
	if err == nil {
		err = codec.Unmarshal(head, &r)
	}
	switch {
	case err != nil || r.Uncertain:
		return r, raftnode.ErrUncertain
	case r.Redirect != nil:
		return r, raftnode.NotLeaderError{Leader: *r.Redirect}
	case r.Trouble != "":
		return r, errors.New(r.Trouble)
	case r.Err != nil:
		return r, r.Err
	}
	r.Runs, err = tlog.DecodeRuns(runs, r.Start)
	return r, err
}
