package engine

import (
	"context"
	"errors"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/logstate"
	"github.com/tlogfs/tlogfs/engine/request"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
)

// The calls that nodes make of each other.
const (
	methodStat    = raftnode.FirstOwnerMethod + iota // query
	methodAwait                                      // query
	methodDetail                                     // query
	methodRead                                       // query
	methodUsage                                      // query
	methodSuspect                                    // ID; no reply
	methodGrew                                       // []ID; no reply
	proposeNumber                                    // a request's payload

	methodPropose = proposeNumber | raftnode.Ordered
)

// query asks about a log.
type query struct {
	Log      ID         `cbor:"1,keyasint"`
	Seek     tlog.Seek  `cbor:"2,keyasint,omitzero"`
	Hint     tlog.Point `cbor:"3,keyasint,omitzero"`
	MaxBytes int        `cbor:"4,keyasint,omitempty"`
	// Archive lets the other node read the archive, which the asker cannot reach.
	Archive bool `cbor:"5,keyasint,omitempty"`
	// Lineage, if set, asks for the count of writers, once those that are closing have gone.
	Lineage ID `cbor:"6,keyasint,omitempty"`
	// Unlock, if set, is the owner of a lock whose release is to be waited for, if that is on its way.
	Unlock      uint64               `cbor:"7,keyasint,omitempty"`
	LeaderProof raftnode.LeaderProof `cbor:"8,keyasint,omitzero"`
}

// reply answers any call. On the wire its runs follow it.
type reply struct {
	// Redirect, Uncertain and Trouble say that the call should be made again, and Err that it should not.
	Redirect  *raftnode.NodeID `cbor:"1,keyasint,omitempty"`
	Uncertain bool             `cbor:"2,keyasint,omitempty"`
	Trouble   string           `cbor:"3,keyasint,omitempty"`
	Err       *errcode.Error   `cbor:"4,keyasint,omitempty"`
	Result    request.Result   `cbor:"5,keyasint,omitzero"`
	State     *logstate.State  `cbor:"6,keyasint,omitempty"`
	Detail    *detail          `cbor:"7,keyasint,omitempty"`
	Usage     usage            `cbor:"8,keyasint,omitzero"`
	Start     tlog.Position    `cbor:"9,keyasint,omitzero"`
	Hint      tlog.Point       `cbor:"10,keyasint,omitzero"`
	runs      []tlog.Run
}

func encodeReply(r reply, err error) []byte {
	redirect, redirected := errors.AsType[raftnode.NotLeaderError](err)
	switch {
	case redirected:
		r = reply{Redirect: &redirect.Leader}
	case errors.Is(err, raftnode.ErrUncertain):
		r = reply{Uncertain: true}
	case transient(err):
		r = reply{Trouble: err.Error()}
	case err != nil:
		r = reply{Err: errcode.From(err)}
	case len(r.runs) > 0:
		r.Start = r.runs[0].Start
	}
	size := 0
	for i := range r.runs {
		size += r.runs[i].EncodedBytes()
	}
	encoded := tlog.NewPayload(request.Marshal(&r), size)
	for i := range r.runs {
		encoded = tlog.AppendRun(encoded, &r.runs[i])
	}
	return encoded
}

func decodeReply(encoded []byte) (r reply, err error) {
	head, runs, err := tlog.SplitPayload(encoded)
	if err == nil {
		err = request.Unmarshal(head, &r)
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
	r.runs, err = tlog.DecodeRuns(runs, r.Start)
	return r, err
}

func awaitReply(ctx context.Context, call raftnode.Outgoing, timeout time.Duration) (reply, error) {
	encoded, err := call.Wait(ctx, timeout)
	if err != nil {
		return reply{}, err
	}
	return decodeReply(encoded)
}

// ask puts a query to a node, which may be this one. Runs are read into buffer if it is.
func (e *Engine) ask(ctx context.Context, node raftnode.NodeID, method raftnode.Method, q query, buffer *tlog.Buffer) (reply, error) {
	if node == e.identity.Node {
		return e.answer(ctx, method, q, buffer)
	}
	call, err := e.host.Start(node, method, request.Marshal(q))
	if err != nil {
		return reply{}, err
	}
	timeout := attemptTimeout
	if method == methodAwait || q.Archive {
		timeout += awaitTimeout
	}
	return awaitReply(ctx, call, timeout)
}

// askLeader puts a query to a log's leader.
func (e *Engine) askLeader(ctx context.Context, method raftnode.Method, q query) (r reply, err error) {
	ctx, cancel := e.timed(ctx)
	defer cancel()
	err = e.route(ctx, q.Log, func(node raftnode.NodeID) (err error) {
		r, err = e.ask(ctx, node, method, q, &tlog.Buffer{})
		return err
	})
	return r, err
}

func (e *Engine) answer(ctx context.Context, method raftnode.Method, q query, buffer *tlog.Buffer) (r reply, err error) {
	switch method {
	case methodStat:
		r.State, err = e.statWitnessed(ctx, q.Log, q.LeaderProof)
	case methodAwait:
		return e.awaitHere(ctx, q, buffer)
	case methodDetail:
		return e.detailHere(ctx, q.Log)
	case methodRead:
		return e.readHere(ctx, q, buffer)
	case methodUsage:
		e.awaitUnlock(ctx, q.Unlock)
		r.Usage = e.handles.usage(q.Log, q.Lineage)
	default:
		err = errcode.Unsupported.New("unknown method %d", method)
	}
	return r, err
}

// Serve implements raftnode.Owner.
func (o owner) Serve(call raftnode.Incoming) {
	switch call.Method &^ raftnode.Ordered {
	case proposeNumber:
		o.proposeHere(call.Body, call.From, raftnode.NeverInline, nil, func(result request.Result, err error) { call.Reply(encodeReply(reply{Result: result}, err)) })
	case methodGrew:
		var logs []ID
		if request.Unmarshal(call.Body, &logs) == nil {
			o.growth.tellWatcher(logs)
		}
		call.Reply(nil)
	default:
		go func() { call.Reply(o.serve(call)) }()
	}
}

func (e *Engine) serve(call raftnode.Incoming) []byte {
	var q query
	if call.Method == methodSuspect {
		if request.Unmarshal(call.Body, &q.Log) == nil {
			e.suspect(q.Log)
		}
		return nil
	}
	if err := request.Unmarshal(call.Body, &q); err != nil {
		return encodeReply(reply{}, errcode.Invalid.New("the query is malformed: %v", err))
	}
	ctx, cancel := context.WithTimeout(e.ctx, attemptTimeout+awaitTimeout)
	defer cancel()
	buffer := borrowBuffer()
	defer buffers.Put(buffer)
	q.MaxBytes = min(q.MaxBytes, maxChunkBytes)
	return encodeReply(e.answer(ctx, call.Method, q, buffer))
}
