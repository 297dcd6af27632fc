package upgrade

import (
	"github.com/tlogfs/tlogfs/engine/certs"
	"github.com/tlogfs/tlogfs/integration/cluster"
)

// checkClientMountsAreRefused checks that nodes of either build name the version that a client mount needs.
func (u *upgrade) checkClientMountsAreRefused() {
	for _, n := range u.Nodes {
		client, err := u.AddClient(certs.Terms{Role: certs.Host})
		cluster.Must(u.t, err)
		client.Servers = []*cluster.Node{n}
		cluster.WantText(u.t, client.Start(), "cluster version 2")
	}
	u.Clients = nil // They must not be started with the nodes.
}
