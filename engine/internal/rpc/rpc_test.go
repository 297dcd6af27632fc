package rpc

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tlogfs/tlogfs/engine/codec"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
)

func TestAnErrorKeepsItsMeaningOnTheWire(t *testing.T) {
	for _, c := range []struct {
		sent, want error
		transient  bool
	}{
		{fmt.Errorf("wrapped: %w", raftnode.NotLeaderError{Leader: 3}), raftnode.NotLeaderError{Leader: 3}, true},
		{raftnode.NotLeaderError{}, raftnode.NotLeaderError{}, true},
		{fmt.Errorf("wrapped: %w", raftnode.ErrUncertain), raftnode.ErrUncertain, true},
		{raftnode.ErrNoReplica, errors.New(raftnode.ErrNoReplica.Error()), true},
		{errcode.Closed.New("closed"), errcode.Closed.New("closed"), false},
		{errcode.Unavailable.New("an answer"), errcode.Unavailable.New("an answer"), false},
	} {
		reply, err := decodeReply(EncodeReply(Reply{Usage: Usage{Writers: 1}}, c.sent))
		if !reflect.DeepEqual(err, c.want) || Transient(err) != c.transient || reply.Usage.Writers != 0 {
			t.Errorf("%v: got %+v, %v", c.sent, reply, err)
		}
	}
}

func TestAReplyThatCannotBeReadLeavesTheOutcomeOpen(t *testing.T) {
	for _, encoded := range [][]byte{{0xff}, tlog.NewPayload(codec.Marshal(map[int]int{99: 1}), 0)} {
		if _, err := decodeReply(encoded); !errors.Is(err, raftnode.ErrUncertain) {
			t.Errorf("%x: got %v", encoded, err)
		}
	}
}

func TestRunsKeepTheirPlacesOnTheWire(t *testing.T) {
	first := tlog.Run{Start: tlog.Position{Record: 7, Offset: 70}, Time: 1, Node: "a"}
	first.Add([]byte("one"))
	second := tlog.Run{Start: first.End(), Time: 2, Node: "b", UID: 5}
	second.Add([]byte("two"))
	want := []tlog.Run{first, second}
	if got, err := decodeReply(EncodeReply(Reply{Runs: want}, nil)); err != nil || !reflect.DeepEqual(got.Runs, want) {
		t.Errorf("got %+v, %v", got.Runs, err)
	}
}

func TestWhatANodeDoesNotKnowIsRefusedAndNotRetried(t *testing.T) {
	c := New(t.Context(), 1, nil)
	c.Handle(Stat, func(context.Context, Query, *tlog.Buffer) (Reply, error) { return Reply{}, nil })
	if _, err := decodeReply(c.serveQuery(Reframe, codec.Marshal(Query{}))); !errors.Is(err, errcode.Unsupported) {
		t.Errorf("an unknown method: got %v", err)
	}
	if _, err := decodeReply(c.serveQuery(Stat, codec.Marshal(map[int]int{99: 1}))); !errors.Is(err, errcode.Invalid) {
		t.Errorf("an unknown field: got %v", err)
	}
}

func TestAnotherNodesQueryIsBoundedInSizeAndTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := New(t.Context(), 1, nil)
		var maxBytes int
		c.Handle(Read, func(ctx context.Context, q Query, _ *tlog.Buffer) (Reply, error) {
			maxBytes = q.MaxBytes
			<-ctx.Done()
			return Reply{}, ctx.Err()
		})
		began := time.Now()
		_, err := decodeReply(c.serveQuery(Read, codec.Marshal(Query{MaxBytes: 1 << 30})))
		if took := time.Since(began); !Transient(err) || maxBytes != MaxReadBytes || took != AttemptTimeout+AwaitTimeout {
			t.Errorf("the handler was asked for %d bytes, and ended after %v with %v", maxBytes, took, err)
		}
	})
}

func TestTheNumbersOfTheMethodsDoNotChange(t *testing.T) {
	for i, method := range []raftnode.Method{Stat, Await, Describe, Read, CountHandles, DistrustLeader, Grew, Propose, IdentifyBuild, PrepareVersion, Reframe} {
		if want := raftnode.Method(16 + i); method != want {
			t.Errorf("method %d has become %d", want, method)
		}
	}
}
