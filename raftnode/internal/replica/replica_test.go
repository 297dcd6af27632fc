package replica

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/raftnode/internal/cluster"
)

func TestAWriteIsAnsweredOnlyOnceAMajorityHasSynced(t *testing.T) {
	scenario(t, three, func(w *world) {
		leader := w.commit(1, "a")
		write := leader.propose("b")
		leader.finishWrite()
		w.deliver()
		if write.answered {
			w.t.Fatalf("with one copy on disk, the write got %+v", *write)
		}
		w.members[2].finishWrite()
		for len(w.inFlight) > 0 {
			w.deliver()
		}
		if !write.succeeded() {
			w.t.Errorf("with two copies on disk, the write got %+v", *write)
		}
	})
}

func TestADeposedLeaderAnswersThatItsWriteIsUncertain(t *testing.T) {
	scenario(t, three, func(w *world) {
		write := w.commit(1, "a").propose("lost")
		w.down[1] = true
		w.converge()
		w.commit(2, "b")
		w.down[1] = false
		w.idle()
		w.members[1].expect("a", "b")
		if !errors.Is(write.err, cluster.ErrUncertain) {
			w.t.Errorf("got %+v", *write)
		}
	})
}

func TestARebuildKeepsToItsRate(t *testing.T) {
	scenario(t, []cluster.NodeID{1}, func(w *world) {
		const mebibytes = 6
		for range 4 * mebibytes {
			w.commit(1, strings.Repeat("x", 256<<10))
		}
		w.idle()
		leader, learner := w.members[1], w.add(2, nil)
		leader.reconcile(cluster.Members{Voters: ids(1), Learners: ids(2)})
		began := time.Now()
		for learner.node.Last < leader.node.Last && time.Since(began) < time.Minute {
			w.tick(1)
		}
		// The harness allows a mebibyte a second, after a burst of one and a last read on credit.
		if took := time.Since(began); took < (mebibytes-3)*time.Second || took > mebibytes*time.Second {
			w.t.Errorf("the rebuild took %v", took)
		}
	})
}
