package router_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tlogfs/tlogfs/engine/codec"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/node"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/engine/internal/request"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

func setXattr(name string) *logstate.Op {
	return &logstate.Op{Change: &meta.Change{Xattr: &meta.XattrChange{Name: "user." + name, MustBeNew: true}}}
}

func TestEveryNodeReachesTheLeaderBeforeAndAfterItStops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nodes := nodetest.StartCluster(t, 4) // One of them has no replica.
		time.Sleep(time.Second)              // A node can be ready before all of its links are up.
		log := nodes[0].Create("log", "a")
		changes := 0
		changeThrough := func(nodes []*nodetest.Node) {
			for i, n := range nodes {
				changes++
				_, err := n.Router.ChangeLog(t.Context(), log, setXattr(fmt.Sprint(changes)))
				nodetest.Must(t, err)
				state, err := nodes[(i+1)%len(nodes)].Router.LogState(t.Context(), log)
				nodetest.Must(t, err)
				if len(state.Attrs.Xattrs) != changes {
					t.Errorf("after %d changes another node sees %v", changes, state.Attrs.Xattrs)
				}
			}
		}
		changeThrough(nodes)
		nodetest.Must(t, nodes[0].Close())
		changeThrough(nodes[1:])
	})
}

func TestARequestThatIsSentAgainThroughAnotherNodeTakesEffectOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nodes := nodetest.StartCluster(t, 3)
		log := nodes[0].Create("log")
		header := nodes[0].Router.SerialHeader(log)
		for _, n := range nodes {
			submission := n.Router.NewSubmission(&header, request.Payload(&header, codec.Marshal(setXattr("a")), 0))
			_, err := submission.Wait(t.Context())
			nodetest.Must(t, err)
		}
		if _, err := nodes[1].Router.ChangeLog(t.Context(), log, setXattr("a")); !errors.Is(err, errcode.Exists) {
			t.Errorf("a new request for the same change got %v", err)
		}
	})
}

func TestChangesBeyondTheProducerIDsWaitTheirTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := nodetest.Start(t)
		log := n.Create("log")
		synced := make(chan struct{})
		n.Disk.BeforeSync(func() error {
			<-synced
			return nil
		})
		const count = 100
		var changing sync.WaitGroup
		errs := make([]error, count)
		for i := range count {
			changing.Go(func() { _, errs[i] = n.Router.ChangeLog(t.Context(), log, setXattr(fmt.Sprint(i))) })
		}
		synctest.Wait()
		close(synced)
		changing.Wait()
		nodetest.Must(t, errors.Join(errs...))
		state, err := n.Router.LogState(t.Context(), log)
		nodetest.Must(t, err)
		if len(state.Attrs.Xattrs) != count {
			t.Errorf("%d changes were made", len(state.Attrs.Xattrs))
		}
	})
}

func TestWithNoQuorumAChangeEndsAtTheTimeoutOrWhenInterrupted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const timeout = 5 * time.Second
		nodes := nodetest.StartCluster(t, 3, func(c *node.Config) { c.WriteTimeout = timeout })
		log := nodes[0].Create("log")
		nodetest.Must(t, errors.Join(nodes[1].Close(), nodes[2].Close()))
		for want, after := range map[errcode.Code]time.Duration{errcode.Unavailable: time.Hour, errcode.Interrupted: time.Second} {
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(after, cancel)
			began := time.Now()
			_, err := nodes[0].Router.ChangeLog(ctx, log, setXattr("a"))
			if took := time.Since(began); !errors.Is(err, want) || took != min(after, timeout) {
				t.Errorf("got %v after %v, want %v", err, took, want)
			}
		}
	})
}

func TestOnlyALogThatExistsHasALogEntry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := nodetest.Start(t)
		link, err := n.Tree.Symlink(t.Context(), meta.System, meta.Root, "link", "log")
		nodetest.Must(t, err)
		removed := n.Create("removed")
		nodetest.Must(t, n.Tree.Remove(t.Context(), meta.System, meta.Root, "removed"))
		for id, want := range map[tlog.ID]error{n.Create("log"): nil, meta.Root: errcode.IsDir, link.ID: errcode.Invalid, removed: catalog.ErrDeleted} {
			if _, err := n.Router.LogEntry(t.Context(), id); !errors.Is(err, want) {
				t.Errorf("file %d: got %v, want %v", id, err, want)
			}
		}
	})
}
