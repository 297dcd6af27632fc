package engine

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/tlogfs/tlogfs/engine/catalog"
	"github.com/tlogfs/tlogfs/engine/logstate"
	"github.com/tlogfs/tlogfs/raftnode"
)

// verdict is what should happen to a log's replicas.
type verdict struct {
	next    catalog.Placement
	changed bool
	// lost is a node whose grace has run out, and lostAt when it went.
	lost   string
	lostAt time.Time
}

// judge compares a placement with the state of the nodes, and chooses one change to it.
func (e *Engine) judge(p catalog.Placement, want int, members []catalog.Member) (v verdict) {
	v.next, v.changed = p, p.Want != want
	v.next.Version, v.next.Want = p.Version+1, want
	var healthy, ailing, doomed []raftnode.ReplicaID
	for _, replica := range p.Staying() {
		switch m := members[replica.Node()-1]; {
		case m.State >= catalog.Removing:
			doomed = append(doomed, replica)
		case e.lost(m) && e.quorumFor(p.Replicas) >= e.grace(m):
			v.lost, v.lostAt, ailing = m.Name, e.host.Peer(m.ID).Since, append(ailing, replica)
		case m.State == catalog.Draining:
			ailing = append(ailing, replica)
		default:
			healthy = append(healthy, replica)
		}
	}
	var retire []raftnode.ReplicaID
	if spare := e.spareNode(&p, members); len(healthy) < want && spare != 0 {
		v.next.Replicas, v.changed = append(slices.Clone(p.Replicas), raftnode.NewReplicaID(spare, v.next.Version)), true
		return v
	}
	// With no spare node an ailing replica stays: it may be back, and one that is being drained still works.
	if len(healthy)+len(ailing) > 0 {
		retire = doomed
	}
	// The leader's own replica is the last to be given up, and those that are down the first.
	slices.SortStableFunc(healthy, func(a, b raftnode.ReplicaID) int { return cmp.Compare(e.keenness(b), e.keenness(a)) })
	if ranked := slices.Concat(healthy, ailing); len(ranked) > want {
		retire = append(retire, ranked[want:]...)
	}
	if len(retire) > 0 {
		v.next.Retiring, v.changed = slices.Concat(p.Retiring, retire), true
	}
	return v
}

func (e *Engine) keenness(replica raftnode.ReplicaID) int {
	switch node := replica.Node(); {
	case node == e.identity.Node:
		return 2
	case e.host.Live(node):
		return 1
	}
	return 0
}

// spareNode returns the least loaded node that could take a new replica, or 0.
func (e *Engine) spareNode(p *catalog.Placement, members []catalog.Member) (spare raftnode.NodeID) {
	for _, m := range members {
		if m.State != catalog.Active || p.On(m.ID) != 0 {
			continue
		}
		if peer := e.host.Peer(m.ID); peer.Live && !peer.Full && !peer.Leaving && (spare == 0 || e.catalog.Load(m.ID) < e.catalog.Load(spare)) {
			spare = m.ID
		}
	}
	return spare
}

// reviewPlacements starts work on the logs here whose replicas are not as they should be.
// handled remembers the losses that have been dealt with, so that a log with no spare node can go back to sleep.
func (e *Engine) reviewPlacements(handled map[ID]time.Time) (settled bool) {
	logs, members := e.catalog.Logs(), e.catalog.AllMembers()
	allUp := !slices.ContainsFunc(members, func(m catalog.Member) bool { return m.State != catalog.Removed && !e.host.Live(m.ID) })
	if allUp {
		clear(handled)
	}
	settled, room := allUp, true
	for _, entry := range logs {
		p := entry.Placement
		if p.On(e.identity.Node) == 0 {
			continue
		}
		v := e.judge(p, p.Want, members)
		at, seen := handled[entry.ID]
		mayClose := v.lost != "" && (!seen || !at.Equal(v.lostAt))
		// A log that has gained a replica is looked at until that has a vote, which its leader then records.
		if !v.changed && !mayClose && len(p.Retiring) == 0 && p.Settled == p.Version {
			continue
		}
		if settled = false; !room {
			continue
		}
		g, state, err := e.replica(entry.ID)
		if err != nil {
			continue
		}
		if mayClose && (state.Phase != logstate.Open || state.Attrs.Settings.Repair) {
			handled[entry.ID] = v.lostAt
			if !v.changed {
				continue
			}
		}
		if e.leads(g) {
			room = e.startPlacing(g)
		} else if g.Leader() == 0 {
			e.reviewSoon.raise() // the election takes a moment
		}
	}
	return settled
}

func (e *Engine) startPlacing(g *raftnode.Group) bool {
	return e.start(task{log: g.ID(), kind: placeTask}, e.chores.placers, func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, choreTimeout)
		defer cancel()
		for pause := time.Millisecond; ; pause = min(2*pause, maxRetryPause) {
			done, err := e.placeStep(ctx, g)
			if done {
				e.reviewSoon.raise()
			}
			if done || err != nil || !e.sleep(pause) {
				return
			}
		}
	})
}

// placeStep takes one step towards the replicas that a log should have. Only its leader calls it.
func (e *Engine) placeStep(ctx context.Context, g *raftnode.Group) (done bool, err error) {
	state, err := e.statHere(ctx, g.ID())
	if err == nil {
		err = e.Ready(ctx)
	}
	if err != nil {
		return false, err
	}
	entry, err := e.entry(ctx, g.ID())
	if err != nil {
		return false, err
	}
	p := entry.Placement
	v := e.judge(p, state.Attrs.Settings.ReplicaCount(), e.catalog.AllMembers())
	if v.lost != "" && state.Phase == logstate.Open && !state.Attrs.Settings.Repair {
		e.config.Logger.Warn("closing a log, because the node of one of its replicas is lost", "log", g.ID(), "name", entry.Name, "node", v.lost)
		_, err = e.changeLog(ctx, g.ID(), &logstate.Op{Close: &v.lost})
		return false, err
	}
	if !v.changed {
		if !g.Reconcile(raftnode.Members{Voters: p.Staying()}) {
			return false, nil
		}
		if p.Settled == p.Version {
			return true, nil
		}
		v.next.Replicas, v.next.Retiring, v.next.Settled = p.Staying(), nil, v.next.Version
	}
	_, err = e.changeCatalog(ctx, &catalog.Op{Place: &catalog.Placing{Log: g.ID(), Placement: v.next}})
	return false, err
}
