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

const (
	reviewInterval   = 250 * time.Millisecond
	maxReviewPause   = 5 * time.Second
	catchUpInterval  = 30 * time.Second
	maxCatalogVoters = 5
	// An intent that is still there after this long has lost the node that began it.
	intentTimeout = 3 * time.Second
)

// review keeps the cluster as the catalogue says it should be. While all is well it sleeps.
func (e *Engine) review() {
	intents, handled := map[uint64]time.Time{}, map[ID]time.Time{}
	for {
		began := time.Now()
		if e.mesh != nil {
			e.mesh.MembersChanged()
		}
		settled := e.reviewCatalog(intents)
		settled = e.reviewPlacements(handled) && settled
		settled = e.collect() && settled
		// Each pass looks at every log, so a busy catalogue must not set the pace.
		if !e.sleep(min(max(10*time.Millisecond, 30*time.Since(began)), maxReviewPause)) {
			return
		}
		var again <-chan time.Time
		if !settled {
			again = time.After(reviewInterval)
		}
		select {
		case <-e.reviewSoon:
		case <-again:
		case <-e.ctx.Done():
			return
		}
	}
}

func (e *Engine) reviewCatalog(intents map[uint64]time.Time) (settled bool) {
	g, err := e.host.Group(raftnode.SystemGroup)
	if err != nil {
		return false
	}
	if g.Leader() == 0 {
		g.Wake() // nodes that have no vote depend on the voters to keep a leader
		return false
	}
	if sealed, _ := g.Log().Segments(); len(sealed) > 1 {
		_ = g.DropBefore(sealed[len(sealed)-1].Start.Index) // a failing disk stops the node
	}
	self := e.catalog.Member(e.identity.Node)
	if self.State == catalog.Removed {
		e.stop(errRemoved)
	}
	if settled = e.published(self); !settled {
		e.start(task{kind: placeTask}, e.chores.workers, func(ctx context.Context) { _ = e.publishSelf(ctx) })
	}
	if g.Leader() != e.identity.Node {
		return settled && len(e.catalog.PendingIntents()) == 0
	}
	settled = e.reviewIntents(intents) && settled
	return e.reviewMembers(g) && settled
}

func (e *Engine) published(self catalog.Member) bool {
	return self.Name == e.identity.Name && self.Address == e.identity.Address && (!self.Stopped || e.closing.Load())
}

// publishSelf corrects the catalogue's record of this node.
func (e *Engine) publishSelf(ctx context.Context) error {
	if err := e.syncCatalog(ctx); err != nil {
		return err
	}
	self := e.catalog.Member(e.identity.Node)
	if e.published(self) {
		return nil
	}
	change := catalog.MemberChange{ID: e.identity.Node, Name: e.identity.Name, Address: e.identity.Address}
	if self.Name == change.Name && self.Address == change.Address {
		change.Stopped = new(false)
	}
	_, err := e.changeCatalog(ctx, &catalog.Op{Member: &change})
	return err
}

func (e *Engine) reviewIntents(firstSeen map[uint64]time.Time) (settled bool) {
	pending := e.catalog.PendingIntents()
	for id := range firstSeen {
		if !slices.ContainsFunc(pending, func(i catalog.Intent) bool { return i.ID == id }) {
			delete(firstSeen, id)
		}
	}
	for _, intent := range pending {
		if firstSeen[intent.ID].IsZero() {
			firstSeen[intent.ID] = time.Now()
		}
		if time.Since(firstSeen[intent.ID]) < intentTimeout {
			continue
		}
		e.start(task{log: intent.Log, kind: settleTask}, e.chores.workers, func(ctx context.Context) {
			ctx, cancel := context.WithTimeout(ctx, choreTimeout)
			defer cancel()
			// What fails here is tried again at the next review.
			if entry, _ := e.catalog.Get(intent.Log); entry != nil && e.lostForGood(entry) {
				_, _ = e.changeCatalog(ctx, &catalog.Op{Settle: &catalog.Settlement{Intent: intent.ID}})
			} else {
				_, _ = e.settle(ctx, Caller{}, intent.Log, logstate.IntentStep{ID: intent.ID})
			}
		})
	}
	return len(pending) == 0
}

