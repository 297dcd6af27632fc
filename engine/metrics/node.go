package metrics

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tlogfs/tlogfs/engine"
)

// nodeCollector reads the engine's figures once for each scrape.
type nodeCollector struct{ engine *engine.Engine }

func (c nodeCollector) Describe(out chan<- *prometheus.Desc) { prometheus.DescribeByCollect(c, out) }

func (c nodeCollector) Collect(out chan<- prometheus.Metric) {
	s, cluster := c.engine.Stats(), c.engine.Cluster()
	quorum := 0.0
	if cluster.Quorum {
		quorum = 1
	}
	for _, figure := range []struct {
		name  string
		value float64
		help  string
	}{
		{"quorum", quorum, "1 if this node has links to a majority of the catalogue's voters."},
		{"logs", float64(s.Logs), "Logs in the cluster."},
		{"under_replicated_logs", float64(s.UnderReplicated), "Logs with fewer live replicas than they should and could have."},
		{"replicas", float64(s.Replicas), "Replicas placed on this node."},
		{"loaded_replicas", float64(s.LoadedReplicas), "Replicas that this node has in memory."},
		{"led_logs", float64(s.LedLogs), "Logs in memory that this node leads."},
		{"replica_lag_entries", float64(s.ReplicaLagEntries), "Greatest lag of a replica, in Raft entries, among the logs led here."},
		{"pointer_lag_records", float64(s.PointerLagRecords), "Greatest lag of a named pointer among the logs led here."},
		{"pointer_held_bytes", float64(s.PointerHeldBytes), "Most bytes held by one named pointer among the logs led here."},
		{"failing_copies", float64(s.FailingCopies), "Archives and exports led here whose last attempt failed."},
		{"archive_failures_total", float64(s.ArchiveFailures), "Failed attempts at an archive or an export."},
		{"repairs_total", float64(s.Repairs), "Repairs of damaged data from a peer."},
		{"unrepaired_damage_total", float64(s.UnrepairedDamage), "Times that damaged data could not be repaired."},
		{"rollbacks", float64(s.Rollbacks), "Nodes found in the last day to have been put back from an earlier copy."},
		{"history_conflicts", float64(s.HistoryConflicts), "Replicas found in the last day to have committed another history than the rest."},
		{"open_handles", float64(s.Handles), "Open readers and writers."},
		{"open_segments", float64(s.OpenSegments), "Segment files that are open."},
		{"segment_opens_total", float64(s.SegmentOpens), "Openings of a segment file."},
		{"disk_free_bytes", float64(cluster.FreeBytes), "Room left for records."},
		{"disk_size_bytes", float64(cluster.TotalBytes), "Size of the data directory's file system."},
	} {
		kind := prometheus.GaugeValue
		if strings.HasSuffix(figure.name, "_total") {
			kind = prometheus.CounterValue
		}
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc(prefix+figure.name, figure.help, nil, nil), kind, figure.value)
	}

	byHealth := map[string]float64{"up": 0, "full": 0, "stopped": 0, "down": 0, "lost": 0}
	for _, node := range cluster.Nodes {
		byHealth[node.Health]++
	}
	nodes := prometheus.NewDesc(prefix+"nodes", "Members of the cluster, as this node sees them.", []string{"health"}, nil)
	for health, count := range byHealth {
		out <- prometheus.MustNewConstMetric(nodes, prometheus.GaugeValue, count, health)
	}
}
