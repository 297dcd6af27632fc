package replica

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/tlogfs/tlogfs/raftnode/internal/cluster"
	"github.com/tlogfs/tlogfs/raftnode/internal/proposal"
	"github.com/tlogfs/tlogfs/raftnode/internal/raftlog"
	"github.com/tlogfs/tlogfs/raftnode/internal/rawnode"
	"github.com/tlogfs/tlogfs/raftnode/internal/suspect"
	"github.com/tlogfs/tlogfs/raftnode/internal/writes"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/disk/crashable"
)

const testGroup tlog.ID = 7

func on(node cluster.NodeID) cluster.ReplicaID { return cluster.NewReplicaID(node, 1) }

func ids(nodes ...cluster.NodeID) (replicas []cluster.ReplicaID) {
	for _, node := range nodes {
		replicas = append(replicas, on(node))
	}
	return replicas
}

// world runs the replicas of one group on the test's goroutine. No message
// arrives, no write or read ends and no tick passes until the scenario says so.
type world struct {
	t        *testing.T
	members  map[cluster.NodeID]*member
	down     map[cluster.NodeID]bool
	inFlight []*raftpb.Message
	sent     []*raftpb.Message // all that has ever been sent
}

// member is a replica, its machine, and the work that it has asked for.
type member struct {
	*Replica
	w       *world
	records []string
	write   writes.Batch
	reads   []*raftlog.Read
	compare bool
	// While holdReads is set, converge leaves the member's reads unfinished.
	holdReads bool
}

// scenario runs a script in virtual time, with a founding replica on each of the nodes.
func scenario(t *testing.T, founders []cluster.NodeID, script func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, members: map[cluster.NodeID]*member{}, down: map[cluster.NodeID]bool{}}
		for _, node := range founders {
			w.add(node, &Genesis{Voters: ids(founders...)})
		}
		w.converge()
		script(w)
	})
}

// add starts a replica on a blank disk, in place of any that the node had.
func (w *world) add(node cluster.NodeID, genesis *Genesis) *member {
	store, err := tlog.Open(crashable.New(1<<30).Mount(), tlog.Options{JournalBytes: 64 << 10})
	if err != nil {
		w.t.Fatal(err)
	}
	w.t.Cleanup(func() { _ = store.Close() })
	return w.load(store.Create(testGroup, uint64(on(node))), genesis)
}

// load starts a replica from a log, as after a restart.
func (w *world) load(log *tlog.Log, genesis *Genesis) *member {
	m := &member{w: w}
	m.Replica = Load(Config{Log: log, Machine: m, Network: w, Genesis: genesis, Throttle: raftlog.NewThrottle(1 << 20), Unwritten: &writes.Gauge{}})
	w.members[m.node.Self.Node()] = m
	m.step(func() {})
	return m
}

func (w *world) Peer(node cluster.NodeID) cluster.PeerState {
	return cluster.PeerState{Live: node != 0 && !w.down[node]}
}

func (w *world) NoteSlow(cluster.NodeID)     {}
func (w *world) SlowAt(cluster.NodeID) int64 { return 0 }

func (w *world) Send(_ tlog.ID, m *raftpb.Message) {
	w.inFlight = append(w.inFlight, proto.CloneOf(m))
	w.sent = append(w.sent, proto.CloneOf(m))
}

func (m *member) Snapshot() []byte    { return []byte(strings.Join(m.records, " ")) }
func (m *member) Lead()               {}
func (m *member) SegmentBytes() int64 { return 1 << 30 }

func (m *member) Restore(state []byte) error {
	m.records = strings.Fields(string(state))
	return nil
}

func (m *member) Decide(request []byte, _ []cluster.ReplicaID) ([]byte, any) {
	return tlog.NewPayload(request, 0), nil
}

// Apply returns the payload itself, so that a scenario can see whether it was copied.
func (m *member) Apply(payload []byte) (any, error) {
	command, _, err := tlog.SplitPayload(payload)
	m.records = append(m.records, string(command))
	return payload, err
}

// step is what raftnode.Group does under its lock.
func (m *member) step(event func()) {
	event()
	work := m.Advance()
	if work.Write != nil {
		m.write = work.Write
	}
	m.reads = append(m.reads, work.Reads...)
	m.compare = m.compare || work.CompareTails
	callbacks := m.TakeCallbacks()
	callbacks.Run()
}

func (m *member) finishWrite() {
	batch := m.write
	m.write = nil
	if err := batch.Write(m.log); err != nil {
		m.w.t.Fatal(err)
	}
	m.step(func() { m.WriteDone(batch) })
}

