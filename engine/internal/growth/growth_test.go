package growth_test

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tlogfs/tlogfs/engine/internal/growth"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/engine/internal/rpc"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

// watcher keeps each piece of news.
type watcher chan []tlog.ID

func (w watcher) Grew(logs []tlog.ID)       { w <- slices.Sorted(slices.Values(logs)) }
func (watcher) NameChanged(meta.NameChange) {}
func (watcher) Missed([]tlog.ID)            {}

func (w watcher) want(t *testing.T, want ...[]tlog.ID) {
	t.Helper()
	synctest.Wait()
	var got [][]tlog.ID
	for len(w) > 0 {
		got = append(got, <-w)
	}
	if !slices.EqualFunc(got, want, slices.Equal) {
		t.Errorf("the watcher heard %v, want %v", got, want)
	}
}

func TestTheFirstNewsGoesAtOnceAndTheRestTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := nodetest.Start(t)
		w := make(watcher, 8)
		a := growth.New(rpc.New(n.Life, 1, n.Host), true, func(_, unannounced []tlog.ID) { w.Grew(unannounced) })
		go a.Run(t.Context())
		a.Grew(1, false)
		w.want(t, []tlog.ID{1})

		a.Grew(2, false)
		a.Grew(2, true) // The kernel's event for this append does not excuse that for the one before.
		a.Grew(3, false)
		a.Grew(4, true)
		w.want(t)
		time.Sleep(time.Second)
		w.want(t, []tlog.ID{2, 3})
	})
}

func TestEveryNodeHearsOfAnAppend(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nodes := nodetest.StartCluster(t, 4) // One of them has no replica.
		time.Sleep(time.Second)              // A node can be ready before all of its links are up.
		log := nodes[0].Create("log")
		var watchers []watcher
		for _, n := range nodes {
			w := make(watcher, 8)
			n.FileSystem.Watch(w)
			watchers = append(watchers, w)
		}
		nodes[0].Append(log, "a")
		for _, w := range watchers {
			w.want(t, []tlog.ID{log})
		}
	})
}
