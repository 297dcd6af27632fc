package mesh

import (
	"bytes"
	"context"
	"encoding/binary"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/tlogfs/tlogfs/engine/codec"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/disk/crashable"
)

var members = []catalog.Member{
	{ID: 1, Name: "n1", Disk: "disk1", State: catalog.Active},
	{ID: 2, Name: "n2", Disk: "disk2", State: catalog.Active},
	{ID: 3, Name: "n3", Disk: "disk3", State: catalog.Removed},
}

func identityOf(node raftnode.NodeID) Identity {
	m := members[node-1]
	return Identity{Name: m.Name, Disk: m.Disk, Boot: 4, Peers: "n1=a,n2=b", Cluster: "ours", Node: node, Genesis: &Genesis{Founders: members[:2]}}
}

func encodeHello(h hello) []byte {
	var encoded bytes.Buffer
	_ = writeHello(&encoded, &h) // a buffer takes anything
	return encoded.Bytes()
}

func framed(version uint32, body []byte) []byte {
	return append(binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32([]byte(helloMagic), version), uint32(len(body))), body...)
}

func TestAHelloArrivesAsSentOrNotAtAll(t *testing.T) {
	sent := hello{version: 1, Identity: identityOf(2), Process: 1 << 63, Purpose: link, Address: "b", To: "n1", Conn: 1, Session: 8, Refusal: "any \xff bytes"}
	encoded := encodeHello(sent)
	if got, err := readHello(bytes.NewReader(encoded)); err != nil || !reflect.DeepEqual(*got, sent) {
		t.Errorf("sent %+v, got %+v, %v", sent, got, err)
	}
	for size := range len(encoded) {
		if _, err := readHello(bytes.NewReader(encoded[:size])); err == nil {
			t.Errorf("accepted with %d of its %d bytes", size, len(encoded))
		}
	}
	for reason, bad := range map[string][]byte{
		"does not speak tlogfs":  []byte("GET / HTTP/1.1\r\n\r\n"),
		"unknown wire version 3": framed(tlog.LatestVersion+1, encoded[helloHeaderBytes:]),
		"over the limit":         framed(1, make([]byte, maxHelloBytes+1))[:helloHeaderBytes],
		"unknown field":          framed(1, codec.Marshal(struct{ Later int }{})),
		"extraneous data":        framed(1, append(encoded[helloHeaderBytes:], 0)),
	} {
		if _, err := readHello(bytes.NewReader(bad)); err == nil || !strings.Contains(err.Error(), reason) {
			t.Errorf("got %v, want %q", err, reason)
		}
	}
}

// idleCluster is n1 with no links. It admits anyone, and remembers nobody.
type idleCluster struct {
	Cluster
	host *raftnode.Host
}

func (c idleCluster) Host() *raftnode.Host    { return c.host }
func (idleCluster) Members() []catalog.Member { return members }
func (idleCluster) Version() uint32           { return 2 }
func (idleCluster) Admit(context.Context, catalog.Member, uint32, bool) (raftnode.NodeID, error) {
	return raftnode.NodeID(len(members) + 1), nil
}

func idleMesh(t testing.TB) *Mesh {
	store, err := tlog.Open(crashable.New(1<<30).Mount(), tlog.Options{JournalBytes: 64 << 10})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = store.Close() })
	// Closed at once, the host has no work to do, and can still say who is live: nobody.
	host := raftnode.NewHost(raftnode.Config{Store: store})
	host.Close()
	return &Mesh{ctx: t.Context(), identity: identityOf(1), cluster: idleCluster{host: host}}
}

