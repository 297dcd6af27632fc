package main

import (
	"github.com/tlogfs/tlogfs/engine/certs"
	"github.com/tlogfs/tlogfs/integration/cluster"
)

var clientMount = entrant{"tlogfs-host", func(s *stage) (system, error) {
	c, err := s.defaultCluster(3)
	if err != nil {
		return nil, err
	}
	return hostMount{s, c}, s.startHosts(c, 1)
}}

// startHosts brings a cluster's client mounts up to a number. They start one by one,
// because hundreds that start together on a few cores give up waiting for the nodes.
func (s *stage) startHosts(c *cluster.Cluster, count int) error {
	s.describe("tlogfs-host", "`tlogfs mount` with its defaults and a host's certificate, told of all three nodes, over TLS; writers as for tlogfs")
	for len(c.Clients) < count {
		host, err := c.AddClient(certs.Terms{Role: certs.Host})
		if err != nil {
			return err
		}
		if err := host.Start(); err != nil {
			return err
		}
	}
	return nil
}

// A hostMount keeps logs in a cluster, through its first client mount.
type hostMount struct {
	stage   *stage
	cluster *cluster.Cluster
}

func (m hostMount) create(name string) (log, error) {
	f := hostFile{file: file{path: m.cluster.Clients[0].Path(name)}, name: name, mount: m}
	_, err := createLed(m.cluster, f.file)
	return f, err
}

// A hostFile is a log as a client mount shows it.
type hostFile struct {
	file
	name  string
	mount hostMount
}

// follow reads through a second client mount.
func (f hostFile) follow(size int) (next func() ([]byte, error), stop func() error, err error) {
	c := f.mount.cluster
	if err := f.mount.stage.startHosts(c, 2); err != nil {
		return nil, nil, err
	}
	return f.followThrough(c.Clients[1].Path(f.name), size)
}
