package request

import (
	"errors"
	"testing"

	"github.com/tlogfs/tlogfs/engine/codec"
	"github.com/tlogfs/tlogfs/engine/errcode"
)

const (
	nodeID   = 1
	clientID = ClientBit | 1
)

// testLog appends one record for each request that its producer table lets run.
type testLog struct {
	Producers
	next uint64
}

func (l *testLog) submit(h Header) Result {
	if result, answered := l.Answer(&h); answered {
		return result
	}
	result := Result{Value: l.next}
	l.Record(&h, result)
	l.next++
	return result
}

// batches returns the first requests of a producer, each of which must follow the one before.
func batches(producer, count uint64) (headers []Header) {
	for sequence := range count {
		headers = append(headers, Header{Producer: producer, Sequence: sequence + 1, After: sequence})
	}
	return headers
}

// thenOthers adds one request from each of some other clients.
func thenOthers(headers []Header, count uint64) []Header {
	for i := range count {
		headers = append(headers, Header{Producer: clientID + 1 + i, Sequence: 1})
	}
	return headers
}

func TestEachRequestTakesEffectOnceAndInOrder(t *testing.T) {
	restarted := append(batches(nodeID, 2), Header{Producer: nodeID, Epoch: 1, Sequence: 1})
	expired := thenOthers(batches(clientID, 1), maxClients)
	activeAgain := append(thenOthers(batches(clientID, 1), maxClients-1), Header{Producer: clientID, Sequence: 2})
	activeAgain = append(activeAgain, Header{Producer: clientID + 1 + maxClients, Sequence: 1})
	for _, c := range []struct {
		name    string
		before  []Header
		request Header
		runs    bool
		record  uint64
		err     error
	}{
		{name: "the next batch", before: batches(clientID, 2), request: Header{Producer: clientID, Sequence: 3, After: 2}, runs: true, record: 2},
		{name: "a skipped number", before: batches(clientID, 2), request: Header{Producer: clientID, Sequence: 9, After: 2}, runs: true, record: 2},
		{name: "a duplicate", before: batches(clientID, 2), request: Header{Producer: clientID, Sequence: 2, After: 1}, record: 1},
		{name: "the oldest duplicate in the window", before: batches(clientID, Window+1), request: Header{Producer: clientID, Sequence: 2, After: 1}, record: 1},
		{name: "a duplicate before the window", before: batches(clientID, Window+1), request: Header{Producer: clientID, Sequence: 1}, err: errcode.Unavailable},
		{name: "a gap", before: batches(clientID, 1), request: Header{Producer: clientID, Sequence: 3, After: 2}, err: errcode.OutOfOrder},
		{name: "a gap at the start", request: Header{Producer: clientID, Sequence: 2, After: 1}, err: errcode.OutOfOrder},
		{name: "an early batch that is sent again", before: append([]Header{{Producer: clientID, Sequence: 2, After: 1}}, batches(clientID, 1)...),
			request: Header{Producer: clientID, Sequence: 2, After: 1}, runs: true, record: 1},
		{name: "a batch that was overtaken", before: []Header{{Producer: clientID, Sequence: 2}}, request: Header{Producer: clientID, Sequence: 1}, err: errcode.Unavailable},
		{name: "another producer's number", before: batches(clientID, 1), request: Header{Producer: clientID + 1, Sequence: 1}, runs: true, record: 1},
		{name: "a node's last request", before: batches(nodeID, 2), request: Header{Producer: nodeID, Sequence: 2}, record: 1},
		{name: "a node's earlier request", before: batches(nodeID, 2), request: Header{Producer: nodeID, Sequence: 1}, err: errcode.Unavailable},
		{name: "a number used again after a restart", before: restarted, request: Header{Producer: nodeID, Epoch: 1, Sequence: 2}, runs: true, record: 3},
		{name: "a request from before a restart", before: restarted, request: Header{Producer: nodeID, Sequence: 3}, err: errcode.Unavailable},
		{name: "a retry in a full table", before: thenOthers(batches(clientID, 1), maxClients-1), request: Header{Producer: clientID, Sequence: 1, Retry: true}},
		{name: "a retry of an expired client", before: expired, request: Header{Producer: clientID, Sequence: 1, Retry: true}, err: errcode.Unavailable},
		{name: "the next batch of an expired client", before: expired, request: Header{Producer: clientID, Sequence: 2, After: 1}, err: errcode.Unavailable},
		{name: "a first attempt of an expired client", before: expired, request: Header{Producer: clientID, Sequence: 2}, runs: true, record: maxClients + 1},
		{name: "a retry that is newer than all that expired", before: expired,
			request: Header{Producer: clientID, Sequence: 2, Retry: true, Since: 1}, runs: true, record: maxClients + 1},
		{name: "an active client does not expire", before: activeAgain, request: Header{Producer: clientID, Sequence: 1, Retry: true}},
		{name: "a node does not expire", before: thenOthers(batches(nodeID, 1), maxClients+1), request: Header{Producer: nodeID, Sequence: 1, Retry: true}},
	} {
		t.Run(c.name, func(t *testing.T) {
			var original testLog
			for _, h := range c.before {
				original.submit(h)
			}
			// A replica that starts from a snapshot must answer as the one that made it would.
			restored := testLog{next: original.next}
			if err := codec.Unmarshal(codec.Marshal(original.Producers), &restored.Producers); err != nil {
				t.Fatal(err)
			}
			for _, log := range []testLog{original, restored} {
				got := log.submit(c.request)
				if ran := log.next > original.next; ran != c.runs || got.Value != c.record || !errors.Is(got.Err.Err(), c.err) {
					t.Errorf("ran %v, record %d, error %v; want %v, %d, %v", ran, got.Value, got.Err.Err(), c.runs, c.record, c.err)
				}
			}
		})
	}
}

func TestARefusalIsRememberedAndStopsTheBatchAfterIt(t *testing.T) {
	var log testLog
	headers := batches(clientID, 2)
	log.Record(&headers[0], Refusal(errcode.NoSpace.New("the disks are full")))
	for i, want := range []error{errcode.NoSpace, errcode.OutOfOrder} {
		if err := log.submit(headers[i]).Err.Err(); !errors.Is(err, want) {
			t.Errorf("batch %d: got %v, want %v", i+1, err, want)
		}
	}
}

func TestWhatACloneRecordsDoesNotReachTheOriginal(t *testing.T) {
	var applied testLog
	headers := batches(nodeID, 2)
	applied.submit(headers[0])
	tip := testLog{applied.Clone(), applied.next}
	tip.submit(headers[1])
	if result, answered := applied.Answer(&headers[1]); answered {
		t.Errorf("the original answers %+v", result)
	}
}
