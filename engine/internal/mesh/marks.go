package mesh

import (
	"context"
	"sync"
	"time"

	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/rollback"
)

// A node that starts waits at most this long for members that neither answer nor refuse the connection.
const surveyTimeout = time.Second

// Survey shows a node that is starting what every member within reach knows of it. It comes before Start, because a
// node that was put back must not make a quorum with those that cannot tell, while one that can has yet to answer.
func (m *Mesh) Survey(ctx context.Context, members []catalog.Member) {
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	var asking sync.WaitGroup
	for _, member := range members {
		if member.State != catalog.Removed && member.Name != m.Identity().Name {
			// The ledger keeps the verdict, and any other trouble comes up again when the link is made.
			asking.Go(func() { _, _, _ = m.greet(ctx, member.Address, member.Name, hello{Purpose: probe}) })
		}
	}
	asking.Wait()
}

// StartOver gives a mesh that has not been started the identity of a node that has lost its data, and may only join.
func (m *Mesh) StartOver(identity Identity) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.identity, m.Ledger, m.JoinOnly = identity, nil, true
}

// SetLedger is for a node that has just entered the cluster.
func (m *Mesh) SetLedger(ledger *rollback.Ledger) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.Ledger = ledger
}

func (m *Mesh) ledger() *rollback.Ledger {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.Ledger
}

func (m *Mesh) marks() []rollback.Mark {
	if ledger := m.ledger(); ledger != nil {
		return ledger.Marks()
	}
	return nil
}

// checkMarks returns an error if this node has been put back in time, as another node's hello may show.
func (m *Mesh) checkMarks(h *hello) error {
	ledger := m.ledger()
	if ledger == nil || h.Identity.Cluster != m.Identity().Cluster {
		return nil
	}
	return ledger.Check(h.Marks, h.Identity.Name)
}
