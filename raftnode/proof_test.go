package raftnode

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/tlogfs/tlogfs/raftnode/internal/rawnode"
)

// The simulation does not reach this: a deposed leader must sleep through the election, and then be asked.
func TestAProofDoesNotVouchForAReplacedLeader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		genesis := &Genesis{Voters: []ReplicaID{replicaOn(1), replicaOn(2), replicaOn(3)}}
		old, next, third := startReplica(t, 1, genesis), startReplica(t, 2, genesis), startReplica(t, 3, genesis)
		join(old.host, next.host)
		join(old.host, third.host)
		join(next.host, third.host)
		commitAndIdle := func(g *Group) {
			t.Helper()
			if err := propose(g, "record"); err != nil {
				t.Fatal(err)
			}
			time.Sleep(5 * rawnode.ElectionTimeout)
		}
		commitAndIdle(old)
		if !old.Current(third.host.LeaderProof(testGroup)) {
			t.Fatal("a follower does not vouch for its leader")
		}

		old.host.Detach(2)
		old.host.Detach(3)
		synctest.Wait()
		commitAndIdle(next)
		if !old.Status().Leading {
			t.Fatal("the old leader has heard of the election")
		}
		if old.Current(third.host.LeaderProof(testGroup)) {
			t.Error("the old leader would answer a read without the latest record")
		}
	})
}