// reviewMembers gives the catalogue's votes to the best five nodes, and finishes the removal of nodes that hold nothing.
func (e *Engine) reviewMembers(g *raftnode.Group) (settled bool) {
	current := g.Members()
	var staying, leaving []catalog.Member
	settled = true
	for _, m := range e.catalog.AllMembers() {
		switch {
		case m.State == catalog.Removed:
			continue
		case m.State == catalog.Removing && e.catalog.Load(m.ID) == 0:
			leaving = append(leaving, m)
		default:
			staying = append(staying, m)
		}
		settled = settled && m.State == catalog.Active && e.host.Live(m.ID)
	}
	unfitness := func(m catalog.Member) int {
		switch votes := slices.Contains(current.Voters, catalogReplica(m.ID)); {
		case votes && !e.lost(m):
			return 0
		case e.host.Live(m.ID):
			return 1
		case votes:
			return 2
		}
		return 3 // it cannot be promoted while it is down
	}
	slices.SortStableFunc(staying, func(a, b catalog.Member) int { return cmp.Compare(unfitness(a), unfitness(b)) })
	var want raftnode.Members
	for i, m := range staying {
		if i < maxCatalogVoters && unfitness(m) < 3 {
			want.Voters = append(want.Voters, catalogReplica(m.ID))
		} else {
			want.Learners = append(want.Learners, catalogReplica(m.ID))
		}
	}
	if !g.Reconcile(want) {
		e.reviewSoon.raise()
		return false
	}
	for _, m := range leaving {
		e.start(task{kind: settleTask}, e.chores.workers, func(ctx context.Context) {
			_, _ = e.changeCatalog(ctx, &catalog.Op{Member: &catalog.MemberChange{ID: m.ID, State: catalog.Removed}})
		})
	}
	return settled
}

// collect deletes the replicas that are no longer wanted. That waits for the disk, which the review must not.
func (e *Engine) collect() (settled bool) {
	if len(e.unwanted()) == 0 {
		return true
	}
	e.start(task{kind: collectTask}, e.chores.workers, func(ctx context.Context) {
		logs := e.unwanted()
		// If a restart found the catalogue older than the deletion, it would found the replica afresh.
		if e.store.Log(raftnode.SystemGroup).Flush() != nil {
			return
		}
		for _, log := range logs {
			if ctx.Err() != nil || e.host.Remove(log) != nil {
				return
			}
			e.archives.Remove(log)
		}
	})
	return false
}

// unwanted returns the replicas here that the catalogue has deleted or moved away. Their mere absence from it proves nothing.
func (e *Engine) unwanted() (logs []ID) {
	for _, log := range e.store.Logs() {
		entry, gone := e.catalog.Get(log.ID())
		replica := raftnode.ReplicaID(log.Replica())
		moved := entry != nil && replica != 0 && replica.Serial() <= entry.Placement.Version && !slices.Contains(entry.Placement.Replicas, replica)
		if log.ID() != raftnode.SystemGroup && (gone || moved) {
			logs = append(logs, log.ID())
		}
	}
	return logs
}

// catchUp has the leaders look after replicas that missed something while their groups were idle.
func (e *Engine) catchUp() {
	for {
		select {
		case <-e.catchUpSoon:
		case <-time.After(catchUpInterval):
		case <-e.ctx.Done():
			return
		}
		if g, err := e.host.Group(raftnode.SystemGroup); err == nil {
			g.Wake()
		}
		logs := e.catalog.Logs()
		for _, node := range e.host.LivePeers() {
			shared := []ID{raftnode.SystemGroup}
			for _, entry := range logs {
				if entry.Placement.On(node) != 0 && e.store.Log(entry.ID) != nil {
					shared = append(shared, entry.ID)
				}
			}
			e.host.CatchUp(e.ctx, node, shared)
		}
	}
}
