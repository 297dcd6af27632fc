package faults

import (
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/engine/certs"
	"github.com/tlogfs/tlogfs/integration/cluster"
)

func TestMisconfiguredNodesAreRefusedWithTheReason(t *testing.T) {
	t.Parallel()
	c := cluster.ForTest(t, cluster.Config{Nodes: 3})
	n1, n3 := c.Nodes[0], c.Nodes[2]
	makeLog(t, n1.Path("log"))
	l := startLoad(t, c.Nodes[:2], "log")
	refused := func(name, reason string, change func(t *testing.T, n *cluster.Node)) {
		t.Run(name, func(t *testing.T) {
			n, err := c.Add(n1)
			cluster.Must(t, err)
			change(t, n)
			cluster.WantText(t, n.Start(), reason)
		})
	}
	refused("another authority", "signed by another CA", func(t *testing.T, n *cluster.Node) {
		n.Certs = filepath.Join(n.Dir, "certs")
		cluster.Must(t, certs.Issue(n.Certs, certs.Node, n.Name))
	})
	refused("a client certificate", "a client certificate cannot run a node", func(t *testing.T, n *cluster.Node) {
		n.Name = "alice"
		cluster.Must(t, certs.Issue(n.Certs, certs.Client, n.Name))
	})
	refused("a name in use", "already has the name n2", func(_ *testing.T, n *cluster.Node) { n.Name = "n2" })
	refused("a single node's data", "a cluster of its own", func(t *testing.T, n *cluster.Node) {
		join := n.JoinAddress
		n.JoinAddress, n.Unlisted = "", true
		cluster.Must(t, errors.Join(n.Start(), n.Stop()))
		n.JoinAddress = join
	})

	t.Run("another cluster's node", func(t *testing.T) {
		// The stranger has the same CA, name and address as n3.
		other := cluster.ForTest(t, cluster.Config{Nodes: 3, Configure: func(n *cluster.Node) { n.Certs = c.Certs }})
		stranger := other.Nodes[2]
		cluster.Must(t, errors.Join(stranger.Stop(), n3.Stop()))
		// The stranger dials the peers in its own data directory, so n1 and n2 must dial it.
		stranger.Args = []string{"--listen", n3.Address()}
		cluster.Must(t, stranger.Spawn())
		cluster.Must(t, errors.Join(n1.WaitOutput("belongs to cluster"), stranger.WaitOutput("belongs to cluster")))
		stranger.Kill()
	})
	t.Run("a changed peer list", func(t *testing.T) {
		n3.Unlisted, n3.Args = true, []string{"--peers", "n1=" + n1.Address() + ",n3=" + n3.Address()}
		cluster.WantText(t, n3.Start(), "the peer list has changed")
		data := n3.Data
		defer func() { n3.Unlisted, n3.Args, n3.Data = false, nil, data }()
		n3.Data = filepath.Join(n3.Dir, "empty")
		cluster.WantText(t, n3.Start(), "served by the node with the data directory "+data)
		unmount(t, n3)
		cluster.WantText(t, n3.Start(), "its peer list is")
	})
	t.Run("a copy of a running node", func(t *testing.T) {
		twin, err := c.Add(n1)
		cluster.Must(t, errors.Join(err, os.CopyFS(twin.Data, os.DirFS(n3.Data)), n3.Start()))
		awaitVoters(t, n3, 3)
		twin.Name, twin.JoinAddress = n3.Name, ""
		cluster.Must(t, errors.Join(twin.Spawn(), twin.WaitOutput("n3 was put back from an earlier copy")))
		twin.Kill()
	})
	t.Run("bad first bytes", func(t *testing.T) {
		hello := func(version, size uint32, body string) string {
			return string(binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32([]byte("tlog"), version), size)) + body
		}
		for sent, reason := range map[string]string{
			"GET / HTTP/1.1\r\n\r\n": "does not speak tlogfs",
			hello(99, 0, ""):         "unknown wire version 99",
			hello(1, 1<<31, ""):      "over the limit",
			hello(1, 2, "\xff\xff"):  "cbor",
		} {
			cluster.WantText(t, sendAsPeer(t, c, n1, sent), reason)
			cluster.Must(t, n1.WaitOutput(reason))
		}
	})

	l.progress()
	l.finish(c.Nodes[:3])
	if l.failedWrites.Load() > 0 {
		t.Errorf("%d writes failed", l.failedWrites.Load())
	}
	awaitVoters(t, n1, 3)
}

// sendAsPeer returns a node's answer to bytes from a peer that has a valid certificate.
func sendAsPeer(t *testing.T, c *cluster.Cluster, to *cluster.Node, text string) string {
	t.Helper()
	identity, err := certs.Load(c.Certs, "n2")
	cluster.Must(t, err)
	config := identity.ClientConfig()
	config.NextProtos = []string{"tlogfs-peer"}
	conn, err := tls.DialWithDialer(&net.Dialer{Timeout: cluster.Patience}, "tcp", to.Address(), config)
	cluster.Must(t, err)
	defer conn.Close()
	_, err = io.WriteString(conn, text)
	cluster.Must(t, errors.Join(err, conn.SetDeadline(time.Now().Add(cluster.Patience))))
	// The read may end with an error, because the node closes the connection abruptly.
	answer, _ := io.ReadAll(conn)
	return string(answer)
}
