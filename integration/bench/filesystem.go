package main

import "github.com/tlogfs/tlogfs/integration/cluster"

// fileSystemRows set a member's mount and a client mount beside GlusterFS.
func fileSystemRows() []row {
	appending := func(id, title string, l load, metrics []metric, memberFactor, hostFactor float64) row {
		return besideGluster(row{
			id: id, title: "3 nodes, " + title, metrics: metrics,
			contenders: doing(l.appending, leaderMount, clientMount, glusterVolume),
		}, memberFactor, hostFactor)
	}
	return []row{
		appending("fs-one", "1 writer, 128 B", oneSmall, smallMetrics, 5, 3),
		appending("fs-shared", "64 writers, one log, 128 B", manySmall, smallMetrics, 108, 60),
		appending("fs-logs", "64 writers, 64 logs, 128 B", manyLogs, smallMetrics, 25, 15),
		appending("fs-large", "1 writer, 512 KiB", oneLarge, largeMetrics, 5, 3),
		besideGluster(listTask.onMounts("fs-ls", "3 nodes, `ls -l`", 1000), 2, 2),
		besideGluster(echoTask.onMounts("fs-echo", "3 nodes, `echo >>` in a loop", 1000), 4, 2),
	}
}

// besideGluster adds targets to a row whose first contender is a member's mount.
func besideGluster(r row, memberFactor, hostFactor float64) row {
	r.targets = []target{
		beats(r.contenders[0].name, glusterVolume.name, r.metrics[0], memberFactor),
		beats(clientMount.name, glusterVolume.name, r.metrics[0], hostFactor),
	}
	return r
}

// onMounts makes a row that times a task at one size on a member's mount, a client mount and GlusterFS.
func (c shellTask) onMounts(id, title string, size int) row {
	m := sizeMetric(size, c.unit)
	timeIn := func(s *stage, dir string) (turn, error) {
		work, err := c.in(s, dir)(s.scaled(size))
		return func() (sample, error) {
			elapsed, err := work()
			return sample{Values: map[metric]float64{m: milliseconds(elapsed)}}, err
		}, err
	}
	member := onCluster(3, func(s *stage, three *cluster.Cluster) (turn, error) { return timeIn(s, three.Nodes[1].Mount) })
	member.name = "tlogfs-cluster"
	host := onCluster(3, func(s *stage, three *cluster.Cluster) (turn, error) {
		if err := s.startHosts(three, 1); err != nil {
			return nil, err
		}
		return timeIn(s, three.Clients[0].Mount)
	})
	host.name = clientMount.name
	gluster := contender{glusterVolume.name, func(s *stage) (turn, error) {
		dir, err := startGluster(s)
		if err != nil {
			return nil, err
		}
		return timeIn(s, dir)
	}}
	return row{id: id, title: title, metrics: []metric{m}, contenders: []contender{member, host, gluster}}
}
