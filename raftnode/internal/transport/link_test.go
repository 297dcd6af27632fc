package transport

import (
	"bytes"
	"errors"
	"io"
	"log/slog"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/tlogfs/tlogfs/raftnode/internal/cluster"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/disk"
)

// echo answers each call with its body.
type echo struct{}

func (echo) Deliver(tlog.ID, *raftpb.Message) {}
func (echo) Drained()                         {}
func (echo) Serve(call Incoming)              { call.Reply(call.Body) }
func (echo) PeerChanged(cluster.NodeID)       {}

func start(t *testing.T, node cluster.NodeID, log io.Writer, skew time.Duration) *Transport {
	started := New(Config{
		Node: node, Handler: echo{}, Logger: slog.New(slog.NewTextHandler(log, nil)),
		Clock: func() time.Time { return time.Now().Add(skew) }, MeasureShortage: func() (disk.Resource, bool) { return 0, false },
	})
	t.Cleanup(started.Wait)
	t.Cleanup(started.Close)
	return started
}

func pipes() (ours, theirs [LinkConns]net.Conn) {
	for i := range ours {
		ours[i], theirs[i] = net.Pipe()
	}
	return ours, theirs
}

func join(a, b *Transport) {
	ours, theirs := pipes()
	a.Attach(b.config.Node, 1, ours)
	b.Attach(a.config.Node, 1, theirs)
}

func TestABadFrameEndsItsLinkWithTheReasonAndTheNodeServesOn(t *testing.T) {
	var logged bytes.Buffer
	receiver := start(t, 1, &logged, 0)
	for _, encoded := range badFrames() {
		ours, theirs := pipes()
		closed := receiver.Attach(sender, 1, theirs)
		if _, err := ours[controlConn].Write(encoded); err != nil {
			t.Fatal(err)
		}
		<-closed
	}
	caller := start(t, sender, io.Discard, 0)
	join(caller, receiver)
	call, err := caller.Start(1, 1, []byte("question"))
	if err != nil {
		t.Fatal(err)
	}
	if reply, err := call.Wait(t.Context(), time.Minute); string(reply) != "question" {
		t.Errorf("got %q, %v", reply, err)
	}
	receiver.Close()
	receiver.Wait()
	for reason := range badFrames() {
		if !strings.Contains(logged.String(), reason) {
			t.Errorf("the log does not say %q:\n%s", reason, &logged)
		}
	}
}

func TestASilentLinkEndsAndItsCallsAreUncertain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := start(t, 1, io.Discard, 0)
		ours, _ := pipes()
		node.Attach(2, 1, ours)
		call, err := node.Start(2, 1, []byte("question"))
		if err != nil {
			t.Fatal(err)
		}
		began := time.Now()
		if _, err := call.Wait(t.Context(), time.Hour); !errors.Is(err, cluster.ErrUncertain) || time.Since(began) != time.Second {
			t.Errorf("got %v after %v", err, time.Since(began))
		}
		synctest.Wait()
		if _, err := node.Start(2, 1, nil); !errors.Is(err, cluster.ErrUnreachable) || node.Peer(2).Live {
			t.Errorf("got %v from a node that is %+v", err, node.Peer(2))
		}
	})
}

func TestHeartbeatsCorrectAClockThatRunsAhead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ahead := start(t, 1, io.Discard, time.Hour)
		join(ahead, start(t, 2, io.Discard, 0))
		time.Sleep(time.Second + heartbeatInterval/2)
		if off := time.Until(ahead.Now()); off != 0 {
			t.Errorf("the clock is off by %v", off)
		}
	})
}

func TestTheClockOfAnExpelledNodeDoesNotCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := start(t, 1, io.Discard, 0)
		join(node, start(t, 2, io.Discard, 0))
		// One machine with a wrong clock is wiped and joins again, twice.
		for id := cluster.NodeID(3); id <= 5; id++ {
			join(node, start(t, id, io.Discard, time.Hour))
			time.Sleep(time.Second)
			if id < 5 {
				node.Expel(id)
			}
		}
		if off := time.Until(node.Now()); off != 0 || node.AgreedNanos(3) != time.Now().UnixNano() {
			t.Errorf("the clock is off by %v, and the agreed time is %v", off, time.Unix(0, node.AgreedNanos(3)))
		}
	})
}
