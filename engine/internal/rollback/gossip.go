package rollback

import (
	"context"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/tlogfs/tlogfs/engine/codec"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/rpc"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog/backoff"
	"github.com/tlogfs/tlogfs/tlog/notify"
)

const (
	// A node that stays busy has a round this often, and an idle one has none. After a lull it may have a burst
	// of them, shortPause apart, so that a few writes are marked soon. Its syncs compete with those of appends.
	roundInterval = 500 * time.Millisecond
	roundBurst    = 4
	shortPause    = 100 * time.Millisecond
	// An overdue node goes once the others have been able to do without it for this long, in which they compare their logs.
	overdueWait = 10 * time.Second
	// It waits this much longer for each member with a lower id. Two that went at once could leave no quorum to admit either.
	overdueStagger = 5 * time.Second
)

// news is the body of rpc.Marks.
type news struct {
	Own       Mark       `cbor:"1,keyasint,omitzero"`
	Marks     []Mark     `cbor:"2,keyasint,omitempty"`
	Incidents []Incident `cbor:"3,keyasint,omitempty"`
}

// Cluster is the running node.
type Cluster interface {
	// Members returns every member there has been, in order of id.
	Members() []catalog.Member
	LivePeers() []raftnode.NodeID
	Version() uint32
	// CanLoseANode reports whether every group is whole, and the catalogue would keep its quorum without one of its nodes.
	CanLoseANode() bool
}

// Gossip advances a node's mark, and exchanges marks and incidents with its peers.
type Gossip struct {
	ledger  *Ledger
	cluster Cluster
	calls   *rpc.Calls
	wrote   notify.Signal
	turn    chan struct{} // held for a round, which waits for the disk

	// The holder of the turn owns these.
	unmarked bool // the node has written since its last mark
	broken   bool // a save has failed, so the latest mark may not be durable
}

// NewGossip serves the calls of other nodes. The node raises wrote after each write to its logs.
func NewGossip(ledger *Ledger, cluster Cluster, calls *rpc.Calls, wrote notify.Signal) *Gossip {
	g := &Gossip{ledger: ledger, cluster: cluster, calls: calls, wrote: wrote, turn: make(chan struct{}, 1)}
	calls.HandleRaw(rpc.Marks, g.serve)
	return g
}

func (g *Gossip) serve(call raftnode.Incoming) {
	defer call.Reply(nil)
	var n news
	if codec.Unmarshal(call.Body, &n) != nil {
		return
	}
	sender := catalog.MemberByID(g.cluster.Members(), call.From)
	if g.ledger.Check(n.Marks, sender.Name) == nil {
		g.ledger.learn(n)
	}
}

// PeerChanged reports that a link came up or went down. The peers are then told all that this node knows,
// so that evidence of a node that has just gone does not depend on one peer. It does not block.
func (g *Gossip) PeerChanged() {
	quorum := len(g.cluster.LivePeers()) >= len(catalog.NotRemoved(g.cluster.Members()))/2
	l := g.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	if present := l.row.Past.present(); quorum && !present.HadQuorum {
		present.HadQuorum, l.unsaved = true, true
	}
	l.untold = true
	l.due.Raise()
}

// CatalogChanged reports that the members or the cluster version may have changed. It does not block.
func (g *Gossip) CatalogChanged() { g.ledger.due.Raise() }

// Run works until ctx ends. It also ends the reprieve of an overdue node.
func (g *Gossip) Run(ctx context.Context) {
	var dispensableSince time.Time
	rounds := rate.NewLimiter(rate.Every(roundInterval), roundBurst)
	for {
		var again <-chan time.Time
		if g.isOverdue() {
			again = time.After(time.Second)
			dispensableSince = g.retireIfDispensable(dispensableSince)
		}
		wrote := false
		select {
		case <-g.wrote:
			wrote = true
		case <-g.ledger.due:
		case <-again:
		case <-ctx.Done():
			return
		}
		g.Round(ctx, wrote)
		backoff.Sleep(ctx, max(shortPause, rounds.Reserve().Delay()))
	}
}

func (g *Gossip) isOverdue() bool {
	g.ledger.mu.Lock()
	defer g.ledger.mu.Unlock()
	return g.ledger.row.Overdue
}

// retireIfDispensable takes and returns the time since which the cluster could have done without this node.
func (g *Gossip) retireIfDispensable(since time.Time) time.Time {
	switch l := g.ledger; {
	case !g.cluster.CanLoseANode():
		return time.Time{}
	case since.IsZero():
		return time.Now()
	case time.Since(since) >= g.reprieve():
		l.mu.Lock()
		defer l.mu.Unlock()
		l.condemn(&Verdict{Incident: Incident{Node: l.config.Name, Disk: l.config.Disk}})
	}
	return since
}

// reprieve is how long the cluster must have been able to do without this node.
func (g *Gossip) reprieve() time.Duration {
	rank := slices.IndexFunc(catalog.NotRemoved(g.cluster.Members()), func(m catalog.Member) bool { return m.Disk == g.ledger.config.Disk })
	return overdueWait + time.Duration(max(rank, 0))*overdueStagger
}

// Round saves what has changed and tells the peers, with a new mark if the node has written.
func (g *Gossip) Round(ctx context.Context, wrote bool) {
	select {
	case g.turn <- struct{}{}:
		defer func() { <-g.turn }()
	case <-ctx.Done():
		return
	}
	select {
	case <-g.wrote:
		wrote = true
	default:
	}
	g.unmarked = g.unmarked || wrote
	heard := g.cluster.Version() >= 2 && len(g.cluster.LivePeers()) > 0
	advance := g.unmarked && heard
	mark, err := g.ledger.save(g.cluster.Members(), advance)
	g.broken = g.broken || err != nil // The node stops when its store fails.
	if g.broken || !heard {
		return
	}
	g.unmarked = false
	if n, everything := g.takeNews(mark); everything || advance {
		g.calls.Broadcast(rpc.Marks, n)
	}
}

// TellIncidents sends the incidents at once and without waiting for the disk, for a node that is about to stop.
func (g *Gossip) TellIncidents() {
	if g.cluster.Version() >= 2 {
		g.calls.Broadcast(rpc.Marks, news{Incidents: g.ledger.Incidents()})
	}
}

func (g *Gossip) takeNews(own Mark) (_ news, everything bool) {
	l := g.ledger
	l.mu.Lock()
	everything, l.untold = l.untold, false
	l.mu.Unlock()
	if !everything {
		return news{Own: own}, false
	}
	return news{own, l.Marks(), l.Incidents()}, true
}
