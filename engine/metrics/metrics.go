// Package metrics serves a node's Prometheus metrics, health checks and profiles over HTTP.
// No label holds a name that users choose, so the number of series is fixed.
package metrics

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/net/netutil"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/descriptors"
	"github.com/tlogfs/tlogfs/engine/remote"
)

const (
	prefix       = "tlogfs_"
	readyTimeout = 2 * time.Second
)

// Metrics watches one node or one client mount. It can answer before that has started.
type Metrics struct {
	registry *prometheus.Registry
	factory  promauto.Factory
	engine   atomic.Pointer[engine.Engine]
	mount    atomic.Pointer[remote.FileSystem]
	serving  atomic.Bool
}

func newMetrics(version string) *Metrics {
	m := &Metrics{registry: prometheus.NewRegistry()}
	m.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	m.factory = promauto.With(m.registry)
	m.factory.NewGauge(prometheus.GaugeOpts{
		Name: prefix + "build_info", Help: "Always 1.", ConstLabels: prometheus.Labels{"version": version},
	}).Set(1)
	return m
}

func (m *Metrics) histogram(name, help string) prometheus.Histogram {
	return m.factory.NewHistogram(prometheus.HistogramOpts{Name: prefix + name, Help: help, Buckets: prometheus.ExponentialBuckets(100e-6, 2, 19)})
}

func (m *Metrics) counter(name, help string) prometheus.Counter {
	return m.factory.NewCounter(prometheus.CounterOpts{Name: prefix + name, Help: help})
}

func (m *Metrics) gaugeFunc(name, help string, read func() float64) {
	m.factory.NewGaugeFunc(prometheus.GaugeOpts{Name: prefix + name, Help: help}, read)
}

// New sets the hooks of a configuration that has yet to be opened.
func New(config *engine.Config, version string) *Metrics {
	m := newMetrics(version)
	syncs := m.histogram("sync_duration_seconds", "Time to write to this node's disk and sync.")
	appends := m.histogram("append_duration_seconds", "Time from sending a batch through this node to its outcome.")
	records := m.counter("appended_records_total", "Records appended through this node.")
	bytes := m.counter("appended_bytes_total", "Bytes appended through this node, with their framing.")
	failures := m.counter("append_failures_total", "Batches sent through this node that were refused or timed out.")
	config.Store.OnSync = func(took time.Duration) { syncs.Observe(took.Seconds()) }
	config.OnAppend = func(took time.Duration, count uint64, size int, err error) {
		appends.Observe(took.Seconds())
		if err != nil {
			failures.Inc()
			return
		}
		records.Add(float64(count))
		bytes.Add(float64(size))
	}
	return m
}

// Watch adds the figures of the node, once it is open.
func (m *Metrics) Watch(e *engine.Engine) {
	m.engine.Store(e)
	m.registry.MustRegister(nodeCollector{e})
}

// WatchCertificate adds the time at which the certificate expires.
func (m *Metrics) WatchCertificate(expiry func() time.Time) {
	m.gaugeFunc("certificate_expiry_timestamp_seconds", "When this process's certificate stops being valid.", func() float64 { return float64(expiry().Unix()) })
}

// WatchClientMounts adds the number of client mounts that the node serves.
func (m *Metrics) WatchClientMounts(count func() int) {
	m.gaugeFunc("client_mounts", "Client mounts that are connected to this node.", func() float64 { return float64(count()) })
}

// SetServing says whether the node has finished starting and has not begun to stop.
func (m *Metrics) SetServing(serving bool) { m.serving.Store(serving) }

// Serve runs Handler on a TCP address until stop is called.
func (m *Metrics) Serve(address string, logger *slog.Logger) (stop func(), err error) {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", address)
	if err != nil {
		return nil, err
	}
	server := &http.Server{Handler: m.Handler(), ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: 5 * time.Minute}
	go func() {
		if err := server.Serve(netutil.LimitListener(listener, descriptors.OfProcess().Metrics)); !errors.Is(err, http.ErrServerClosed) {
			logger.Error("no longer serving metrics", "error", err)
		}
	}()
	return func() { _ = server.Close() }, nil
}

// Handler serves /metrics, /healthz, /readyz and /debug/pprof/.
func (m *Metrics) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 8}))
	mux.Handle("GET /healthz", check(m.healthy))
	mux.Handle("GET /readyz", check(m.ready))
	mux.HandleFunc("/debug/pprof/", pprof.Index)
	mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("/debug/pprof/symbol", pprof.Symbol)
	mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	return mux
}

func (m *Metrics) healthy(context.Context) error {
	if e := m.engine.Load(); e != nil {
		return e.Err()
	}
	return nil
}

func (m *Metrics) ready(ctx context.Context) error {
	e, mount := m.engine.Load(), m.mount.Load()
	if e == nil && mount == nil || !m.serving.Load() {
		return errors.New("the daemon is starting or stopping")
	}
	if mount != nil {
		return mount.Ready()
	}
	ctx, cancel := context.WithTimeout(ctx, readyTimeout)
	defer cancel()
	return e.Ready(ctx)
}

type check func(context.Context) error

func (c check) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := c(r.Context()); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}
