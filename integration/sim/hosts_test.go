package sim

import (
	"context"
	"log/slog"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/tlogfs/tlogfs/engine/certs"
	"github.com/tlogfs/tlogfs/engine/remote"
)

// host is a machine that is no member, and whose mount's daemon is started again whenever it is killed.
type host struct {
	run        *run
	name       string
	credential certs.Credential

	mu        sync.Mutex
	daemon    *daemon // nil until a node has accepted it
	kill      func()  // ends the present daemon, if there is one
	downUntil time.Time
	// killedAt has the times of the last kill but one, and of the last.
	killedAt [2]time.Time
}

func (r *run) newHost(name string) *host {
	credential := certs.Credential{Name: name, Terms: certs.Terms{Role: certs.Host}, Issued: time.Now(), Expires: time.Now().AddDate(1, 0, 0)}
	return &host{run: r, name: name, credential: credential, kill: func() {}}
}

func (h *host) serving() *daemon {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.daemon
}

func (h *host) killDaemon(downtime time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.downUntil = time.Now().Add(downtime)
	h.killedAt = [2]time.Time{h.killedAt[1], time.Now()}
	h.daemon = nil
	h.kill()
}

// mayHaveBeenCutOffInAResume reports whether a node may have taken a lock over for a host that never heard of it.
// The lock then lapses. The mount may be nil.
func (m *mount) mayHaveBeenCutOffInAResume(since time.Time) bool {
	if m == nil || m.host == nil {
		return false
	}
	h := m.host
	partedSince := func(n *node) bool { return h.run.network.partedSince(h.name, n.name, since) }
	h.mu.Lock()
	killedTwice := !h.killedAt[0].Before(since)
	h.mu.Unlock()
	return killedTwice || slices.ContainsFunc(h.run.nodes, partedSince)
}

func (h *host) supervise(life context.Context) {
	for life.Err() == nil {
		ctx, kill := context.WithCancel(life)
		h.mu.Lock()
		h.kill = kill
		downtime := time.Until(h.downUntil)
		h.mu.Unlock()
		if downtime > 0 {
			time.Sleep(downtime)
		} else {
			h.serve(ctx)
		}
		kill()
	}
}

// serve runs one daemon, until ctx ends or it has failed to reach the cluster.
func (h *host) serve(ctx context.Context) {
	config := remote.Config{
		Mount: h.name, WriteTimeout: h.run.WriteTimeout, Logger: slog.New(daemonLog{h.run, &process{name: h.name, ctx: ctx}}),
		Dial: func(dialling context.Context, address string) (net.Conn, error) {
			return h.dial(dialling, ctx, address)
		},
	}
	for _, n := range h.run.nodes[:h.run.Founders] {
		config.Addresses = append(config.Addresses, n.name)
	}
	files, err := remote.Dial(ctx, config)
	h.run.log("%s starts: %v", h.name, err)
	if err != nil {
		time.Sleep(100 * time.Millisecond)
		return
	}
	defer files.Close()
	h.mu.Lock()
	if ctx.Err() == nil {
		h.daemon = &daemon{ctx: ctx, files: files, retries: func() uint64 { return files.Stats().Retries }}
	}
	h.mu.Unlock()
	<-ctx.Done()
}

// dial makes a connection that ends with the daemon's life, and with the process of the node.
func (h *host) dial(ctx, life context.Context, address string) (net.Conn, error) {
	if h.run.network.partedSince(h.name, address, time.Now()) {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	for _, n := range h.run.nodes {
		if p := n.running(); p != nil && n.name == address {
			s := h.run.network.newStream(h.name, address)
			context.AfterFunc(life, func() { _ = s.Close() })
			context.AfterFunc(p.unplugged, func() { _ = s.peer.Close() })
			go p.mounts.ServeConn(lastWords{s.peer, p.unplugged}, h.credential)
			return lastWords{s, life}, nil
		}
	}
	return nil, syscall.ECONNREFUSED
}

// lastWords keeps a process that has been killed from sending what its goroutines say as they end.
type lastWords struct {
	net.Conn
	life context.Context
}

func (c lastWords) Write(p []byte) (int, error) {
	if c.life.Err() != nil {
		return 0, net.ErrClosed
	}
	return c.Conn.Write(p)
}

func (lastWords) RemoteAddr() net.Addr { return &net.UnixAddr{Name: "simulated"} }
