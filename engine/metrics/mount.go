package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tlogfs/tlogfs/engine/remote"
)

// NewForMount sets the hooks of a client mount that has yet to be dialled.
func NewForMount(config *remote.Config, version string) *Metrics {
	m := newMetrics(version)
	writes := m.histogram("mount_write_duration_seconds", "Time from a write on this mount to its outcome.")
	bytes := m.counter("mount_written_bytes_total", "Bytes written through this mount.")
	failures := m.counter("mount_write_failures_total", "Writes on this mount that were refused or timed out.")
	config.OnWrite = func(took time.Duration, size int, err error) {
		writes.Observe(took.Seconds())
		if err != nil {
			failures.Inc()
		} else {
			bytes.Add(float64(size))
		}
	}
	return m
}

// WatchMount adds the figures of the client mount, once it has been dialled.
func (m *Metrics) WatchMount(f *remote.FileSystem) {
	m.mount.Store(f)
	m.gaugeFunc("mount_connected_nodes", "Nodes that this mount has a connection to.", func() float64 { return float64(f.Stats().Nodes) })
	m.gaugeFunc("mount_open_handles", "Files that are open on this mount.", func() float64 { return float64(f.Stats().Handles) })
	m.factory.NewCounterFunc(prometheus.CounterOpts{Name: prefix + "mount_retries_total", Help: "Calls that this mount has made again."},
		func() float64 { return float64(f.Stats().Retries) })
	m.factory.NewCounterFunc(prometheus.CounterOpts{Name: prefix + "mount_resumed_handles_total", Help: "Handles that this mount has moved to a node."},
		func() float64 { return float64(f.Stats().Resumes) })
}
