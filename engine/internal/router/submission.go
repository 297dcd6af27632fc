package router

import (
	"bytes"
	"context"
	"errors"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/request"
	"github.com/tlogfs/tlogfs/engine/internal/rpc"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
)

// Submission is a request on its way to a group's leader. It is retried until a
// leader answers, and the group's producer table keeps a retry from taking effect twice.
type Submission struct {
	router  *Router
	group   tlog.ID
	payload []byte
	first   *attempt // made before Wait, if any
	sent    bool     // an attempt has been given the payload
	// uncertain says that an attempt got no answer, and so may still take effect.
	uncertain bool
}

// attempt is one sending of a request. One of its fields is set.
type attempt struct {
	local  chan outcome
	remote raftnode.Outgoing
	known  *outcome
}

type outcome struct {
	result request.Result
	err    error
}

// NewSubmission takes a payload that begins with header. Nothing is sent yet.
func (r *Router) NewSubmission(header *request.Header, payload []byte) Submission {
	return Submission{router: r, group: header.Group, payload: payload, uncertain: header.Retry}
}

// Group is the group that the request is for.
func (s *Submission) Group() tlog.ID { return s.group }

// Payload is the encoded request. The caller must not change it.
func (s *Submission) Payload() []byte { return s.payload }

// Start makes the first attempt and does not wait, so that requests reach the leader in the order they were started.
func (s *Submission) Start(ctx context.Context) {
	if node, err := s.router.guessLeader(ctx, s.group, 0); err == nil {
		s.first = new(s.send(node, raftnode.NeverInline))
	}
}

// LeaderIsHere reports whether this node leads the group, so that StartHere may be used.
func (s *Submission) LeaderIsHere() bool {
	g := s.router.Host.IfLoaded(s.group)
	return g != nil && g.Leader() == s.router.Host.Node
}

// StartHere makes the first attempt on this node's replica, with no goroutine to wait for it.
// The arguments are those of a raftnode.Proposal. Unless the attempt succeeds, call SetFirstOutcome and then Wait.
func (s *Submission) StartHere(inline raftnode.Inline, beforeWait func(), done func(request.Result, error)) {
	s.sent = true
	s.router.propose(raftnode.Proposal{Payload: s.payload, Origin: s.router.Host.Node, Inline: inline, BeforeWait: beforeWait}, done)
}

// SetFirstOutcome tells Wait what became of StartHere.
func (s *Submission) SetFirstOutcome(result request.Result, err error) {
	s.first = &attempt{known: &outcome{result, err}}
}

// Wait retries as needed, and returns the request's result. A refusal is the error.
func (s *Submission) Wait(ctx context.Context) (result request.Result, err error) {
	await := func(a attempt) (err error) {
		result, err = a.wait(ctx)
		s.uncertain = s.uncertain || errors.Is(err, raftnode.ErrUncertain)
		return err
	}
	if s.first != nil {
		err = await(*s.first)
		if rpc.Transient(err) && ctx.Err() != nil { // The leader may still be stamping the payload, so it cannot be sent again.
			return result, s.router.gaveUpOn(ctx, s.group, err)
		}
	}
	// A request that overtook the one before it is in order by now.
	if s.first == nil || err != nil || errors.Is(result.Err.Err(), errcode.OutOfOrder) {
		err = s.router.Route(ctx, s.group, func(node raftnode.NodeID) error { return await(s.send(node, raftnode.InlineIfAlone)) })
	}
	switch {
	case s.uncertain && errors.Is(err, errcode.Deleted):
		return result, errcode.Unavailable.New("the log was deleted before the fate of the request was known")
	case s.uncertain && errors.Is(result.Err.Err(), errcode.OutOfOrder): // The log does not record this refusal.
		return result, errcode.Unavailable.New("the batch before is not in the log, but an earlier attempt at both may be on its way")
	case err != nil:
		return result, err
	}
	return result, result.Err.Err()
}

// send makes one attempt: on this node's replica, or by a call that the other node answers in servePropose.
func (s *Submission) send(node raftnode.NodeID, inline raftnode.Inline) attempt {
	if s.sent { // An earlier attempt may still be reading the payload.
		s.payload = bytes.Clone(s.payload)
	}
	s.sent = true
	if r, err := request.Parse(s.payload); s.uncertain && err == nil {
		r.MarkRetry()
	}
	if node == s.router.Host.Node {
		local := make(chan outcome, 1)
		s.StartHere(inline, nil, func(result request.Result, err error) { local <- outcome{result, err} })
		return attempt{local: local}
	}
	method := rpc.Propose
	if s.group != raftnode.SystemGroup {
		method |= raftnode.Ordered
	}
	call, err := s.router.Host.Start(node, method, s.payload)
	if err != nil {
		return attempt{known: &outcome{err: err}}
	}
	return attempt{remote: call}
}

func (a *attempt) wait(ctx context.Context) (request.Result, error) {
	if a.known != nil {
		return a.known.result, a.known.err
	}
	if a.local == nil {
		reply, err := rpc.Wait(ctx, a.remote, rpc.AttemptTimeout)
		return reply.Result, err
	}
	if len(a.local) > 0 { // An answer that has come counts, even if ctx has ended too.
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

// propose hands a request to this node's replica of its group.
func (r *Router) propose(p raftnode.Proposal, done func(request.Result, error)) {
	parsed, err := request.Parse(p.Payload)
	if err != nil {
		done(request.Refusal(errcode.Invalid.New("the request is malformed")), nil)
		return
	}
	if len(parsed.Runs) == 0 {
		p.Origin = 0 // Only appends draw the leadership to their node.
	}
	p.Done = func(answer any, err error) {
		if notNow, held := answer.(error); held && err == nil {
			err = notNow
		}
		result, _ := answer.(request.Result)
		done(result, err)
	}
	r.Host.Propose(parsed.Group, p)
}

// servePropose proposes a request that another node has forwarded. It runs on the link's reader, so the write is never inline.
func (r *Router) servePropose(call raftnode.Incoming) {
	r.propose(raftnode.Proposal{Payload: call.Body, Origin: call.From}, func(result request.Result, err error) {
		call.Reply(rpc.EncodeReply(rpc.Reply{Result: result}, err))
	})
}
