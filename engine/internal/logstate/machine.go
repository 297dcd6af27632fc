package logstate

import (
	"sync/atomic"

	"github.com/tlogfs/tlogfs/engine/codec"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/request"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/disk"
)

// Node is what a machine asks of the node it runs on. Applying an entry depends on none of it.
type Node interface {
	// NowNanos is the time to stamp requests with.
	NowNanos() int64
	// Shortage reports whether too many of the voters are full to take records, and for want of what.
	Shortage(voters []raftnode.ReplicaID) (lacks disk.Resource, full bool)
	// Changed is told of every change but an append, and of an append that brings a rotation nearer.
	Changed(log tlog.ID)
	// Grew is told of each append to a log that has a retention setting.
	Grew(log tlog.ID)
}

// Machine is a log's raftnode.Machine.
//
// Its leader decides each request against the tip, the state after all that it
// has appended, so that nothing refused ever lies in a segment.
type Machine struct {
	// Hold may be used at any time.
	Hold Hold

	log          tlog.ID
	node         Node
	segmentBytes int64
	applied, tip indexedState
	published    atomic.Pointer[State]
}

// indexedState is the state at one Raft index.
type indexedState struct {
	State     *State            `cbor:"1,keyasint"`
	Producers request.Producers `cbor:"2,keyasint"`
}

// NewMachine returns a machine that has yet to be restored.
func NewMachine(log tlog.ID, node Node, segmentBytes int64) *Machine {
	return &Machine{log: log, node: node, segmentBytes: segmentBytes, applied: indexedState{State: &State{}}}
}

// Encode returns a state as a machine's snapshot.
func Encode(s *State) []byte { return codec.Marshal(indexedState{State: s}) }

// Decode returns the state in a machine's snapshot.
func Decode(snapshot []byte) (*State, error) {
	v := indexedState{State: &State{}}
	return v.State, codec.Unmarshal(snapshot, &v)
}

// State is the state as of the last entry applied, or nil if the replica is blank. It must not be changed.
func (m *Machine) State() *State { return m.published.Load() }

// Restore implements raftnode.Machine.
func (m *Machine) Restore(snapshot []byte) error {
	m.applied = indexedState{State: &State{}}
	if err := codec.Unmarshal(snapshot, &m.applied); err != nil {
		return err
	}
	m.published.Store(m.applied.State)
	m.node.Changed(m.log)
	return nil
}

// Snapshot implements raftnode.Machine.
func (m *Machine) Snapshot() []byte { return codec.Marshal(m.applied) }

// Lead implements raftnode.Machine.
func (m *Machine) Lead() {
	m.tip = indexedState{m.applied.State, m.applied.Producers.Clone()}
	m.Hold.Reset()
	m.node.Changed(m.log)
}

// SegmentBytes implements raftnode.Machine. Only whole segments are trimmed, so a small cap needs small segments.
func (m *Machine) SegmentBytes() int64 {
	if limit := m.tip.State.Attrs.Settings.RetainMaxBytes; limit.Set {
		return min(m.segmentBytes, int64(limit.Value/4))
	}
	return m.segmentBytes
}

func parse(payload []byte) (r request.Request, op Op, err error) {
	if r, err = request.Parse(payload); err == nil && len(r.Op) > 0 {
		var decoded Op // Decoding moves this to the heap. With op itself, a plain append would allocate too.
		err = codec.Unmarshal(r.Op, &decoded)
		op = decoded
	}
	return r, op, err
}

// run changes the state only if the request succeeds or is a recorded refusal.
func (v *indexedState) run(r *request.Request, op *Op) request.Result {
	next := *v.State
	value, err := next.apply(op, r.Runs, r.Time)
	result := request.Result{Value: value, Pipelined: next.Attrs.Settings.Pipelined}
	if err == nil {
		v.State = &next
	} else {
		result = request.Refusal(err)
	}
	if err == nil || op.Refused != nil {
		v.Producers.Record(&r.Header, result)
	}
	return result
}

// Apply implements raftnode.Machine. The result is a request.Result.
func (m *Machine) Apply(payload []byte) (any, error) {
	r, op, err := parse(payload)
	if err != nil {
		return nil, err
	}
	before := m.applied.State
	result := m.applied.run(&r, &op)
	m.published.Store(m.applied.State)
	switch state := m.applied.State; {
	case len(r.Runs) == 0 || state.cutCameNearer(before, r.Time):
		m.node.Changed(m.log)
	case state.Attrs.Settings.Retains():
		m.node.Grew(m.log)
	}
	return result, nil
}

// Decide implements raftnode.Machine. The answer is a request.Result, or an error if the request is to be sent again.
func (m *Machine) Decide(proposal []byte, voters []raftnode.ReplicaID) ([]byte, any) {
	r, op, err := parse(proposal)
	if err != nil {
		return nil, request.Refusal(errcode.Invalid.New("the request is malformed: %v", err))
	}
	if len(r.Tags) > 0 && len(r.Runs) == 0 {
		return nil, m.tip.Producers.Probe(&r.Header)
	}
	if answer, known := m.tip.Producers.Answer(&r.Header); known {
		return nil, answer
	}
	if len(r.Runs) > 0 && m.tip.State.mustEndLine(op.Append) {
		if proposal, err = withNewline(&r, op.Append); err == nil {
			r, op, err = parse(proposal)
		}
		if err != nil {
			return nil, request.Refusal(errcode.Invalid.New("the records are malformed"))
		}
	}
	r.Stamp(m.node.NowNanos())
	if len(r.Runs) > 0 && r.Time >= m.tip.State.CutAt() && m.Hold.holds() {
		m.node.Changed(m.log)
		return nil, errCutting
	}
	result := request.Refusal(m.admit(&r, &op, voters))
	if result.Err == nil {
		result = m.tip.run(&r, &op)
	}
	if result.Err == nil {
		return proposal, nil
	}
	// No attempt of a client's can succeed once the log's closing has been applied, so a closed log need not grow by refusals.
	if closedForGood := len(r.Runs) > 0 && r.Producer&request.ClientBit != 0 && m.applied.State.Phase != Open; !r.Retry || closedForGood {
		return nil, result
	}
	// The refusal is appended, so that an earlier attempt that is still on its way cannot succeed.
	r.Runs = nil
	op = Op{Refused: result.Err}
	m.tip.run(&r, &op)
	return request.Payload(&r.Header, codec.Marshal(op), 0), nil
}

// admit checks and stamps a request's records.
func (m *Machine) admit(r *request.Request, op *Op, voters []raftnode.ReplicaID) error {
	if len(r.Runs) == 0 {
		return nil
	}
	if op.Change != nil || op.Trim != nil || op.Release != nil || op.Lock != nil || op.Report != nil || op.Digest != nil || op.Chain != nil || op.Intent != nil || op.Refused != nil {
		return errcode.Invalid.New("only an append may carry records")
	}
	var run tlog.Run
	for rest := r.Runs; len(rest) > 0; {
		var err error
		if rest, err = run.Decode(rest); err != nil || run.Check() != nil {
			return errcode.Invalid.New("the records are malformed")
		}
	}
	if lacks, full := m.node.Shortage(voters); full && m.tip.State.Phase == Open {
		return errcode.NoSpace.New("the log's replicas have run out of %v", lacks)
	}
	if op.Append != nil && op.Append.KeepTimes {
		return nil
	}
	return tlog.StampRuns(r.Runs, max(r.Time, m.tip.State.earliestStamp()))
}
