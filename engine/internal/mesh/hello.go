package mesh

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/tlogfs/tlogfs/engine/codec"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/rollback"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
)

// Every connection begins with a hello each way: "tlog" | version 4 | length 4 | CBOR.
// The version is the cluster version as the sender knows it, so a build that is too old for the cluster refuses the hello.
const (
	helloMagic       = "tlog"
	helloHeaderBytes = 12
	maxHelloBytes    = 1 << 20
)

// Identity is who a node is. It is kept in its data directory.
type Identity struct {
	Name string
	Disk string
	Boot uint64
	// Peers is the list that the cluster was founded with.
	Peers string

	// The rest is empty until the node belongs to a cluster.
	Cluster string
	Node    raftnode.NodeID
	Genesis *Genesis
	// Seeds are the members when this node joined, which it dials until it has the catalogue.
	Seeds []catalog.Member
}

// Genesis is how the cluster began.
type Genesis struct {
	Founders []catalog.Member
	Root     meta.Attrs
}

type purpose uint8

const (
	probe purpose = iota // only exchange identities
	join
	link
	rejoin // join, unless a log needs the caller's old data; the first release refuses it, though not finally
)

func (p purpose) joins() bool { return p == join || p == rejoin }

type hello struct {
	version  uint32 // travels in the header
	Identity Identity
	Process  uint64 // random; tells two processes with copies of one disk apart
	// Marks are the latest that the sender knows of other nodes. There are none before cluster version 2.
	Marks []rollback.Mark `cbor:",omitempty"`

	Purpose purpose
	Address string // where the caller can be reached
	To      string // the name of the node that it is calling, if it knows
	Conn    int    `cbor:"Lane"` // which of a link's connections this is
	Session uint64 // the same for the connections of a link
	// Relay names the node that passes the connection on. It needs cluster version 2.
	Relay string `cbor:",omitempty"`

	// In an answer:
	Refusal  string
	Final    bool // asking again will not help
	Assigned raftnode.NodeID
}

// RefusedError is another node's reason for turning this one away.
type RefusedError struct {
	By, Reason string
	Final      bool
}

func (e *RefusedError) Error() string { return fmt.Sprintf("refused by %s: %s", e.By, e.Reason) }

var errWireVersion = errors.New("unknown wire version")

func writeHello(conn io.Writer, h *hello) error {
	body := codec.Marshal(h)
	header := binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32([]byte(helloMagic), h.version), uint32(len(body)))
	_, err := conn.Write(append(header, body...))
	return err
}

func readHello(conn io.Reader) (*hello, error) {
	var header [helloHeaderBytes]byte
	if _, err := io.ReadFull(conn, header[:]); err != nil {
		return nil, err
	}
	version, size := binary.LittleEndian.Uint32(header[4:]), binary.LittleEndian.Uint32(header[8:])
	switch {
	case string(header[:4]) != helloMagic:
		return nil, errors.New("the other end does not speak tlogfs")
	case version < 1 || version > tlog.LatestVersion:
		return nil, fmt.Errorf("%w %d: this release speaks versions 1 to %d", errWireVersion, version, tlog.LatestVersion)
	case size > maxHelloBytes:
		return nil, fmt.Errorf("a hello of %d bytes is over the limit of %d", size, maxHelloBytes)
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(conn, body); err != nil {
		return nil, err
	}
	h := &hello{version: version}
	return h, codec.Unmarshal(body, h)
}

// route is a way to a node.
type route struct {
	address string
	relay   string // the name of the node at the address, if that is to pass the connection on
	timeout time.Duration
}

// greet dials a node and exchanges hellos. If name is given, the node must have it.
func (m *Mesh) greet(ctx context.Context, address, name string, h hello) (net.Conn, *hello, error) {
	return m.greetBy(ctx, route{address: address, timeout: dialTimeout}, name, h)
}

// greetBy is greet by any route.
func (m *Mesh) greetBy(ctx context.Context, way route, name string, h hello) (net.Conn, *hello, error) {
	h.version = m.Version()
	h.Identity = m.Identity()
	h.Process = m.process
	h.Marks = m.marks()
	h.Address = m.Address
	h.To = name
	h.Relay = way.relay
	conn, answer, err := m.exchange(ctx, way, cmp.Or(way.relay, name), &h)
	if err != nil {
		return nil, nil, err
	}
	err = m.checkMarks(answer)
	if err == nil && answer.Refusal != "" {
		err = &RefusedError{cmp.Or(answer.Identity.Name, name), answer.Refusal, answer.Final}
	}
	if err != nil || h.Purpose != link {
		_ = conn.Close()
		return nil, answer, err
	}
	return conn, answer, nil
}

// exchange dials, sends a hello and reads the answer. If name is given, the certificate at the address must be for it.
func (m *Mesh) exchange(ctx context.Context, way route, name string, h *hello) (_ net.Conn, answer *hello, err error) {
	dialing, cancel := context.WithTimeout(ctx, way.timeout)
	conn, proved, err := m.Network.Dial(dialing, way.address)
	cancel()
	if err != nil {
		return nil, nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_ = conn.SetDeadline(time.Now().Add(handshakeTimeout))
	if err = writeHello(conn, h); err == nil {
		answer, err = readHello(conn)
	}
	if err == nil && name != "" && proved != name {
		err = fmt.Errorf("the node at %s has a certificate for %s, not %s", way.address, proved, name)
	}
	if err != nil {
		_ = conn.Close()
		return nil, nil, err
	}
	_ = conn.SetDeadline(time.Time{}) // This fails only for a connection that has been closed, which its next use reports.
	return conn, answer, nil
}
