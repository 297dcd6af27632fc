package locks_test

import (
	"context"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/appender"
	"github.com/tlogfs/tlogfs/engine/internal/locks"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
)

func TestWhichLocksExcludeEachOtherAcrossNodes(t *testing.T) {
	type kind struct{ fcntl, exclusive bool }
	kinds := []kind{{false, false}, {false, true}, {true, false}, {true, true}}
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		log := nodes[0].Create("a")
		for _, held := range kinds {
			for _, wanted := range kinds {
				first, second := nodes[0].Locks.New(log, held.fcntl), nodes[1].Locks.New(log, wanted.fcntl)
				nodetest.Must(t, first.Try(t.Context(), held.exclusive))
				if err := second.Try(t.Context(), wanted.exclusive); held.fcntl == wanted.fcntl && (held.exclusive || wanted.exclusive) {
					nodetest.MustFail(t, err, errcode.Conflict)
				} else {
					nodetest.Must(t, err)
				}
				first.Release(t.Context())
				second.Release(t.Context())
			}
		}
		if left := nodes[2].State(log).Locks; len(left) > 0 {
			t.Errorf("the log still has %v", left)
		}
	})
}

func TestATryWaitsForAReleaseThatIsOnItsWay(t *testing.T) {
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		log := nodes[0].Create("a")
		first, second := nodes[0].Locks.New(log, false), nodes[1].Locks.New(log, false)
		nodetest.Must(t, first.Try(t.Context(), true))
		first.Flushed()
		nodetest.MustFail(t, second.Try(t.Context(), true), errcode.Conflict) // That was not the last descriptor.
		first.Flushed()
		time.AfterFunc(100*time.Millisecond, func() { first.Release(t.Context()) })
		nodetest.Must(t, second.Try(t.Context(), true))
	})
}

func TestALostNodesLockPassesOnAfterItsGraceAndFencesItsWrites(t *testing.T) {
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		n := nodes[0]
		log := n.Create("a")
		lost, heir := nodes[2].Locks.New(log, false), n.Locks.New(log, false)
		nodetest.Must(t, lost.Try(t.Context(), true))
		nodetest.Must(t, nodes[2].Close())
		try := func() error { return heir.Try(t.Context(), true) }
		impatient, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		nodetest.MustFail(t, locks.WhileLocked(impatient, try), errcode.Interrupted)
		patient, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		nodetest.Must(t, locks.WhileLocked(patient, try))

		w := n.OpenWriter(log)
		nodetest.MustFail(t, w.Write(t.Context(), appender.Write{Data: []byte("late"), Lock: lost}), errcode.LockLost)
		nodetest.Must(t, w.Write(t.Context(), appender.Write{Data: []byte("heir"), Lock: heir}))
		n.Set(log, "rotate", "a.1")
		nodetest.Must(t, w.Write(t.Context(), appender.Write{Data: []byte("rotated"), Lock: heir}))
		n.WantRecords(log, "heir")
		n.WantRecords(n.Lookup("a"), "rotated")
	})
}