func TestWhoIsRefused(t *testing.T) {
	empty := func(h *hello) { h.Identity.Cluster, h.Identity.Node, h.Identity.Disk = "", 0, "new" }
	for _, c := range []struct {
		change func(*hello)
		reason string
		final  bool
	}{
		{func(*hello) {}, "", false},
		{func(h *hello) { h.Identity.Node, h.Identity.Disk = 9, "disk9" }, "", false}, // it has joined since we last heard
		{func(h *hello) { empty(h); h.Purpose = probe }, "", false},
		{func(h *hello) { empty(h); h.Purpose = join }, "", false},
		{func(h *hello) { h.version = 1 }, "", false}, // A member's catalogue may be behind.
		{func(h *hello) { empty(h); h.Purpose = join; h.version = 1 }, "must speak the cluster's version", false},
		{func(h *hello) { empty(h) }, "belongs to cluster", false},
		{func(h *hello) { empty(h); h.Identity.Peers = "n2=b" }, "its peer list is n2=b", true},
		{func(h *hello) { h.Identity.Name = "n1" }, "its certificate is for n2", true},
		{func(h *hello) { h.Identity.Cluster = "theirs" }, "belongs to cluster theirs", false},
		{func(h *hello) { h.Identity.Disk = "other" }, "no member has its data directory", false},
		{func(h *hello) { h.Identity.Node = 0 }, "no member has its data directory", false},
		{func(h *hello) { h.Identity.Node, h.Identity.Disk = 3, "disk3" }, "has been removed", true},
		{func(h *hello) { h.Identity.Node, h.Identity.Disk = 1, "disk1" }, "already running", false},
	} {
		h, reply := hello{version: 2, Identity: identityOf(2), Purpose: link}, hello{}
		c.change(&h)
		err := idleMesh(t).judge(&h, "n2", &reply)
		if (err == nil) != (c.reason == "") || err != nil && !strings.Contains(err.Error(), c.reason) || reply.Final != c.final {
			t.Errorf("%+v: got %v, final %v; want %q, %v", h, err, reply.Final, c.reason, c.final)
		}
	}
}

func TestOnlyAMemberRelays(t *testing.T) {
	for relay, accepted := range map[string]bool{"n1": true, "n3": false, "stranger": false} {
		h := hello{version: 2, Identity: identityOf(2), Purpose: link, Relay: relay}
		if err := idleMesh(t).judge(&h, relay, &hello{}); (err == nil) != accepted {
			t.Errorf("through %s: got %v", relay, err)
		}
	}
}

func FuzzHello(f *testing.F) {
	for _, purpose := range []purpose{probe, join, link} {
		f.Add(encodeHello(hello{version: 2, Identity: identityOf(2), Purpose: purpose}))
		f.Add(encodeHello(hello{version: 2, Identity: Identity{Name: "n2", Disk: "new"}, Purpose: purpose, Address: "b"}))
	}
	m := idleMesh(f)
	f.Fuzz(func(t *testing.T, encoded []byte) {
		h, err := readHello(bytes.NewReader(encoded))
		if err != nil && len(encoded) > helloHeaderBytes { // so that a change of length reaches the decoder too
			h, err = readHello(bytes.NewReader(framed(1, encoded[helloHeaderBytes:])))
		}
		if err != nil {
			return
		}
		if again, err := readHello(bytes.NewReader(encodeHello(*h))); err != nil || !bytes.Equal(encodeHello(*again), encodeHello(*h)) {
			t.Fatalf("%+v is passed on as %+v, %v", h, again, err)
		}
		them := h.Identity
		member := them.Cluster == "ours" && (them.Node == 2 && them.Disk == "disk2" || int(them.Node) > len(members))
		if m.judge(h, "n2", &hello{}) == nil && (them.Name != "n2" && (h.Relay != "n2" || h.Purpose != link) || h.Purpose == link && !member) {
			t.Fatalf("accepted %+v", h)
		}
	})
}

// A catalogue that is loaded again begins at an older checkpoint, which may lack a member that is being dialled.
func TestAMemberThatIsUnknownForNowIsWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, ended := idleMesh(t), false
		m.ctx, m.cancel = context.WithCancel(t.Context())
		defer m.cancel()
		go func() { m.keepLinked(raftnode.NodeID(len(members) + 1)); ended = true }()
		synctest.Wait()
		if ended {
			t.Error("the member was given up")
		}
	})
}