func (m *member) finishRead() {
	read := m.reads[0]
	m.reads = m.reads[1:]
	read.Run()
	m.step(func() { _ = m.ReadDone(read) })
}

func (m *member) finishComparison() {
	m.compare = false
	var others []suspect.Tail
	for _, other := range m.w.live() {
		if other != m {
			others = append(others, suspect.TailOf(other.log))
		}
	}
	m.step(func() { m.TailsFetched(others, len(m.Members().Voters)) })
}

func (w *world) live() (members []*member) {
	for _, node := range slices.Sorted(maps.Keys(w.members)) {
		if !w.down[node] {
			members = append(members, w.members[node])
		}
	}
	return members
}

// deliver delivers the oldest message, or loses it if either end is down.
func (w *world) deliver() {
	message := w.inFlight[0]
	w.inFlight = w.inFlight[1:]
	from, to := cluster.ReplicaID(message.GetFrom()).Node(), cluster.ReplicaID(message.GetTo()).Node()
	if m := w.members[to]; m != nil && !w.down[from] && !w.down[to] {
		m.step(func() { m.Receive(message) })
	}
}

// next finishes one piece of work or delivers one message, in a fixed order, and reports whether there was any.
func (w *world) next() bool {
	for _, m := range w.live() {
		m.step(m.HoldTimerExpired)
		switch {
		case m.write != nil:
			m.finishWrite()
		case len(m.reads) > 0 && !m.holdReads:
			m.finishRead()
		case m.compare:
			m.finishComparison()
		default:
			continue
		}
		return true
	}
	if len(w.inFlight) == 0 {
		return false
	}
	w.deliver()
	return true
}

// converge does all that can happen without a tick.
func (w *world) converge() {
	for steps := 0; w.next(); steps++ {
		if steps > 10_000 {
			w.t.Fatal("the replicas never run out of work")
		}
	}
}

// tick lets time pass. Only Raft's own election timeout is random, and no scenario's outcome rests on it.
func (w *world) tick(ticks int) {
	for range ticks {
		time.Sleep(rawnode.TickInterval)
		for _, m := range w.live() {
			if m.Ticking() {
				m.step(func() { m.Tick() })
			}
		}
		w.converge()
	}
}

// idle ticks until every replica has gone to sleep.
func (w *world) idle() {
	w.t.Helper()
	w.tick(10 * rawnode.ElectionTicks)
	if slices.ContainsFunc(w.live(), (*member).Ticking) {
		w.t.Fatal("the group does not become idle")
	}
}

// count returns how many messages of a kind have been sent to a node since w.sent was last cleared.
func (w *world) count(kind raftpb.MessageType, to cluster.NodeID) (n int) {
	for _, m := range w.sent {
		if m.GetType() == kind && m.GetTo() == uint64(on(to)) {
			n++
		}
	}
	return n
}

// outcome is filled in when a request is answered.
type outcome struct {
	answered bool
	result   any
	err      error
}

func (o *outcome) done(result any, err error) { *o = outcome{true, result, err} }
func (o *outcome) succeeded() bool            { return o.answered && o.err == nil }

func (m *member) propose(record string) *outcome {
	o := &outcome{}
	m.step(func() { m.Propose(proposal.Proposal{Payload: []byte(record), Done: o.done}) })
	return o
}

func (m *member) barrier() *outcome {
	o := &outcome{}
	m.step(func() { m.Barrier(o.done) })
	return o
}

// commit has a record committed with no tick, and returns the member.
func (w *world) commit(node cluster.NodeID, record string) *member {
	w.t.Helper()
	o := w.members[node].propose(record)
	w.converge()
	if !o.succeeded() {
		w.t.Fatalf("node %d did not commit a record: %+v", node, *o)
	}
	return w.members[node]
}

// reconcile has the leader take steps until the members are as wanted.
func (m *member) reconcile(want cluster.Members) {
	m.w.t.Helper()
	for range 10 {
		var reached bool
		m.step(func() { reached, _ = m.Reconcile(want) })
		m.w.converge()
		if reached {
			return
		}
	}
	m.w.t.Fatalf("the members are %v, and not %v", m.Members(), want)
}

func (m *member) expect(records ...string) {
	m.w.t.Helper()
	if !slices.Equal(m.records, records) {
		m.w.t.Fatalf("node %d has applied %.20q, and not %.20q", m.node.Self.Node(), m.records, records)
	}
}
