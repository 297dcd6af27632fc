package upgrade

import (
	"os"
	"strings"

	"github.com/tlogfs/tlogfs/engine/certs"
	"github.com/tlogfs/tlogfs/engine/client"
	"github.com/tlogfs/tlogfs/integration/cluster"
)

// checkNewCertificates checks that an old node takes a new certificate for a client, and no new kind for anyone at all.
func (u *upgrade) checkNewCertificates() {
	t := u.t
	for _, terms := range []certs.Terms{{Role: certs.Client}, {Role: certs.Service, UID: 4242}, {Role: certs.Host}} {
		dir := t.TempDir()
		cluster.Must(t, os.CopyFS(dir, os.DirFS(u.Certs)))
		cluster.Must(t, terms.Issue(dir, "root"))
		for _, n := range u.Nodes {
			c, err := client.Dial(t.Context(), client.Config{Addresses: []string{n.Address()}, Certs: dir, Name: "root"})
			if err == nil {
				cluster.Must(t, c.Close())
			}
			known := terms.Role == certs.Client || u.runsNewBuild(n)
			if known != (err == nil) || !known && !strings.Contains(err.Error(), "first release") {
				t.Errorf("%s answers a %s's certificate with: %v", n.Name, terms.Role, err)
			}
		}
	}
}
