package engine

import (
	"bytes"
	"context"
	"errors"

	"github.com/tlogfs/tlogfs/engine/catalog"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/logstate"
	"github.com/tlogfs/tlogfs/engine/request"
	"github.com/tlogfs/tlogfs/raftnode"
)

// submission is a request on its way to a group's leader. It is sent until one
// answers, and the group's producer table keeps the repeats from taking effect.
type submission struct {
	engine  *Engine
	group   ID
	payload []byte
	sent    *attempt // by start, and not yet waited for
	tried   bool
	// uncertain says that an attempt got no answer.
	uncertain bool
}

// attempt is one sending of a request.
type attempt struct {
	local  chan outcome
	remote raftnode.Outgoing
	known  *outcome
}

type outcome struct {
	result request.Result
	err    error
}

// proposeHere hands a request to this node's replica. The rest is as for raftnode.Group.Propose.
func (e *Engine) proposeHere(payload []byte, from raftnode.NodeID, lend raftnode.Inline, beforeWait func(), done func(request.Result, error)) {
	r, err := request.Parse(payload)
	if err != nil {
		done(request.Refusal(errcode.Invalid.New("the request is malformed")), nil)
		return
	}
	g, err := e.host.Group(r.Group)
	if err != nil {
		done(request.Result{}, err)
		return
	}
	if len(r.Runs) == 0 {
		from = 0 // only writers draw the leadership to their node
	}
	g.Propose(raftnode.Proposal{Payload: payload, Origin: from, Inline: lend, BeforeWait: beforeWait, Done: func(result any, err error) {
		answer, _ := result.(request.Result)
		done(answer, err)
	}})
}

func (s *submission) send(node raftnode.NodeID, lend raftnode.Inline) attempt {
	if s.tried { // an earlier attempt may still be reading the payload
		s.payload = bytes.Clone(s.payload)
	}
	if r, err := request.Parse(s.payload); s.uncertain && err == nil {
		r.MarkRetry()
	}
	if s.tried = true; node != s.engine.identity.Node {
		method := methodPropose
		if s.group == raftnode.SystemGroup {
			method &^= raftnode.Ordered
		}
		call, err := s.engine.host.Start(node, method, s.payload)
		if err != nil {
			return attempt{known: &outcome{err: err}}
		}
		return attempt{remote: call}
	}
	local := make(chan outcome, 1)
	s.engine.proposeHere(s.payload, node, lend, nil, func(result request.Result, err error) { local <- outcome{result, err} })
	return attempt{local: local}
}

func (a *attempt) wait(ctx context.Context) (request.Result, error) {
	if a.known != nil {
		return a.known.result, a.known.err
	}
	if a.local == nil {
		answer, err := awaitReply(ctx, a.remote, attemptTimeout)
		return answer.Result, err
	}
	if len(a.local) > 0 {
		o := <-a.local
		return o.result, o.err
	}
	select {
	case o := <-a.local:
		return o.result, o.err
	case <-ctx.Done():
		return request.Result{}, raftnode.ErrUncertain
	}
}

// start makes the first attempt without waiting, so that requests reach the leader in the order they were started.
func (s *submission) start(ctx context.Context) {
	if node, err := s.engine.guessLeader(ctx, s.group, 0); err == nil {
		s.sent = new(s.send(node, raftnode.NeverInline))
	}
}

// wait returns the request's result, with any refusal as the error.
func (s *submission) wait(ctx context.Context) (result request.Result, err error) {
	finish := func(a attempt) (err error) {
		result, err = a.wait(ctx)
		s.uncertain = s.uncertain || errors.Is(err, raftnode.ErrUncertain)
		return err
	}
	if s.sent != nil {
		if err = finish(*s.sent); transient(err) && ctx.Err() != nil { // the leader may still be stamping the payload
			return result, s.engine.gaveUpOn(ctx, s.group, err)
		}
	}
	// A request that overtook the one before it has its turn now.
	if s.sent == nil || err != nil || errors.Is(result.Err.Err(), errcode.OutOfOrder) {
		err = s.engine.route(ctx, s.group, func(node raftnode.NodeID) error { return finish(s.send(node, raftnode.InlineIfAlone)) })
	}
	if s.uncertain && errors.Is(err, errcode.Deleted) {
		return result, errcode.Unavailable.New("the log was deleted before the fate of the request was known")
	}
	if s.uncertain && errors.Is(result.Err.Err(), errcode.OutOfOrder) { // the log keeps no note of this refusal
		return result, errcode.Unavailable.New("the batch before is not in the log, but an earlier attempt at both may be on its way")
	}
	if err != nil {
		return result, err
	}
	return result, result.Err.Err()
}

// header numbers this node's next request under one of its producer ids.
func (e *Engine) header(group ID, slot int) request.Header {
	return request.Header{Group: group, Producer: uint64(e.identity.Node)<<8 | uint64(slot), Epoch: e.identity.Boot, Sequence: e.sequence.Add(1)}
}

func (e *Engine) command(ctx context.Context, group ID, op any) (uint64, error) {
	ctx, cancel := e.timed(ctx)
	defer cancel()
	slot, err := e.slots.take(ctx, group)
	if err != nil {
		return 0, err
	}
	defer e.slots.release(group, slot)
	s := submission{engine: e, group: group, payload: request.Payload(new(e.header(group, slot)), request.Marshal(op), 0)}
	result, err := s.wait(ctx)
	return result.Value, err
}

func (e *Engine) changeLog(ctx context.Context, log ID, op *logstate.Op) (uint64, error) {
	op.Caller = op.Caller.Resolved()
	return e.command(ctx, log, op)
}

// changeCatalog returns once this node's own copy shows the change.
func (e *Engine) changeCatalog(ctx context.Context, op *catalog.Op) (uint64, error) {
	op.Caller = op.Caller.Resolved()
	value, err := e.command(ctx, raftnode.SystemGroup, op)
	if err != nil {
		return 0, err
	}
	if entry, _ := e.catalog.Get(ID(value)); op.Create != nil && entry != nil {
		return value, nil
	}
	return value, e.syncCatalog(ctx)
}
