package main

const (
	kib = 1 << 10
	mib = 1 << 20
	gib = 1 << 30

	smallRecord = 128
	largeRecord = 512 * kib
)

var (
	oneSmall    = load{writers: 1, logs: 1, size: smallRecord}
	manySmall   = load{writers: 64, logs: 1, size: smallRecord}
	manyLogs    = load{writers: 64, logs: 64, size: smallRecord}
	oneLarge    = load{writers: 1, logs: 1, size: largeRecord}
	smallStream = load{writers: 1, logs: 1, size: 100, streamed: true}

	smallMetrics = []metric{recordRate, medianLatency, tailLatency}
	largeMetrics = []metric{byteRate, tailLatency}
)

func groups() []group {
	return []group{
		{"speed", "Beside other systems", speedRows()},
		{"fs", "Beside a replicated file system", fileSystemRows()},
		{"everyday", "Everyday work", everydayRows()},
		{"scale", "Pipelining, failover and archives", []row{pipelinedRow(), failoverRow(), minioRow()}},
		{"series", "Series", seriesRows()},
		{"hosts", "A fleet of client mounts", []row{fleetRow(), idleFleetRow()}},
		{"long", "Scale", []row{idleRow(), segmentsRow(), lookupRow(), bigLogRow()}},
	}
}

// doing makes a contender of each system.
func doing(work workload, systems ...entrant) []contender {
	var contenders []contender
	for _, e := range systems {
		contenders = append(contenders, contender{e.name, func(s *stage) (turn, error) {
			sys, err := e.start(s)
			if err != nil {
				return nil, err
			}
			return work(s, sys)
		}})
	}
	return contenders
}

func speedRows() []row {
	const one, leader, host = "tlogfs", "tlogfs-leader", "tlogfs-host"
	return []row{{
		id: "1", title: "1 node, 1 writer, 128 B", metrics: smallMetrics,
		contenders: append(doing(oneSmall.appending, singleMount, goClient(1), natsSynced(1), redisStreams, plainFile), syncLimit),
		targets:    []target{beats(one, "nats", recordRate, 2), beats(one, "redis", recordRate, 1), beats(one, "file", recordRate, 1)},
	}, {
		id: "2", title: "1 node, 64 writers, one log, 128 B", metrics: smallMetrics,
		contenders: append(doing(manySmall.appending, singleMount, goClient(1), natsSynced(1), redisStreams, redisShared, plainFile), fuseLimit(manySmall)),
		targets:    []target{beats(one, "redis", recordRate, 1.25), beats("tlogfs-client", "redis", recordRate, 2)},
	}, {
		id: "3", title: "1 node, 1 writer, 512 KiB", metrics: largeMetrics,
		contenders: append(doing(oneLarge.appending, singleMount, goClient(1), natsSynced(1), plainFile), directLimit, fuseLimit(oneLarge)),
		targets:    []target{beats(one, "nats", byteRate, 2)},
	}, {
		id: "4", title: "3 nodes, 1 writer, 128 B", metrics: smallMetrics,
		contenders: append(doing(oneSmall.appending, leaderMount, followerMount, clientMount, natsSynced(3)), syncLimit),
		targets:    []target{beats(leader, "nats", recordRate, 2), beats(leader, "nats", tailLatency, 2), beats(host, "nats", recordRate, 1.5)},
	}, {
		id: "5", title: "3 nodes, 64 writers, one log, 128 B", metrics: smallMetrics,
		contenders: append(doing(manySmall.appending, leaderMount, followerMount, clientMount, goClient(3), natsSynced(3), natsUnsynced(3)), fuseLimit(manySmall)),
		targets:    []target{beats(leader, "nats", recordRate, 2.5), beats(leader, "nats-nosync", recordRate, 1), beats(host, "nats", recordRate, 2)},
	}, {
		id: "6", title: "3 nodes, 64 writers, 64 logs, 128 B", metrics: smallMetrics,
		contenders: append(doing(manyLogs.appending, leaderMount, followerMount, clientMount, natsSynced(3), natsUnsynced(3)), fuseLimit(manyLogs)),
		targets:    []target{beats(leader, "nats", recordRate, 5), beats(leader, "nats-nosync", recordRate, 2), beats(host, "nats", recordRate, 2)},
	}, {
		id: "7", title: "3 nodes on one disk, 1 writer, 512 KiB", metrics: largeMetrics,
		contenders: append(doing(oneLarge.appending, leaderMount, followerMount, clientMount, natsSynced(3)), directLimit),
		targets:    []target{beats(leader, "nats", byteRate, 3), beats(host, "nats", byteRate, 2)},
	}, {
		id: "8", title: "1 node, read back 128 B records, cached", metrics: []metric{recordRate, byteRate},
		contenders: doing(manySmall.reading(400_000), singleMount, goClient(1), natsUnsynced(1), cacheLimit),
		targets:    []target{beats(one, "nats-nosync", recordRate, 10)},
	}, {
		id: "9", title: "1 node, read back 512 KiB records, cached", metrics: []metric{byteRate},
		contenders: doing(oneLarge.reading(1024), singleMount, goClient(1), natsUnsynced(1), cacheLimit),
		targets:    []target{beats(one, "nats-nosync", byteRate, 2)},
	}, {
		id: "10", title: "3 nodes, create a log and append its first record", metrics: []metric{medianLatency},
		contenders: append(doing(creating, leaderMount, followerMount, natsSynced(3)), syncLimit),
		targets:    []target{beats(leader, "nats", medianLatency, 10)},
	}, {
		id: "11", title: "3 nodes, batched stream of 100 B records", metrics: []metric{byteRate, recordRate},
		contenders: append(doing(smallStream.appending, goClient(3), kafkaSynced, kafkaUnsynced), directLimit),
		targets:    []target{beats("tlogfs-client", "kafka", recordRate, 2), beats("tlogfs-client", "kafka-nosync", recordRate, 1)},
	}, {
		id: "12", title: "3 nodes, append on one to arrival on another, 128 B", metrics: []metric{medianLatency, tailLatency},
		contenders: append(doing(following, leaderMount, followerMount, clientMount, natsSynced(3)), syncLimit),
		targets:    []target{beats(leader, "nats", tailLatency, 2)},
	}}
}

func pipelinedRow() row {
	return row{
		id: "pipelined", title: "1 node, `ack=pipelined`, 1 writer, 128 B", metrics: smallMetrics,
		contenders: append(doing(oneSmall.appending, pipelinedMount), fuseLimit(oneSmall)),
		targets:    []target{beats("tlogfs", "limit-fuse", recordRate, 0.7)},
	}
}
